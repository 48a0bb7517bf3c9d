import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from scipy.stats import binom

import pgm_motion as pgm
from pgm_motion.inference import trace_model
from pgm_motion.models import Body, Scene, among_clutter, walker
from pgm_motion.models.body.frames.recipe import Search


def test_a_rare_frame_that_shows_only_the_upper_body_is_found():
    fitted = pgm.fit(Body(), [walker(person=n) for n in range(4)])
    table = among_clutter(walker(200, person=5), visible=14, clutter=20).table
    is_hidden = table["label"].str.contains("hip|knee|ankle|wrist|left_elbow") & (table["frame"] % 50 == 0)
    table = table[~is_hidden]
    rare = ((table["frame"] % 50 == 0) & (table["label"] != "")).to_numpy()

    def recall(scene):
        names = pgm.infer(fitted, pgm.read(table), scene=scene, single_frames=True)["labels"]["label"].values
        return (names == table["label"])[rare].mean()

    assert recall(Scene()) > 0.9
    assert recall(Scene(occlusion=0)) < 0.5


@pytest.mark.usefixtures("double")
@pytest.mark.parametrize(("detection", "evenness"), [(0.95, 0), (0.6, 4)])
def test_occlusion_and_evenness_are_summed_out_as_the_program_says(detection, evenness):
    parts = tuple(walker().parts[:3])
    fitted = pgm.fit(Body(parts=parts, phases=2, invariance="local"), walker())
    scene = Scene(occlusion=0.3, clutter=2, presence=0.5, window=[2, 2], bodies=1, unit=1)
    scene = Scene(detection=detection, evenness=evenness).over(scene).over(fitted.usual_scene())
    shown = fitted.simulate(8, scene, seed=1)
    recipe = Search(beam=1000, margin=100, gate=100)
    posterior = pgm.infer(fitted, shown, scene=scene, recipe=recipe, single_frames=True)
    program = fitted.program(Scene.model_validate_json(posterior.attrs["scene"]))
    shared = {"centroid": torch.zeros(2), "scale": torch.tensor(1.0), "speed": torch.tensor(1.0)}
    marginals = trace_model(poutine.condition(program, shared), program.observe(shown)).exact().marginals()
    assert posterior["marginals"]["present"].values == pytest.approx(marginals["present"][:, 1].numpy(), abs=1e-3)


def seen_from(view, person, frames=240):
    """From the front, the limbs swing towards the camera, and the sides are apart."""
    table = walker(frames, person=person).table
    if view == "front":
        side = np.select([table["label"].str.startswith(name) for name in ("left", "right")], [0.2, -0.2])
        table = table.assign(x=0.1 * (table["x"] - table.groupby("frame")["x"].transform("mean")) + side)
        table["vx"] *= 0.1
    return table


def test_one_model_learns_two_views_and_tells_which_it_sees(command, tmp_path):
    for view in ("side", "front"):
        for person in range(3):
            seen_from(view, person).to_csv(f"{view}{person}.csv", index=False)
    (tmp_path / "views.toml").write_text('[body.views]\nside = "*side?.csv"\nfront = "*front?.csv"\n')
    assert command("fit views.toml . -o model.nc")[0] == 0
    for view in ("side", "front"):
        shown = among_clutter(pgm.read(seen_from(view, 5, 60)), visible=14, clutter=5)
        posterior = pgm.infer(pgm.load("model.nc"), shown, single_frames=True)
        assert (posterior["labels"]["label"].values == shown.labels).mean() > 0.95
        assert posterior["marginals"]["view_probability"].sel(view=view).mean() > 0.95
        assert set(pgm.posterior.frame_scores(posterior)["view"]) == {view}
    with pytest.raises(pgm.InputError, match="matches 0 of the views"):
        pgm.fit(Body(views={"side": "*side?.csv"}), ["side0.csv", "front0.csv"])


def test_a_scene_with_evenness_simulates_the_counts_that_it_scores(fitted):
    scene = Scene(presence=1, detection=0.3, evenness=4, clutter=0).over(fitted.usual_scene())
    counts = fitted.simulate(3000, scene).table.query("label != ''").groupby("frame").size()
    expected = binom.pmf(np.arange(15), 14, 0.3) * scene.count_weights(fitted.parts)
    assert expected.sum() == pytest.approx(1) and expected[4] > 0.7
    assert np.bincount(counts, minlength=15)[1:] / 3000 == pytest.approx(expected[1:], abs=0.025)


def test_where_bodies_all_show_four_parts_a_faint_likeness_is_taken_for_clutter(fitted):
    shown = among_clutter(walker(300, person=5), visible=4, clutter=30).table
    shown = shown[(shown["frame"] % 2 == 0) | (shown["label"] == "")]

    def false_bodies(scene):
        posterior = pgm.infer(fitted, pgm.read(shown), scene=scene, single_frames=True, draws=0)
        return (posterior["marginals"]["log_odds"].values[1::2] > 0).sum()

    assert 2 * false_bodies(Scene()) < false_bodies(Scene(evenness=0))


@pytest.mark.parametrize(("aside", "bodies"), [(0.06, 1), (1.5, 2)])
def test_a_trackers_further_points_on_one_body_are_not_another(fitted, aside, bodies):
    table = pgm.models.walker(30, person=9).table.drop(columns="label")
    further = table.assign(x=table["x"] + aside * fitted.radius)
    posterior = pgm.infer(fitted, pd.concat([table, further]), single_frames=True, draws=0)
    assert Scene.model_validate_json(posterior.attrs["scene"]).bodies == bodies


def long_walk_and(further, clutter):
    walk = among_clutter(walker(2000, person=8), visible=14, clutter=clutter).table
    middle = walk.groupby("frame")["x"].mean()
    further = further.assign(x=further["x"] + further["frame"].map(middle))
    return pgm.read(pd.concat([walk, further])[["frame", "x", "y", "vx", "vy", "label"]])


@pytest.mark.parametrize("start", [300, 900, 1500])
def test_a_second_body_is_found_however_briefly_it_shows(fitted, start):
    visitor = walker(2, person=9).table
    recording = long_walk_and(visitor.assign(frame=visitor["frame"] + start, x=visitor["x"] + 1), clutter=10)
    found = pgm.posterior.labeled_points(pgm.infer(fitted, recording, single_frames=True, draws=0), recording)
    both = found[found["frame"].between(start, start + 1) & (found["input_label"] != "")]
    assert (both["label"] == both["input_label"]).mean() > 0.9


def test_bursts_of_clutter_are_not_further_bodies(fitted):
    ghosts = among_clutter(walker(3, person=9), visible=14, clutter=900).table.query("label == ''")
    centred = ghosts["x"] - ghosts.groupby("frame")["x"].transform("mean")
    recording = long_walk_and(ghosts.assign(frame=50 * ghosts["frame"], x=centred + 1), clutter=0)
    posterior = pgm.infer(fitted, recording, single_frames=True, draws=0)
    assert Scene.model_validate_json(posterior.attrs["scene"]).bodies == 1
