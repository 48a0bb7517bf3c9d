"""A rigid body on a new person's single frames."""

import numpy as np
import pytest
import torch
from pyro import poutine
from support.figures import NAMES, as_recording, figure
from support.oracles import log_joint
from support.scoring import labels, recall

import pgm_motion as pgm
from pgm_motion.inference import Search, trace_model
from pgm_motion.models import Body, PlacementProgram, Scene
from pgm_motion.models.body.frames.job import FrameJob
from pgm_motion.models.body.frames.rigid import placement
from pgm_motion.models.body.frames.rigid.sightings import Sightings
from pgm_motion.models.body.tracklets.linking import Tracklets

TOLERANCE = (0.01, 0.02, 0.03)
WIDTHS = (*TOLERANCE, 0.5)


def labeled_sites(fitted, recording):
    frames = recording.table.groupby("frame")["label"].agg(list)
    sites = {f"label_{part}": torch.tensor([own.index(part) + 1 for own in frames]) for part in fitted.parts}
    return sites | {"present": torch.ones(len(frames), dtype=float)}


def placement_gradient(fitted, recording, offsets):
    program = PlacementProgram(fitted)
    offsets = torch.tensor(offsets.ravel(), requires_grad=True)
    sites = {"placement": offsets, "log_widths": torch.tensor(WIDTHS, dtype=float).log()}
    model = poutine.condition(program, labeled_sites(fitted, recording) | sites)
    poutine.trace(model).get_trace(fitted.program().observe(recording)).log_prob_sum().backward()
    return offsets.grad.norm().item()


@pytest.mark.parametrize("axes", [2, 3])
def test_a_placed_body_is_the_program_given_its_placement(axes):
    points = figure(200)[:, :6, :axes]
    fitted = pgm.fit(Body(invariance="rigid"), as_recording(points, NAMES[:6]).table)
    recording = as_recording(points[::50], NAMES[:6])
    offsets = np.random.default_rng(0).normal(0, 10, (6, axes))
    given = {"placement": torch.tensor(offsets.ravel()), "log_widths": torch.tensor(WIDTHS, dtype=float).log()}
    drawn = poutine.condition(PlacementProgram(fitted).body, given)()
    placed = placement.placed(fitted, offsets, WIDTHS[-1]).program(Scene(tolerance=TOLERANCE))
    sites = labeled_sites(fitted, recording)
    scores = [log_joint(program, sites, placed.observe(recording)) for program in (drawn, placed, fitted.program())]
    assert scores[0] == pytest.approx(scores[1]) and abs(scores[0] - scores[2]) > 1


def test_the_estimate_is_where_the_programs_gradient_vanishes(rigid):
    recording = as_recording(figure(400, 5, person=4)[::50])
    frames = rigid.frames_of(recording)
    scene = Scene(tolerance=TOLERANCE).over(rigid.usual_scene())
    runs = FrameJob(Search(), scene, Tracklets.alone(frames), 0).search(rigid, scene, 0, "")
    sightings = Sightings.of(rigid, runs, scene)
    none = np.zeros(rigid.reference.shape)
    offsets = placement._likeliest_offsets(sightings, none, WIDTHS, 0 * sightings.frame)
    assert placement_gradient(rigid, recording, offsets[0]) < 0.1 * placement_gradient(rigid, recording, none)
    assert np.abs(offsets[1]).max() < 0.05 * np.abs(offsets[0]).max()  # without the only fold, the prior is left


def test_a_few_frames_teach_where_a_new_persons_markers_are(rigid):
    recording = as_recording(figure(600, 7, person=25)[::50])
    placed, plain = (labels(rigid, recording, single_frames=True, scene=Scene(adapt=adapt)) for adapt in (None, False))
    assert 1 - recall(placed, recording) < (1 - recall(plain, recording)) / 2


def test_a_stranger_doing_exercises(data):
    fitted = pgm.fit(Body(), [data / f"markers/{name}.c3d" for name in ("cmu_85_12", "cmu_135_02")])
    table = pgm.read(data / "markers/hdm_bd.c3d").table
    frames = np.random.default_rng(0).choice(table["frame"].unique(), 100)
    recording = pgm.read(table[table["frame"].isin(frames) & table["label"].isin(fitted.parts)])
    assert recall(labels(fitted, recording, single_frames=True), recording) > 0.98


def test_points_that_are_seen_twice_do_not_change_the_unit(rigid):
    points = figure(200, 7)[::50]
    recording = as_recording(np.hstack([points, points + 0.5]), NAMES * 2)
    posterior = pgm.infer(rigid, recording, single_frames=True)
    assert Scene.model_validate_json(posterior.attrs["scene"]).unit == 1


def with_one_marker_moved(fitted, radii):
    """Square to the plane of its three nearest, as a wand stands off a thigh."""
    points = figure(600, 7)[::25]
    a, b, c = points[:, np.linalg.norm(points[0] - points[0, 1], axis=1).argsort()[1:4]].swapaxes(0, 1)
    normal = np.cross(b - a, c - a)
    points[:, 1] += radii * fitted.radius * normal / np.linalg.norm(normal, axis=1, keepdims=True)
    return as_recording(points)


def test_a_marker_that_is_far_from_its_place_is_not_taken_for_clutter(rigid):
    recording = with_one_marker_moved(rigid, 0.25)
    assert recall(labels(rigid, recording, single_frames=True), recording) > 0.99


def test_a_modes_density_is_that_of_the_program(double):
    points = figure(200)[:, :4, :2]
    fitted = pgm.fit(Body(invariance="rigid"), as_recording(points, NAMES[:4]).table)
    recording = as_recording(points[::100], NAMES[:4])
    gaps = []
    for seed, clutter in enumerate([0.1, 0.2, 0.4]):
        scene = Scene(tolerance=TOLERANCE, clutter=clutter, presence=0.5).over(fitted.usual_scene())
        offsets = np.random.default_rng(seed).normal(0, 0.02 * fitted.radius, (1, 4, 2))
        job = FrameJob(Search(), scene, Tracklets.alone(fitted.frames_of(recording)), 0)
        runs = job.search(placement.placed(fitted, offsets[0], WIDTHS[-1]), scene, 0, "")
        mode = placement._weighed(fitted, placement.PlacementMode(offsets, WIDTHS[-1], scene), runs)
        given = {"placement": torch.tensor(offsets.ravel()), "log_widths": torch.tensor(WIDTHS).log()}
        model = poutine.condition(PlacementProgram(fitted, scene), given)
        exact = trace_model(model, fitted.program(scene).observe(recording)).exact()
        gaps.append(exact.log_evidence().item() - mode.log_density)
    assert np.ptp(gaps) < 0.2
