"""From a researcher's recordings to a result: nuisances, teaching, groups and movies."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t
from sklearn.metrics import adjusted_mutual_info_score
from support.clips import save
from support.routines import FPS, PARTS, as_poses, routine

import pgm_motion as pgm
from pgm_motion.models import Movemes, SwitchingLinear
from pgm_motion.models.movemes.learning.agreement import agreement_of
from pgm_motion.models.movemes.setting import beyond_range
from pgm_motion.models.movemes.study import model
from pgm_motion.models.movemes.study.comparing import group_differences
from pgm_motion.models.movemes.teaching import learning
from pgm_motion.models.movemes.teaching.trees import scores
from pgm_motion.vision.video import read_video


def movemes(fitted, poses):
    table = poses if isinstance(poses, pd.DataFrame) else as_poses(poses)
    return pgm.posterior.segment_table(pgm.infer(fitted, table, draws=0))["moveme"].fillna("").to_numpy()


def test_size_axes_and_spelling_change_no_moveme(learned):
    poses = routine(1)[0]
    usual = movemes(learned, poses)
    assert (movemes(learned, 1000 * poses) == usual).all()
    assert (movemes(learned, poses[..., [0, 2, 1]] * [1, 1, -1]) == usual).mean() > 0.99
    respelled = as_poses(poses).rename(
        columns=lambda name: name[0].upper() + "-" + name[1:] if name != "time" else name
    )
    assert (movemes(learned, respelled) == usual).all()
    with pytest.raises(pgm.InputError, match=f"has no {PARTS[1]!r}"):
        movemes(learned, as_poses(poses).rename(columns=lambda name: name.replace(PARTS[1], "other")))
    with pytest.warns(UserWarning, match=f"lacks {PARTS[0]}"):
        assert (movemes(learned, as_poses(poses).iloc[:, 3:]) == usual).mean() > 0.6


def test_an_absent_or_mixed_up_animal_gets_no_verdict_and_no_usage(learned, tmp_path):
    poses = routine(1)[0]
    poses[100:200] = np.nan
    poses[400:600] = np.roll(poses[400:600], 3, axis=1)
    blank = movemes(learned, poses) == ""
    assert blank[105:195].all() and blank[420:580].all() and not blank[220:380].any()
    posterior = pgm.infer(learned, as_poses(poses))
    assert pgm.posterior.bouts(posterior)["seconds"].sum() * FPS == pytest.approx((~blank).sum())
    pgm.posterior.write_report(posterior, tmp_path / "page.html")
    assert "have no verdict" in (tmp_path / "page.html").read_text()


def test_landmarks_are_no_parts_and_a_partner_is_a_feature():
    poses = routine()[0][..., :2] + np.linspace(0, 30, len(routine()[0]))[:, None, None]
    with pytest.warns(UserWarning, match="stay in place while the animal moves: corner"):
        fitted = pgm.fit(Movemes(restarts=1), as_poses(poses).assign(corner_x=0.0, corner_y=5.0))
    assert fitted.encoder.names == list(PARTS)
    one, other = (pgm.read_series(as_poses(poses + shift))[0] for shift in (0, 3))
    social = pgm.fit(Movemes(restarts=1), [replace(one, partners=(other,))]).encoder
    near, far = (social.steps(replace(one, partners=partners)).company for partners in ((one,), ()))
    assert near.shape[1] == 3 and (near < far).all()


def test_seeds_agree_and_a_frames_doubt_includes_the_rival_fits(learned):
    poses = routine()[0]
    assert (movemes(pgm.fit(Movemes(), as_poses(poses), seed=1), poses) == movemes(learned, poses)).all()
    alone, together = (
        pgm.infer(fitted, as_poses(poses), draws=0)["segments"]["moveme_probability"].mean()
        for fitted in (replace(learned, rivals=[]), learned)
    )
    assert together < alone


def test_fewer_states_than_channels_see_all_channels():
    walk = np.random.default_rng(0).normal(size=(300, 1)).cumsum(0)
    sequence = walk * [0.1, 1, -2] + np.random.default_rng(1).normal(0, 0.1, (300, 3))
    emission = pgm.fit(SwitchingLinear(regimes=1, states=1, restarts=1), sequence).system.emission.ravel()
    assert emission / emission[1] == pytest.approx([0.1, 1, -2], abs=0.05)


@pytest.mark.parametrize("style", ["ours", "boris"])
def test_a_few_bouts_teach_a_behaviour(style, command, tmp_path):
    poses, truth = routine()
    as_poses(poses).to_csv("mouse.csv", index=False)
    as_poses(routine(1)[0]).to_csv("new.csv", index=False)
    edges = np.flatnonzero(np.diff(truth, prepend=-1, append=-1))
    bouts = pd.DataFrame(
        {"start": edges[:-1], "stop": edges[1:], "label": np.array(["reach", "none", "kick"])[truth[edges[:-1]]]}
    )
    if style == "ours":
        bouts.assign(File="mouse.csv").to_csv("labels.csv", sep=";", index=False)
    else:
        events = bouts.query("label != 'none'")
        columns = {"Behavior": events["label"], "Start (s)": events["start"] / FPS, "Stop (s)": events["stop"] / FPS}
        pd.DataFrame(columns | {"Media file name": r"C:\videos\mouse.mp4"}).to_csv("labels.csv", index=False)
    assert command("fit movemes mouse.csv -o taught.nc --labels labels.csv")[0] == 0
    assert command("rename taught.nc 0=rest 1=rest -o named.nc")[0] == 0
    assert command("segment named.nc new.csv -o frames.csv --ask ask.csv")[0] == 0
    frames, asked = pd.read_csv("frames.csv", dtype={"moveme": str}), pd.read_csv("ask.csv")
    assert (frames["behaviour"] == np.array(["reach", "none", "kick"])[truth]).mean() > 0.9
    assert "rest" in set(frames["moveme"]) and not {"0", "1"} & set(frames["moveme"])
    assert np.abs(edges - asked["start"][0]).min() <= FPS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("other.csv", 0, 9, "a"), "none of the recordings"),
        (("m.csv", 9000, 9009, "b"), "outside"),
        (("m.csv", 20, 30, "a"), "only the label"),
        (("m.csv", 20, 30, "A"), "only the label"),
        (("m.csv", 1.2, 30, "b"), "whole frames"),
        (("m.csv", 20, np.inf, "b"), "whole frames"),
    ],
)
def test_bad_labels_are_refused(row, message, learned):
    series = replace(pgm.read_series(as_poses(routine()[0]))[0], source="m.csv")
    with pytest.raises(pgm.InputError, match=message):
        learned.teach([series], pd.DataFrame([("m.csv", 0, 10, "a"), row], columns=["file", "start", "stop", "label"]))


def test_the_studys_evidence_is_a_dense_student_t():
    design = model.Design.of(np.arange(9) % 3, np.arange(9))
    observed = np.random.default_rng(0).normal(0, 0.05, (4, 8))
    shape = np.eye(8) + 2.5**2 * design.groups @ design.groups.T
    dense = [
        multivariate_t.logpdf(observed, None, shape * b / model.NOISE_SHAPE, 2 * model.NOISE_SHAPE)
        for b in model.NOISES
    ]
    assert np.ptp(model.log_evidence(design, observed, 2.5)[0] - dense) < 1e-9


def test_the_studys_posterior_is_calibrated_under_its_program():
    design, rng = model.Design.of(np.arange(10) % 2, np.arange(10)), np.random.default_rng(0)
    pyro.set_rng_seed(0)
    traces = [pyro.poutine.trace(model.program).get_trace(design, 12).nodes for _ in range(400)]
    truth = np.array([nodes["differs"]["value"] for nodes in traces])
    chance = np.array([model.sample(design, n["contrasts"]["value"].numpy(), 200, rng).differs.mean(0) for n in traces])
    assert truth[chance > 0.5].mean() == pytest.approx(chance[chance > 0.5].mean(), abs=0.1)
    assert truth.mean() == pytest.approx(chance.mean(), abs=0.01)


def simulated_usage(rng, animals, shift=0.0, repeats=1):
    """Animals differ along two traits that move many movemes together, and one's recordings differ less."""
    traits = rng.normal(size=(animals, 2)) @ rng.normal(0, 0.3, (2, 25))
    logits = rng.normal(size=25) + traits + rng.normal(0, 0.3, (animals, 25))
    logits[1::2, 0] += shift
    logits = logits.repeat(repeats, 0) + rng.normal(0, 0.1, (animals * repeats, 25))
    table = pd.DataFrame(np.exp(logits - logsumexp(logits, 1, keepdims=True))).rename(columns=str)
    animal = np.arange(animals).repeat(repeats)
    return table.assign(animal=animal, group=animal % 2).melt(
        ["animal", "group"], var_name="moveme", value_name="usage"
    )


def test_null_studies_stay_quiet_and_a_real_difference_shows():
    rng = np.random.default_rng(0)
    false = [
        group_differences(simulated_usage(rng, 8 + n % 3 * 6, repeats=1 + n % 2), n)[0]["differs"].any()
        for n in range(120)
    ]
    assert np.mean(false) <= 0.05
    table = group_differences(simulated_usage(rng, 20, shift=2), 0)[0]
    assert table["differs"][0] and table["low"][0] > 0


def test_a_study_from_files_to_a_report(learned, command, tmp_path):
    learned.save("model.nc")
    (tmp_path / "study").mkdir()
    for number in range(8):
        as_poses(routine(number, [0, 1, 1 + number % 2])[0]).to_csv(f"study/m{number}.csv", index=False)
    sheet = pd.DataFrame({"File": [f"m{number}.csv" for number in range(8)], "Group": ["<b>wild", "=KO"] * 4})
    sheet.to_csv("study/groups.csv", index=False)
    assert command("compare model.nc study --groups study/groups.csv -o out.csv")[0] == 0
    assert pd.read_csv("out.csv")["differs"].any() and "<b>wild" not in (tmp_path / "out.html").read_text()
    assert pd.read_csv("out.usage.csv").groupby("file")["usage"].sum().to_numpy() == pytest.approx(1)
    sheet[1:].to_csv("study/groups.csv", index=False)
    assert "has no row for study/m0.csv" in command("compare model.nc study --groups study/groups.csv -o out.csv")[2]


def test_a_grid_movie_shows_the_animal_in_each_tile(command, tmp_path):
    poses = routine(0, [0, 1])[0][..., [0, 2]] * 12 + 40
    as_poses(poses).to_csv("mouse.csv", index=False)
    save([np.full((96, 96, 3), 100, np.uint8)] * len(poses), tmp_path / "mouse.mp4")
    pgm.fit(Movemes(movemes=2, restarts=1), "mouse.csv").save("model.nc")
    assert command("movies model.nc mouse.csv --video mouse.mp4 -o movies")[0] == 0
    image = list(read_video(tmp_path / "movies/moveme_0.mp4"))[6].image
    assert image.shape == (320, 480, 3) and image[40:120, 40:120].max() > 200


@pytest.mark.parametrize("behaviours", [2, 3])
def test_saved_trees_score_as_scikit_learn_does(behaviours, monkeypatch):
    rng, models = np.random.default_rng(0), []
    values = rng.normal(size=(300, 5)).astype(np.float32)
    state = np.digitize(values[:, 0] * values[:, 1], [-0.5, 0.1][: behaviours - 1])
    fit = learning.GradientBoostingClassifier.fit
    monkeypatch.setattr(learning.GradientBoostingClassifier, "fit", lambda *args: models.append(fit(*args)) or args[0])
    likelihood = scores(learning._boosted(values, state, 10), values, behaviours)
    assert softmax(likelihood + np.log(np.bincount(state)), axis=1) == pytest.approx(models[0].predict_proba(values))


def test_the_edge_of_the_ground_is_found_at_any_place_and_turn():
    middle = np.random.default_rng(0).uniform(-1, 1, (2000, 2)) @ [[0.8, 0.6], [-0.6, 0.8]] + 50
    beyond = beyond_range(np.stack([middle, middle], 1), 2)[:, 0]
    inside = 1 - np.abs((middle - 50) @ [[0.8, -0.6], [0.6, 0.8]]).max(1)
    assert -beyond == pytest.approx(inside, abs=0.25)


def test_agreement_is_the_adjusted_mutual_information():
    one, noise = np.random.default_rng(0).integers(12, size=(2, 3000))
    other = np.where(np.arange(3000) % 3, one, noise)
    assert agreement_of(one, other, 12) == pytest.approx(adjusted_mutual_info_score(one, other), abs=0.005)


@pytest.mark.parametrize(
    ("settings", "seconds"), [({"duration": 1.0}, 1.0), ({"keypoints": ("nose", "tailbase")}, 0.4)]
)
def test_a_real_mouses_bouts_last_about_as_long_as_was_asked(data, settings, seconds):
    mouse = pgm.read_series(data / "segments/animals/rearing/mouse1_25fps.csv.gz", fps=25)
    with warnings.catch_warnings(action="ignore"):
        fitted = pgm.fit(pgm.models.Movemes(restarts=1, **settings), [mouse])
    assert pgm.posterior.bouts(pgm.infer(fitted, mouse, draws=0))["seconds"].median() == pytest.approx(
        seconds, rel=0.35
    )
