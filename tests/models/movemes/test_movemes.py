import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, homogeneity_score
from support import ROOT
from support.routines import FPS, PARTS, SECONDS, as_poses, routine

import pgm_motion as pgm
from pgm_motion.models import Movemes
from pgm_motion.models.movemes.alignment import energy_cuts, graded, score_table, traceback
from pgm_motion.models.movemes.learning.longer_states import fit_grouping
from pgm_motion.ops.hmm import forward_backward, viterbi
from pgm_motion.posterior import bouts, find_copies, segment_table


def test_the_thesis_figure_5_14():
    columns, rows = "OPSSEEAVWWWGGIHJQDDDXXZZZY", "PRSSSBAVWUTGFHKKNQCCZZZZML"
    substitution = np.where(np.array(list(rows))[:, None] == list(columns), 5.0, -2.0)
    table = score_table(substitution)
    pairs = traceback(table, substitution, np.unravel_index(table.argmax(), table.shape))
    assert table.max() == 37 and table[14, 15] == 28
    assert "".join(rows[a] for a, b in pairs if rows[a] == columns[b]) == "PSSAVWGHQZZZ"


@given(st.integers(0, 1000))
def test_alignment_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    substitution, best = graded(rng.random((4, 2)) * 2, rng.random((4, 2)) * 2), 0
    for size in range(1, 5):
        for a, b in itertools.product(itertools.combinations(range(4), size), repeat=2):
            best = max(best, substitution[a, b].sum() - (a[-1] - a[0] + b[-1] - b[0] + 2 - 2 * size))
    assert score_table(substitution).max() == pytest.approx(best)


@given(st.integers(0, 1000), st.integers(4, 90))
def test_cuts_keep_their_limits(seed, steps):
    lengths = np.diff(energy_cuts(np.random.default_rng(seed).random(steps), 4, 12))
    assert lengths.sum() == steps and lengths.min() >= 4 and lengths.max() <= 12


@given(st.integers(0, 1000))
def test_viterbi_and_expected_transitions_match_brute_force(seed):
    rng, follows = np.random.default_rng(seed), np.array([False, True, seed % 2 == 0, True])
    likelihood, initial, transition = rng.random((4, 3)), rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, 3)
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    weights = (
        np.where(follows, transition[np.roll(paths, 1, 1), paths], initial[paths]) * likelihood[range(4), paths]
    ).prod(1)
    pairs = np.zeros((3, 3))
    np.add.at(pairs, (np.roll(paths, 1, 1)[:, follows], paths[:, follows]), weights[:, None] / weights.sum())
    found = forward_backward(likelihood, initial, transition, follows)
    assert found.pairs == pytest.approx(pairs) and found.log_likelihood == pytest.approx(np.log(weights.sum()))
    path = viterbi(lambda rows: np.log(likelihood[rows]), initial, transition, follows)
    assert path.tolist() == paths[weights.argmax()].tolist()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_grouping_finds_a_planted_number_of_states(count):
    rng, truth = np.random.default_rng(count), np.tile(np.arange(count), 3).repeat(60)
    symbols, follows = rng.multinomial(1, rng.dirichlet([0.3] * 15, count)[truth]).argmax(1), np.ones(len(truth), bool)
    found = fit_grouping(symbols[None], follows, 15, 40, 1.0).best_path(symbols, follows)
    assert len(set(found)) == count and adjusted_rand_score(truth, found) > 0.9


@pytest.mark.parametrize("method", ["joint", "phases", "codewords"])
def test_each_method_carries_over_to_a_new_recording_and_saves(method, tmp_path):
    fitted = pgm.fit(pgm.declare(ROOT / f"models/movemes-{method}.toml"), as_poses(routine()[0]))
    poses, truth = routine(1, [2, 1, 0, 1])
    posterior = pgm.infer(fitted, as_poses(poses))
    table = segment_table(posterior)
    assert list(table)[:3] == ["frame", "moveme", "action"] and len(table) == len(truth)
    assert homogeneity_score(truth, table["moveme"]) > 0.75 and adjusted_rand_score(truth, table["action"]) > 0.8
    assert 0.2 <= bouts(posterior)["seconds"].median() <= 0.8
    fitted.save(tmp_path / "model.nc")
    assert pgm.infer(pgm.load(tmp_path / "model.nc"), as_poses(poses)).equals(posterior)


def test_the_seed_and_the_unit_change_nothing(learned):
    poses = routine()[0]
    expected = segment_table(pgm.infer(learned, as_poses(poses)))[["moveme", "action"]]
    again = pgm.fit(Movemes(), as_poses(1000 * poses + 5000))
    assert segment_table(pgm.infer(again, as_poses(1000 * poses + 5000)))[["moveme", "action"]].equals(expected)


def test_each_level_has_fewer_classes_than_the_one_below():
    fitted = pgm.fit(Movemes(movemes=3, restarts=1, activity_duration=20), as_poses(routine(order=[0, 1, 2] * 3)[0]))
    assert [grouping.classes for grouping in fitted.groupings] == [2, 1]


def test_a_declared_limb_has_its_own_movemes():
    table = as_poses(routine()[0])
    declared = pgm.fit(Movemes(method="codewords", limbs={"left": ["chest", "l_elbow", "l_hand"]}), table)
    left = segment_table(pgm.infer(declared, table))["moveme_left"]
    assert left[: SECONDS * FPS].nunique() > 1 and homogeneity_score(routine()[1] == 0, left) > 0.7


def test_a_persons_limbs_are_found(data):
    fitted = pgm.fit(Movemes(method="codewords"), data / "segments/skeletons/86_09.csv.gz")
    assert set(fitted.dictionary.dictionaries) == {"body", "left_wrist", "right_wrist", "left_ankle", "right_ankle"}


def test_activities_group_actions():
    order = [0, 1] * 5 + [2, 1] * 5
    table = as_poses(routine(order=order * 2)[0])
    found = segment_table(pgm.infer(pgm.fit(Movemes(activity_duration=80, restarts=1), table), table))
    assert adjusted_rand_score(np.repeat([0, 1, 0, 1], len(found) // 4), found["activity"]) > 0.6


def test_jumps_and_low_confidence_are_not_movemes(learned):
    poses, rng = routine()[0], np.random.default_rng(0)
    clean, frames = segment_table(pgm.infer(learned, as_poses(poses))), rng.choice(len(poses), 40)
    poses[frames, rng.integers(7, size=40)] += 5
    poses[300:306, 4] = 9
    table = as_poses(poses).assign(**{f"{part}_confidence": 1.0 for part in PARTS})
    table.loc[300:305, "l_hand_confidence"] = 0.1
    assert (segment_table(pgm.infer(learned, table))["moveme"] == clean["moveme"]).mean() > 0.93


@pytest.mark.parametrize("method", ["joint", "phases", "codewords"])
def test_constants_gaps_and_short_recordings_never_give_nan(method):
    poses = routine()[0][:600, :, ::2]
    poses[:100], poses[200:400], poses[:, 2] = poses[0], np.nan, np.nan
    table = as_poses(poses).assign(**{f"{part}_confidence": 1.0 for part in PARTS})
    channels = pd.DataFrame({"time": np.arange(300) / FPS, "flat": 3.0, "wave": np.sin(np.arange(300) / 5)})
    for source in (table, channels, channels[["time", "flat"]]):
        fitted = pgm.fit(Movemes(method=method, restarts=1), source)
        for part in (source, source[:2]):
            verdicts = segment_table(pgm.infer(fitted, part))
            assert verdicts[(verdicts["frame"] < 200) | (verdicts["frame"] >= 400)].notna().all(axis=None)
    with pytest.raises(pgm.InputError, match="too short"):
        pgm.fit(Movemes(method=method), channels[:20])


def test_movemes_can_be_named_and_merged(learned):
    table = as_poses(routine()[0])
    before = segment_table(pgm.infer(learned, table))
    one, two = before["moveme"].unique()[:2]
    after = segment_table(pgm.infer(learned.rename({one: "reach", two: "reach"}), table))
    assert after["moveme"].equals(before["moveme"].replace([one, two], "reach")) and after["action"].equals(
        before["action"]
    )
    assert (after["moveme_probability"] >= before["moveme_probability"] - 1e-6).all()


def test_an_example_finds_its_copies(learned):
    example, (poses, truth) = pgm.infer(learned, as_poses(routine()[0])), routine(1, [2, 1, 0, 1])
    found = find_copies(example, 300, 360, pgm.infer(learned, as_poses(poses)))
    assert len(found) >= 4 and (truth[(found["start"] + found["stop"]) // 2] == 1).all()
    assert find_copies(example, 300, 360, example).iloc[0].tolist()[1:] == [300, 360, 1]


def test_the_commands_on_two_individuals_and_on_channels(command, tmp_path):
    two = [pgm.read(as_poses(routine(seed)[0])).table.assign(individual=f"={seed}") for seed in (0, 1)]
    pd.concat(two).to_csv(tmp_path / "two.csv", index=False)
    assert command("fit movemes two.csv -o model.nc")[0] == 0
    assert command("segment model.nc two.csv -o out.csv --bouts bouts.csv --posterior p.nc")[0] == 0
    table, runs = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "bouts.csv")
    assert (
        table["individual"].value_counts().to_dict() == {"'=0": 1440, "'=1": 1440}
        and (runs["stop"] - runs["start"]).sum() == 2880
    )
    assert (
        command("report p.nc -o page.html")[0] == 0
        and "shares of the data agree" in (tmp_path / "page.html").read_text()
    )
    rows = "\n".join(f"{np.sin(n / 5):.3f};{n % 7}".replace(".", ",") for n in range(200))
    (tmp_path / "channels.csv").write_text(f"Trial one\nangle;force\n{rows}\n")
    assert "frame rate" in command("fit movemes channels.csv -o other.nc")[2]
    assert (
        "has channels, but the model is of 3D poses" in command("segment model.nc channels.csv --fps 30 -o new.csv")[2]
    )
    assert pgm.read_series(tmp_path / "channels.csv", fps=30)[0].values[1, :, 0].tolist() == [0.199, 1]


@pytest.mark.parametrize("title", ["", "Trial one of the second day\n\n", "Subject, 7, left\nA long note\n"])
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ",")])
def test_channels_as_people_save_them(tmp_path, title, separator, mark):
    table = pd.DataFrame({"Time": np.arange(9) / 4, "left knee": np.arange(9) - 0.5, "E": 2.0})
    (tmp_path / "in.csv").write_text(title + table.to_csv(sep=separator, decimal=mark, index=False))
    (series,) = pgm.read_series(tmp_path / "in.csv")
    assert (series.names, series.fps) == (["left knee", "E"], 4)
    assert series.values[..., 0].tolist() == table[series.names].values.tolist()


def test_a_span_is_its_own_perfect_copy_wherever_it_starts():
    table = as_poses(routine(order=[0, 1])[0])
    fitted = pgm.fit(Movemes(restarts=1), table)
    posterior = pgm.infer(fitted, table)
    for start in (30, 31, 32):
        assert find_copies(posterior, start, start + 30, posterior).iloc[0].tolist() == [
            "",
            start,
            start + 30,
            pytest.approx(1),
        ]
    with pytest.raises(pgm.InputError, match="one recording at a time"):
        pgm.infer(fitted, [table, table])
