from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import multivariate_normal, norm
from support.oracles import Joint, labeling_score, one_frame, small_body, small_scene

import pgm_motion as pgm
from pgm_motion.models.body.frames.gaussian.appearance import Appearance
from pgm_motion.models.body.frames.gaussian.clumps import log_neighbour_density
from pgm_motion.models.body.simulated import JOINTS
from pgm_motion.ops.looks import Looks


def cluttered(seed, frames=100):
    return pgm.models.among_clutter(pgm.models.walker(frames, person=seed % 2), visible=13, clutter=8, seed=seed)


def unlabeled(recording):
    return replace(recording, table=recording.table.drop(columns="label"))


def recall(fitted, shown, **options):
    """After matching each part to one joint."""
    given = pgm.infer(fitted, shown, single_frames=True, draws=0, **options)["labels"]["label"].values
    counts = pd.crosstab(given, shown.labels).drop(index="", columns="", errors="ignore").to_numpy()
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / (shown.labels != "").sum()


def coloured(recording, seed=0, shift=0):
    """Each joint has a colour of its own, and clutter has any."""
    rng, palette = np.random.default_rng(seed), np.random.default_rng(shift).normal(size=(14, 3))
    part = pd.Index(JOINTS).get_indexer(recording.labels)
    colours = np.where(part[:, None] < 0, rng.normal(size=(len(part), 3)), rng.normal(palette[part], 0.1))
    return replace(recording, table=recording.table.assign(**{f"appearance_{n}": colours[:, n] for n in range(3)}))


def test_parts_are_found_among_clutter_that_flickers_stands_or_drifts(tmp_path):
    frame, rng, files = np.arange(100).repeat(6), np.random.default_rng(0), []
    for seed in range(3):
        velocity = np.tile(rng.uniform(-1.5, 0.2, (6, 2)) * (np.arange(6) < 3)[:, None], (100, 1))
        places = np.tile(rng.uniform(0, 1.8, (6, 2)), (100, 1)) + velocity * frame[:, None] / 60
        lasting = pd.DataFrame(np.hstack([places, velocity]), columns=["x", "y", "vx", "vy"]).assign(frame=frame)
        files.append(pgm.read(pd.concat([unlabeled(cluttered(seed)).table, lasting]), fps=60))
    fitted = pgm.fit(pgm.models.Body(parts=14), files)
    assert recall(fitted, cluttered(7)) > 0.9
    assert fitted.detection.mean() == pytest.approx(13 / 14, abs=0.04) and fitted.history[-1] > fitted.history[0]
    fitted.rename({"part_1": "=first"}).save(tmp_path / "model.nc")
    loaded = pgm.load(tmp_path / "model.nc")
    assert loaded.parts[:2] == ["=first", "part_2"] and np.array_equal(loaded.detection, fitted.detection)
    for names, message in (({"part_1": "part_2"}, "stands twice"), ({"part1": "x"}, "did you mean")):
        with pytest.raises(pgm.InputError, match=message):
            fitted.rename(names)


def test_a_few_labeled_frames_name_the_parts():
    first = cluttered(0)
    few = replace(first, table=first.table.assign(label=first.table["label"].where(first.table["frame"] < 4, "")))
    fitted, shown = pgm.fit(pgm.models.Body(parts=14), [few, unlabeled(cluttered(1))]), cluttered(6)
    given = pgm.infer(fitted, shown, draws=0)["labels"]["label"].values
    assert (given == shown.labels)[shown.labels != ""].mean() > 0.9


def test_a_rigid_body_is_learned_without_labels():
    def solid(person):
        table = pgm.models.walker(80, person=person).table
        return pgm.read(
            table.assign(z=np.tile(np.random.default_rng(0).normal(0, 0.1, 14), 80)).drop(columns=["vx", "vy"]), fps=60
        )

    fitted = pgm.fit(pgm.models.Body(parts=14), unlabeled(solid(0)))
    assert fitted.declaration.invariance == "rigid" and recall(fitted, solid(0)) > 0.95


def test_frames_that_cannot_be_linked_are_refused():
    table = unlabeled(cluttered(0)).table
    with pytest.raises(pgm.InputError, match="followed through time"):
        pgm.fit(
            pgm.models.Body(parts=14), table.assign(frame=np.random.default_rng(0).permutation(100)[table["frame"]])
        )


@pytest.mark.parametrize(("appearance", "is_from_video"), [(None, True), (False, False)])
def test_appearance_is_learned_only_if_asked_but_shows_that_points_are_from_video(appearance, is_from_video, tmp_path):
    pgm.fit(pgm.models.Body(phases=2, appearance=appearance), coloured(cluttered(0))).save(tmp_path / "model.nc")
    fitted = pgm.load(tmp_path / "model.nc")
    assert fitted.appearance is None and fitted.is_from_video == is_from_video


def test_appearance_helps_when_it_holds_and_does_no_harm_when_it_does_not(tmp_path):
    training = [coloured(cluttered(seed), seed) for seed in range(3)]
    pgm.fit(pgm.models.Body(phases=4, appearance=True), training).save(tmp_path / "model.nc")
    fitted = pgm.load(tmp_path / "model.nc")
    shown = pgm.models.among_clutter(pgm.models.walker(80, person=5), visible=4, clutter=40)
    blind = recall(fitted, shown)
    assert recall(fitted, coloured(shown), scene={"likeness": 0}) == blind < 0.98 < recall(fitted, coloured(shown))
    assert recall(fitted, coloured(shown, shift=1)) > blind - 0.04
    with pytest.raises(pgm.InputError, match="no column 'appearance_1'"):
        pgm.infer(fitted, coloured(shown).table.drop(columns="appearance_1"))


@pytest.mark.parametrize("recipe", ["search", "junction-tree", "sample-propagation"])
def test_every_recipe_multiplies_in_appearance_as_the_program_does(recipe):
    rng, plain = np.random.default_rng(0), small_body(1)
    looks = Looks(np.zeros(1), np.eye(1), np.ones(1), np.zeros((1, 1)), np.ones((1, 1)))
    centres = rng.normal(size=(len(plain.parts), 1))
    fitted = replace(plain, appearance=Appearance(["appearance_0"], looks, centres, np.full(len(centres), 0.2)))
    scene, values = small_scene(fitted, likeness=0.8), rng.normal(size=(3, 1))
    recording, points = one_frame(plain, scene, 2, count=3)
    recording = pgm.read(recording.table.assign(appearance_0=values))
    ratio = np.log(0.2 + 0.8 * norm.pdf(values, centres.T, 0.2**0.5) / norm.pdf(values))

    def score(row):
        labels = [slot - 1 for slot in row[1:]]
        own = sum(ratio[point, part] for part, point in enumerate(labels) if point >= 0)
        return labeling_score(plain, scene, points, labels, row[0]) + own

    found = pgm.infer(fitted, recording, recipe=recipe, scene=scene)["marginals"]["log_odds"].item()
    assert found == pytest.approx(Joint([2, *[4] * len(centres)], score).log_evidence, abs=0.25)
    observed = fitted.program(scene).observe(recording)
    assert observed.log_rival[0, 1:].numpy() == pytest.approx(observed.displays.log_clutter[:, None] - ratio, abs=1e-5)


def test_a_declared_column_is_read_with_either_decimal_mark(tmp_path):
    table = coloured(cluttered(0)).table.rename(columns={"appearance_0": "hue"}).round(4)
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    a, b = (pgm.fit(pgm.models.Body(phases=1, appearance=["hue"]), tmp_path / name) for name in ("a.csv", "b.csv"))
    assert a.appearance.columns == ["hue"] and np.allclose(a.appearance.mean, b.appearance.mean)


def test_the_neighbour_density_is_a_gaussian_mixture():
    points, width = np.random.default_rng(0).normal(size=(7, 2)), np.array([0.9, 2.0])
    expected = [
        multivariate_normal(point, width**2).pdf(np.delete(points[:6], n, 0)).mean()
        for n, point in enumerate(points[:6])
    ]
    assert np.exp(log_neighbour_density(np.array([0, 6, 7]), points, width)) == pytest.approx([*expected, 0], abs=1e-9)
