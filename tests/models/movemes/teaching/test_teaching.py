"""Behaviours from labeled bouts: how sure they are, layers, pairs, and teaching again."""

import shutil
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter1d
from support import RELEASES
from support.routines import FPS, as_poses, routine

import pgm_motion as pgm
from pgm_motion.models import Movemes
from pgm_motion.models.movemes.teaching import boosting
from pgm_motion.models.movemes.teaching.calibration import HeldOut, Rhythm, calibrated, shares_of_kinds
from pgm_motion.models.movemes.teaching.trees import scores
from pgm_motion.ops.windows import summarise

NAMES = np.array(["reach", "none", "kick"])


def animal(poses, source="m.csv"):
    return replace(pgm.read_series(as_poses(poses))[0], source=source)


def bouts_of(labels, file="m.csv", **columns):
    edges = np.flatnonzero(np.r_[True, labels[1:] != labels[:-1], True])
    table = pd.DataFrame({"file": file, "start": edges[:-1], "stop": edges[1:], "label": labels[edges[:-1]]} | columns)
    return table[table["label"] != ""]


def verdicts(fitted, series):
    return pgm.posterior.segment_table(pgm.infer(fitted, series, draws=0))


@pytest.mark.parametrize("style", ["ours", "boris"])
def test_a_few_bouts_teach_a_behaviour(style, command, tmp_path):
    poses, truth = routine()
    as_poses(poses).to_csv("mouse.csv", index=False)
    as_poses(routine(1)[0]).to_csv("new.csv", index=False)
    bouts = bouts_of(NAMES[truth], "mouse.csv")
    if style == "ours":
        bouts.rename(columns=str.title).to_csv("labels.csv", sep=";", index=False)
    else:
        events = bouts.query("label != 'none'")
        columns = {"Behavior": events["label"], "Start (s)": events["start"] / FPS, "Stop (s)": events["stop"] / FPS}
        pd.DataFrame(columns | {"Media file name": r"C:\videos\mouse.mp4"}).to_csv("labels.csv", index=False)
    status, said, _ = command("fit movemes mouse.csv -o taught.nc --labels labels.csv")
    assert status == 0 and "on held-out bouts, from 2 bouts. Label more" in said
    assert command("rename taught.nc 0=rest 1=rest -o named.nc")[0] == 0
    assert command("segment named.nc new.csv -o frames.csv --ask ask.csv --posterior p.nc")[0] == 0
    frames, asked = pd.read_csv("frames.csv", dtype={"moveme": str}), pd.read_csv("ask.csv")
    assert (frames["behaviour"] == NAMES[truth]).mean() > 0.9
    assert "rest" in set(frames["moveme"]) and not {"0", "1"} & set(frames["moveme"])
    assert np.abs(bouts["start"] - asked["start"][0]).min() <= FPS
    assert command("report p.nc -o page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "it shows kick for 16 s, reach for 16 s" in page and "More labels are needed" in page


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("other.csv", 0, 9, "a"), "none of the recordings"),
        (("m.csv", 9000, 9009, "b"), "outside"),
        (("m.csv", 20, 30, "a"), "only the label"),
        (("m.csv", 20, 30, "A"), "only the label"),
        (("m.csv", 1.2, 30, "b"), "whole frames"),
        (("m.csv", 20, np.inf, "b"), "whole frames"),
        (("m.csv", 2, 30, "none"), "'a' and 'none' overlap"),
    ],
)
def test_bad_labels_are_refused(row, message, learned):
    labels = pd.DataFrame([("m.csv", 0, 10, "a"), row], columns=["file", "start", "stop", "label"])
    with pytest.raises(pgm.InputError, match=message):
        learned.teach([animal(routine()[0])], labels)


def test_tosses_of_a_coin_teach_nothing_sure(learned):
    rng = np.random.default_rng(0)
    wandering = [animal(routine(n, [0] * 9)[0] + rng.normal(0, 0.003, (2160, 7, 3)).cumsum(0)) for n in (0, 1)]
    starts = 100 * np.arange(20)
    labels = pd.DataFrame({"file": "m.csv", "start": starts, "stop": starts + 60})
    tosses = [labels.assign(label=rng.permutation(["heads", "tails"] * 10)) for _ in range(4)]
    taught = [learned.teach(wandering[:1], own) for own in tosses]
    assert np.mean([verdicts(own, wandering[1])["behaviour_probability"].mean() for own in taught]) < 0.6
    assert taught[0].behaviours.table()["needs_more_labels"].all()


def test_unlabeled_frames_say_how_common_a_behaviour_is(learned):
    poses, truth = routine(0, [0, 1] + [1] * 8)
    labels = np.where((np.arange(len(truth)) < 480) & (np.arange(len(truth)) % 20 < 10), NAMES[truth], "")
    table = learned.teach([animal(poses)], bouts_of(labels)).behaviours.table().set_index("behaviour")
    assert table.loc["reach", "share"] == pytest.approx(0.1, abs=0.1) and table.loc["reach", "bouts"] == 12


def test_whole_recordings_are_held_out_where_there_are_enough(learned):
    """In one of them the labels are exchanged, which only its being held out can show."""
    order = [0, 1]
    animals = [animal(routine(n, order)[0] * [1, 1, 1 + 0.2 * n], f"{n}.csv") for n in range(4)]
    labels = [bouts_of(NAMES[routine(n, order)[1] ^ (n == 3)], f"{n}.csv") for n in range(4)]
    (row,) = learned.teach(animals, pd.concat(labels)).behaviours.table().itertuples()
    assert row.held_out == "recordings" and 0.4 < row.recall < 0.8


def test_behaviours_may_overlap(learned):
    poses, truth = routine()
    arms = np.where(truth < 2, "arms", "")
    taught = learned.teach(
        [animal(poses)], pd.concat([bouts_of(NAMES[truth]).query("label != 'none'"), bouts_of(arms)])
    )
    table = verdicts(taught, animal(routine(1)[0]))
    assert (table["behaviour_1"] == np.where(truth < 2, "arms", "kick")).mean() > 0.9
    assert (table["behaviour_2"] == np.where(truth == 0, "reach", "none")).mean() > 0.9


def test_teaching_again_adds_and_corrects(learned, tmp_path):
    poses, truth = routine()
    first, second, new = animal(poses), animal(routine(2)[0], "n.csv"), animal(routine(1)[0])
    learned.teach([first], bouts_of(np.where(truth == 0, "reach", "none"))).save(tmp_path / "model.nc")
    taught = pgm.load(tmp_path / "model.nc")
    both = taught.teach([second], bouts_of(np.where(truth == 2, "kick", "none"), "n.csv"))
    assert (verdicts(both, new)["behaviour"] == NAMES[truth]).mean() > 0.9
    more = taught.teach([second], bouts_of(np.where(truth == 0, "Reach", ""), "n.csv"))
    assert more.behaviours.table()["bouts"].tolist() == [4]
    assert (verdicts(more, new)["behaviour"] == np.where(truth == 0, "reach", "none")).mean() > 0.9
    corrected = taught.teach([first], bouts_of(np.where(truth == 1, "reach", "")))
    assert (verdicts(corrected, new)["behaviour"] == np.where(truth < 2, "reach", "none")).mean() > 0.9


def test_what_cannot_be_taught_is_said(learned):
    series, truth = [animal(routine()[0])], routine()[1]
    taught = learned.teach(series, bouts_of(NAMES[truth]))
    labels = pd.DataFrame({"file": "m.csv", "start": [0, 0], "stop": [240, 240], "label": ["reach", "kick"]})
    with pytest.raises(pgm.InputError, match="were taught as excluding each other"):
        taught.teach(series, labels)
    with pytest.raises(pgm.InputError, match="only one step"):
        learned.teach(series, labels.assign(start=[10, 300], stop=[11, 301]))
    assert "none was held out" in learned.teach(series, labels.assign(start=[10, 300], stop=[15, 305])).remarks()


def test_a_model_of_format_2_keeps_its_behaviours_when_it_is_taught_more(tmp_path):
    old = pgm.load(shutil.copy(RELEASES / "format-2/movemes-taught/model.nc", tmp_path))
    poses, truth = routine(order=[1, 2, 1, 2])
    taught = old.teach([animal(poses)], bouts_of(np.where(truth == 2, "bow", "none")))
    poses, truth = routine(1, [0, 1])
    assert taught.behaviours.names == ["bow", "none", "wave"]
    assert (verdicts(taught, animal(poses))["behaviour"] == np.where(truth, "none", "wave")).mean() > 0.8


def two_animals(seed, order, moving="b"):
    """One stands still while the other goes through its routine."""
    busy, truth = routine(seed, order)
    still = busy[:1] + np.random.default_rng(seed).normal(0, 0.004, busy.shape) + [3, 0, 0]
    poses = {moving: busy, "ab".replace(moving, ""): still}
    table = pd.concat(pgm.read(as_poses(poses[name])).table.assign(individual=name) for name in "ab")
    return pgm.read_series(table), truth


@pytest.mark.parametrize("individual", ["a", "pair"])
def test_a_partners_motion_is_taught_of_one_animal_or_of_the_pair(individual):
    """In one recording, how the two happen to face and drift would tell the labels as well."""
    recordings = [two_animals(seed, [seed % 2, 1 - seed % 2]) for seed in (2, 3, 4, 5)]
    seen = [[replace(one, source=f"{n}.csv") for one in both] for n, (both, _) in enumerate(recordings)]
    labels = pd.concat(bouts_of(NAMES[recordings[n][1]], f"{n}.csv", individual=individual) for n in range(4))
    taught = pgm.fit(Movemes(restarts=1, movemes=3), seen).teach(seen, labels)
    assert taught.encoder.up == 2
    new, truth = two_animals(1, [1, 0], "b" if individual == "a" else "a")
    said = {name: own["behaviour"].to_numpy() for name, own in verdicts(taught, new).groupby("individual")}
    assert (said["a"] == NAMES[truth]).mean() > 0.9
    assert (said["a"] == said["b"]).all() == (individual == "pair")


@pytest.mark.parametrize("behaviours", [2, 3])
def test_saved_trees_score_as_lightgbm_does(behaviours, monkeypatch):
    values, boosters, train = np.random.default_rng(0).normal(size=(600, 20)).astype(np.float32), [], lightgbm.train
    state = np.digitize(values[:, 0] * values[:, 1], [-0.5, 0.1][: behaviours - 1])
    monkeypatch.setattr(lightgbm, "train", lambda *given: boosters.append(train(*given)) or boosters[-1])
    bag = boosting.boosted(values, state, np.arange(600) % 2, np.arange(20) < 5)
    expected = np.average([booster.predict(values, raw_score=True) for booster in boosters], 0, [0.3, 0.7] * 2)
    assert scores(boosting.mean_of(bag, np.array([0.3, 0.7])), values, behaviours) == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(2, 40))
def test_windows_are_scipys(seed, size):
    values, out = np.random.default_rng(seed).normal(size=(30, 2)).astype(np.float32), np.empty((4, 4), np.float32)
    at = np.sort(np.random.default_rng(seed).choice(30, 4, replace=False))
    summarise(values, size, at, out)
    mean, square = (uniform_filter1d(values.astype(float) ** n, size, axis=0, mode="nearest")[at] for n in (1, 2))
    assert out == pytest.approx(np.hstack([mean, np.sqrt((square - mean**2).clip(0))]), abs=1e-3)


@given(st.integers(0, 1000), st.integers(2, 5))
def test_a_layers_chain_spends_its_time_as_the_prevalence_says(seed, count):
    rng = np.random.default_rng(seed)
    bouts, prevalence = rng.integers(1, 20, count), rng.dirichlet([1] * count)
    rhythm = Rhythm(
        bouts * rng.uniform(1, 50, count), bouts, rng.integers(4, size=(count, count)), 100.0, np.zeros(count)
    )
    transition = rhythm.transition(prevalence)
    assert transition.min() >= 0 and prevalence @ transition == pytest.approx(prevalence)


def test_without_labeled_moves_a_chains_bouts_are_as_long_as_the_labeled_ones():
    rhythm = Rhythm(np.array([100.0, 400.0]), np.array([10, 10]), np.zeros((2, 2)), 0.0, np.zeros(2))
    assert 1 / (1 - rhythm.transition(np.array([0.2, 0.8])).diagonal()) == pytest.approx([10, 40])


def test_looks_that_say_nothing_give_the_prevalence():
    state = np.tile(np.repeat([0, 1], [45, 5]), 100)
    scores = np.random.default_rng(0).normal(0, 3, (len(state) // 10, 2)).repeat(10, 0)
    held = HeldOut(scores, np.ones(len(state), bool), state, 200)
    rhythm = Rhythm(np.bincount(state), np.array([100, 100]), 100 * (1 - np.eye(2)), 0.0, np.zeros(2))
    assert calibrated(held, rhythm, 30).confusion == pytest.approx(np.array([[0.9, 0.1]] * 2), abs=0.05)


def test_trees_with_many_descriptors_for_each_bout_are_trusted_only_as_the_bouts_bear_them_out():
    state = np.arange(600) % 2
    telling = 2 * np.eye(2)[state] + np.random.default_rng(0).normal(size=(600, 2))
    alike = np.stack([telling, telling], 1)
    only_broad = np.stack([telling, np.random.default_rng(1).normal(size=(600, 2))], 1)
    assert shares_of_kinds(alike, state, bouts=10, further=0)[0] == pytest.approx(0.5, abs=0.02)
    assert shares_of_kinds(alike, state, bouts=10, further=400)[0] < 0.35
    assert shares_of_kinds(alike, state, bouts=400, further=400)[0] > 0.4
    assert shares_of_kinds(only_broad, state, bouts=60, further=2000)[0] > 0.8
