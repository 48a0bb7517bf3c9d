"""What a person says of one trial, in that person's other trials."""

import numpy as np
import pandas as pd
import pytest
from support.figures import NAMES, as_recording, as_table, figure

import pgm_motion as pgm
from pgm_motion.models import Body
from pgm_motion.review.server import open_session

EXCHANGE = {"s1m0": "s1m1", "s1m1": "s1m0"}


@pytest.fixture
def tables(static, tmp_path):
    """Two trials of one person, and one of another."""
    person = figure(400, seed=11, person=10)
    tables = {"a": as_table(person[:200]), "b": as_table(person[200:]), "c": as_table(figure(200, seed=10, person=10))}
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    for name, table in tables.items():
        table.drop(columns="label").to_csv(tmp_path / "in" / f"{name}.csv", index=False)
    static.save(tmp_path / "model.nc")
    return tables


def answer(table, path):
    chosen = table[(table["frame"] == 0) & table["label"].isin(EXCHANGE)]
    chosen.assign(label=chosen["label"].replace(EXCHANGE), answer=0).to_csv(path, index=False)


def labels_in(path):
    return pd.read_csv(path)["label"]


def test_an_answer_reaches_that_persons_other_trials_and_nobody_elses(tables, command, tmp_path):
    answer(tables["a"], tmp_path / "out/a.answers.csv")
    for source in ("in", "in/b.csv", "in/c.csv"):
        assert command(f"label model.nc {source} -o out/ --fps 100")[0] == 0
        next((tmp_path / "in").glob("a.*")).rename(tmp_path / "in/a.CSV")
        for name, table in tables.items():
            expected = table["label"] if name == "c" else table["label"].replace(EXCHANGE)
            assert (labels_in(tmp_path / "out" / f"{name}.csv") == expected).all(), (source, name)


def test_the_review_gives_what_labeling_again_gives(tables, command, tmp_path):
    assert command("label model.nc in -o out/ --posterior out/ --fps 100")[0] == 0
    answer(tables["a"], tmp_path / "out/a.answers.csv")
    reviewed = {item.path.stem: item.posterior()["labels"]["label"].values for item in open_session(tmp_path / "out")}
    assert command("label model.nc in -o out/ --posterior out/ --fps 100")[0] == 0
    assert (reviewed["b"] != tables["b"]["label"]).any()
    for name in tables:
        assert (labels_in(tmp_path / "out" / f"{name}.csv") == reviewed[name]).all(), name


def test_a_slip_in_kept_names_is_doubted_and_not_spread(tables, command, tmp_path):
    slipped = tables["a"].replace({"label": EXCHANGE})
    slipped.to_csv(tmp_path / "in/a.csv", index=False)
    said = command("label model.nc in -o out --fps 100 --keep-labels")[1]
    assert "do not lie as they should: s1m0, s1m1." in said
    assert (labels_in(tmp_path / "out/a.csv") == slipped["label"]).all()
    assert (labels_in(tmp_path / "out/b.csv") == tables["b"]["label"]).all()


@pytest.mark.parametrize("names", [["x", "y"], ["y", "x"]])
def test_a_kept_name_settles_what_another_trial_leaves_in_doubt(names):
    def with_pair(points, first, second):
        along = points[:, [5]] - points[:, [4]]
        across = np.cross(along, points[:, [6]] - points[:, [4]])
        axes = [axis / np.linalg.norm(axis, axis=2, keepdims=True) for axis in (along, across)]
        offset = first * axes[0] + second * axes[1]
        return np.hstack([points, 2 * points[:, [4]] - points[:, [7]] + np.hstack([offset, -offset])])

    fitted = pgm.fit(Body(), as_table(with_pair(figure(1, swing=0), 12, 0), [*NAMES, "x", "y"]))
    person = with_pair(figure(400, seed=11, person=10), 0, 12)
    first, second = (as_recording(half, [*NAMES, *names]) for half in (person[:200], person[200:]))
    is_pair = np.isin(second.labels, names)
    alone = pgm.infer(fitted, second, draws=0)["labels"]
    joined = pgm.infer(fitted, second, draws=0, peers=[pgm.infer(fitted, first, draws=0, keep_labels=True)])["labels"]
    assert alone["probability"].values[is_pair].max() < 0.95 < joined["probability"].values[is_pair].min()
    assert (joined["label"].values == second.labels).all()


def test_a_replaced_name_is_reported_and_an_ignored_setting_refused(tables, command, tmp_path):
    tables["a"].replace({"label": {"s1m0": "knee"}}).to_csv(tmp_path / "named.csv", index=False)
    assert "were replaced: knee by s1m0." in command("label model.nc named.csv -o done.csv --fps 100")[1]
    code, _, error = command("label model.nc named.csv -o other.csv --fps 100 --clutter 3")
    assert code and "infers its own clutter" in error and not (tmp_path / "other.csv").exists()


def test_a_peers_names_that_the_model_lacks_say_nothing(static):
    trial = as_recording(figure(100, seed=1))
    other = static.rename({name: name.upper() for name in NAMES})
    peer = pgm.infer(other, as_recording(figure(100, seed=1), other.parts), keep_labels=True, draws=0)
    assert (pgm.infer(static, trial, peers=[peer], draws=0)["labels"]["label"].values == trial.labels).all()
