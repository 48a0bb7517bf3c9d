"""From a researcher's recordings to a result: nuisances, lapses, hidden keypoints and movies."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation
from sklearn.metrics import adjusted_mutual_info_score, homogeneity_score
from support.clips import save
from support.routines import FPS, PARTS, REST, as_poses, routine

import pgm_motion as pgm
from pgm_motion.models import Movemes, SwitchingLinear
from pgm_motion.models.movemes.learning.agreement import agreement_of
from pgm_motion.models.movemes.size_and_vertical import Setting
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


def test_seeds_agree(learned):
    poses = routine()[0]
    assert (movemes(pgm.fit(Movemes(), as_poses(poses), seed=1), poses) == movemes(learned, poses)).all()


def test_a_frames_doubt_includes_the_rival_fits(data):
    mouse = pgm.read_series(data / "segments/freezing/mouse1_50fps.csv", fps=50)
    learned = pgm.fit(Movemes(), mouse)
    every = learned.dictionary
    first = {name: getattr(every, name)[:1] for name in ("following", "moveme")}
    kept = replace(every, mean=every.mean[:, :1], variance=every.variance[:, :1], **first)
    alone, together = (
        pgm.infer(fitted, mouse, draws=0)["segments"]["moveme_probability"].mean()
        for fitted in (replace(learned, dictionary=kept), learned)
    )
    assert together < alone


def test_the_vertical_is_given_or_reported():
    poses = routine()[0]
    upside_down = as_poses(poses[..., [0, 2, 1]] * [1, -1, 1])
    with pytest.warns(UserWarning, match="vertical is taken to be z"):
        fitted = pgm.fit(Movemes(restarts=1), as_poses(poses))
    usual = movemes(fitted, poses)
    with pytest.warns(UserWarning, match="its vertical is taken to be -y"):
        assert (movemes(fitted, upside_down) == usual).mean() > 0.99
    with warnings.catch_warnings(action="error"):
        told = pgm.infer(fitted, pgm.read_series(upside_down, up="-Y"), draws=0)
        declared = pgm.fit(Movemes(restarts=1, up="-y"), upside_down)
    assert (pgm.posterior.segment_table(told)["moveme"] == usual).mean() > 0.99
    assert declared.encoder.template[PARTS.index("head"), 1] > 0.3
    with pytest.raises(pgm.InputError, match="not in 3D"):
        pgm.fit(Movemes(up="z"), as_poses(poses[..., :2]))
    with pytest.raises(pgm.InputError, match="x, y or z"):
        Movemes(up="north")


def test_height_tells_a_reared_body_from_a_level_one():
    rng, reared = np.random.default_rng(0), np.arange(1200) // 60 % 2
    turns = Rotation.from_euler("xz", np.column_stack([reared, rng.normal(0, 0.15, 1200).cumsum()])).as_matrix()
    poses = REST[:, [0, 2, 1]] @ turns.mT + rng.normal(0, 0.01, (1200, 7, 3))
    assert homogeneity_score(reared, movemes(pgm.fit(Movemes(restarts=1), as_poses(poses)), poses)) > 0.85


def pacing(width):
    """To and fro between two walls, with a rest at each, where its nose is over the wall, and one midway."""
    rng, lap = np.random.default_rng(0), np.arange(3600) % 360
    place = np.interp(lap, [0, 30, 60, 120, 150, 210, 240, 300, 330, 360], [1, 1, 0, 0, -1, -1, 0, 0, 1, 1])
    along = np.where((lap > 90) & (lap < 270), -1, 1)[:, None] * np.array([1.0, 0.3, 0.3, -1])
    poses = np.stack([width / 2 * place[:, None] + along, 0 * along + [0, 0.4, -0.4, 0]], -1)
    poses += rng.normal(0, 0.01, poses.shape)
    return pd.DataFrame(poses.reshape(3600, -1), columns=[f"{part}_{axis}" for part in "abcd" for axis in "xy"]), place


def test_a_rest_at_a_wall_is_another_moveme_than_one_in_the_open():
    table, place = pacing(20)
    series = pgm.read_series(table, fps=30)
    found = pgm.posterior.segment_table(pgm.infer(pgm.fit(Movemes(restarts=1), series), series))["moveme"]
    is_resting = np.isin(place, [-1, 0, 1])
    assert homogeneity_score(place[is_resting] == 0, found[is_resting]) > 0.85


def test_the_ends_of_a_short_range_are_no_walls():
    series = pgm.read_series(pacing(2)[0], fps=30)
    assert not pgm.fit(Movemes(restarts=1, movemes=2), series).encoder.steps(series[0]).wall.any()


@pytest.mark.parametrize("squeeze", [(1, 1, 0.3), (0.2, 1, 1)])
def test_an_odd_posture_is_behaviour(learned, squeeze):
    poses = routine(1)[0]
    poses[400:700] *= squeeze
    assert (movemes(learned, poses) != "").all()


def test_a_keypoint_that_is_hidden_for_long_is_as_unknown_as_one_that_is_lacking(learned):
    poses = routine(1)[0]
    poses[200:1200, 4] = np.nan
    with pytest.warns(UserWarning, match="lacks l_hand"):
        lacking = movemes(learned, as_poses(poses).drop(columns=[f"l_hand_{axis}" for axis in "xyz"]))
    assert (movemes(learned, poses) == lacking)[230:1170].mean() > 0.97
    steps = learned.encoder.steps(pgm.read_series(as_poses(poses))[0])
    observed = learned.encoder.observed(steps)
    as_if_seen = observed._replace(hidden=0 & observed.hidden)
    widened, narrow = (learned.dictionary.infer(given).probability[230:1170].mean() for given in (observed, as_if_seen))
    assert steps.hidden[230:1170, 4].all() and widened < narrow


def test_a_hidden_part_is_at_its_conditional_mean(learned):
    encoder, posture = learned.encoder, np.random.default_rng(0).normal(size=(1, 21))
    precision = np.linalg.inv(encoder.covariance)
    expected = -np.linalg.solve(precision[:6, :6], precision[:6, 6:] @ posture[0, 6:])
    assert encoder.completed(posture, np.arange(7)[None] < 2)[0] == pytest.approx([*expected, *posture[0, 6:]])


def test_pieces_and_blocks_change_nothing(learned, monkeypatch):
    poses = routine(1)[0]
    poses[290:310, 4] = poses[500:540] = np.nan
    whole = pgm.posterior.segment_table(pgm.infer(learned, as_poses(poses)))
    for name in ("models.movemes.stepping.PIECE", "models.movemes.encoder.PIECE", "ops.hmm.BLOCK"):
        monkeypatch.setattr(f"pgm_motion.{name}", 101)
    pd.testing.assert_frame_equal(pgm.posterior.segment_table(pgm.infer(learned, as_poses(poses))), whole, atol=1e-4)


def test_fewer_states_than_channels_see_all_channels():
    walk = np.random.default_rng(0).normal(size=(300, 1)).cumsum(0)
    sequence = walk * [0.1, 1, -2] + np.random.default_rng(1).normal(0, 0.1, (300, 3))
    emission = pgm.fit(SwitchingLinear(regimes=1, states=1, restarts=1), sequence).system.emission.ravel()
    assert emission / emission[1] == pytest.approx([0.1, 1, -2], abs=0.05)


def test_a_grid_movie_shows_the_animal_in_each_tile(command, tmp_path):
    poses = routine(0, [0, 1])[0][..., [0, 2]] * 12 + 40
    as_poses(poses).to_csv("mouse.csv", index=False)
    save([np.full((96, 96, 3), 100, np.uint8)] * len(poses), tmp_path / "mouse.mp4")
    pgm.fit(Movemes(movemes=2, restarts=1), "mouse.csv").save("model.nc")
    assert command("movies model.nc mouse.csv --video mouse.mp4 -o movies")[0] == 0
    image = list(read_video(tmp_path / "movies/moveme_0.mp4"))[6].image
    assert image.shape == (320, 480, 3) and image[40:120, 40:120].max() > 200


def test_the_edge_of_the_ground_is_found_at_any_place_and_turn():
    middle = np.random.default_rng(0).uniform(-1, 1, (2000, 2)) @ [[0.8, 0.6], [-0.6, 0.8]] + 50
    body = np.array([[1.0, 0], [-1, 0]])
    beyond = Setting.of(middle[:, None] + body, body, 2, None, "").beyond_range(middle @ [1, 1j])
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
