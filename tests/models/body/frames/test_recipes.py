import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT
from support.oracles import LOOP, body_joint, one_frame, small_body, small_scene
from support.scoring import labels, recall

import pgm_motion as pgm
from pgm_motion.inference import DynamicProgrammingRecipe, JunctionTreeRecipe
from pgm_motion.models.body.frames.gaussian.relaxed import repaired
from pgm_motion.models.body.frames.gaussian.seeds import REACH
from pgm_motion.models.body.frames.recipe_names import RECIPES, as_recipe
from pgm_motion.models.estimation.fit_recipes import FIT_RECIPES


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_labels_a_new_walker_and_has_its_toml(name, fitted, display):
    assert as_recipe(ROOT / "inference" / f"{name}.toml") == as_recipe(name)
    few = pgm.read(display.table.query("frame < 12"))
    given = labels(fitted, few, recipe=name)
    assert recall(given, few) > 0.95
    assert not few.table.assign(label=given).query("label != ''").duplicated(["frame", "label"]).any()


def test_every_toml_recipe_is_known():
    assert {path.stem for path in (ROOT / "inference").iterdir()} == {*RECIPES, *FIT_RECIPES} - {"em"}


@pytest.mark.parametrize("name", RECIPES)
def test_awkward_frames_just_work(name, fitted, display):
    frames = [rows for _, rows in display.table.groupby("frame")]
    table = pd.concat(
        [
            frames[0],
            frames[1].query("label != ''").head(2).assign(frame=5),  # fewer points than parts
            pd.concat([frames[2], frames[2]]).assign(frame=6),  # coincident points
            frames[3].assign(frame=9, x=np.nan),  # nothing usable
            frames[4].assign(frame=1000, vx=lambda rows: rows["vx"].where(rows["label"] != "")),
        ]
    )
    posterior = pgm.infer(fitted, table.iloc[::-1], recipe=name)
    points, scores = pgm.posterior.labeled_points(posterior), pgm.posterior.frame_scores(posterior)
    assert points["frame"].tolist() == table["frame"].tolist()[::-1] and points["probability"].between(0, 1).all()
    assert not points.query("label != ''").duplicated(["frame", "label"]).any()
    assert scores["frame"].tolist() == list(range(1001)) and np.isfinite(scores["log_odds"]).all()
    assert scores["log_odds"][1] == pytest.approx(scores["log_odds"][9]) and scores["log_odds"][9] < 0
    assert (points.query("frame == 1000")["label"] != "").sum() > 8
    assert (labels(fitted, frames[3].assign(x=np.nan), recipe=name) == "").all()


@pytest.mark.parametrize(("unit", "shift"), [(1000, 0), (1, 1e6), (1e-3, -50)])
def test_labels_do_not_depend_on_unit_or_origin(unit, shift, walks, fitted, display):
    def moved(recording):
        table = recording.table.copy()
        table[["x", "y", "vx", "vy"]] *= unit
        table[["x", "y"]] += shift
        return pgm.read(table, fps=recording.fps)

    expected = labels(fitted, display)
    assert (labels(pgm.fit(fitted.declaration, map(moved, walks)), moved(display)) == expected).all()
    posterior = pgm.infer(fitted, moved(display))  # the model is still in metres
    assert (posterior["labels"]["label"].values == expected).all()
    centroids = moved(pgm.models.walker(40, person=9)).table.groupby("frame")[["x", "y"]].mean().to_numpy()
    assert posterior["marginals"]["centroid"].values == pytest.approx(centroids, abs=0.05 * unit)


def test_the_scene_is_estimated_from_the_recording(fitted):
    detection = dict.fromkeys(fitted.parts, 0.7) | {"head": 0.1}
    displays = fitted.simulate(500, pgm.models.Scene(presence=0.6, detection=detection, clutter=20))
    scene = pgm.models.Scene.model_validate_json(pgm.infer(fitted, displays, draws=0).attrs["scene"])
    assert scene.presence == pytest.approx(0.6, abs=4 * np.sqrt(0.24 / 500))
    assert scene.clutter == pytest.approx(20, abs=4 * np.sqrt(20 / 256))
    assert scene.detection["head"] < 0.3 and np.median(list(scene.detection.values())) == pytest.approx(0.7, abs=0.05)


def test_clutter_alone_gets_no_names_and_a_clean_walk_gets_all(fitted):
    walk = pgm.models.walker(200, person=9)
    assert (labels(fitted, pgm.models.among_clutter(walk, visible=0)) == "").all()
    assert recall(labels(fitted, walk), walk) > 0.995


def test_results_depend_on_the_seed_alone(fitted, monkeypatch):
    display = pgm.models.among_clutter(pgm.models.walker(300, person=9))
    first = pgm.infer(fitted, display, seed=4)
    monkeypatch.setattr("pgm_motion.plumbing.workers.cores", lambda: 1)
    assert first.identical(pgm.infer(fitted, display, seed=4))


def test_a_local_model_gives_dynamic_programming_the_exact_best_labeling():
    fitted = small_body(4, ((), (0,), (0, 1)), "local")  # in one triangle, the relaxed program is the full one
    scene = small_scene(fitted, presence=1)
    recording, points = one_frame(fitted, scene, 1)
    joint = body_joint(fitted, scene, points)
    best = pgm.infer(fitted, recording, recipe=DynamicProgrammingRecipe(gate=100), scene=scene)["marginals"]
    assert (best["best_labeling"].values[0] + 1).tolist() == list(
        np.unravel_index(joint.table.argmax(), joint.sizes)[1:]
    )
    sampled = pgm.infer(fitted, recording, recipe=JunctionTreeRecipe(samples=5000), scene=scene)["marginals"]
    assert sampled["log_odds"].item() == pytest.approx(joint.log_evidence, abs=0.01)


def test_a_recipe_that_cannot_serve_a_model_names_one_that_can(walks, display):
    with pytest.raises(pgm.InputError, match=r"decomposable.*'loopy'"):
        pgm.infer(small_body(parents=LOOP), display, recipe="dynamic-programming")
    with pytest.raises(pgm.InputError, match=r"local invariance.*'search'"):
        pgm.infer(small_body(invariance="local"), display, recipe="centroid-em")
    wide = pgm.fit(pgm.models.Body(phases=1, fan_in=5, invariance="local", velocity=False), walks)
    with pytest.raises(pgm.InputError, match=r"GiB.*'search'"):
        pgm.infer(wide, display, recipe="junction-tree")
    with pytest.raises(pgm.InputError, match="did you mean 'loopy'"):
        as_recipe("loop")


@given(st.lists(st.integers(-1, 3), min_size=1, max_size=6))
def test_repair_keeps_each_claimed_point_once(labeling):
    for valid in repaired(np.array(labeling)):
        assert sorted(valid[valid >= 0]) == sorted(set(labeling) - {-1})
        assert ((valid == labeling) | (valid == -1)).all()


@pytest.mark.parametrize(
    "path",
    [path for path in sorted((ROOT / "models").iterdir()) if isinstance(pgm.declare(path), pgm.models.Body)],
    ids=lambda path: path.stem,
)
def test_each_published_model_fits_and_labels(path, walks, display):
    declared = pgm.declare(path)
    fitted = pgm.fit(declared.but(parts=None) if isinstance(declared.parts, int) else declared, walks)
    if declared.invariance == "rigid":  # with neither velocities nor a heading, it cannot stand as much clutter
        display = pgm.models.among_clutter(pgm.models.walker(40, person=9), clutter=10)
    assert nx.is_directed_acyclic_graph(fitted.graph) and recall(labels(fitted, display), display) > 0.6


def test_a_body_with_more_parts_than_a_seeds_star_covers_is_found():
    def crowd(person, frames):
        table = pgm.models.walker(frames, person=person).table
        copies = [table.assign(label=table["label"] + str(n), x=table["x"] + 0.7 * n) for n in range(4)]
        return pgm.read(pd.concat(copies).sort_values("frame", kind="stable"))

    fitted = pgm.fit(pgm.models.Body(phases=8), [crowd(person, 120) for person in range(3)])
    shown = fitted.simulate(20, pgm.models.Scene(presence=1, detection=0.8, clutter=20))
    labels = pgm.infer(fitted, shown, single_frames=True, draws=0)["labels"]["label"].values
    assert len(fitted.parts) > 2 * REACH
    assert (labels == shown.labels).mean() > 0.95
