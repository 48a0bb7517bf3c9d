"""Where a body's program would put each point of a recording, given a draw of its names."""

import numpy as np
import pandas as pd
import torch
import xarray as xr

from pgm_motion.models.body.frames.frame_program import BodyProgram, Observed
from pgm_motion.models.body.frames.gaussian.gaussian_program import Globals
from pgm_motion.models.body.results.shown import Shown
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import CHAINS, SAMPLE, group


def predictions(posterior: xr.DataTree, draws: int) -> dict[str, xr.Dataset]:
    """A named point is drawn given its parents' observed places, and any other as clutter.

    A trial has its verdicts for every draw, and the program of single frames.
    """
    fitted, scene, frames = Shown.of(posterior)
    program = fitted.program(scene)
    observed = program.observe_frames(frames)
    sites = group(posterior, "posterior")
    points = group(posterior, "observed_data")["points"]
    place_of_row = np.full(len(points) + 1, MISSING)
    place_of_row[frames.rows] = np.arange(len(frames.rows))
    predicted = np.full((CHAINS, draws, *points.shape), np.nan, np.float32)
    verdicts = (
        [] if "label" in sites else _verdicts(posterior, fitted.parts, frames.rows, frames.frame_of_point, len(frames))
    )
    for chain, draw in np.ndindex(CHAINS, draws):
        drawn = sites.isel(chain=chain, draw=draw)
        new = program.clutter_at(torch.rand(frames.points.shape, dtype=torch.float64))
        for rows in verdicts or [drawn["label"].values]:
            place = place_of_row[rows]
            slots = np.where(place == MISSING, 0, place - frames.start[:-1, None] + 1)
            new[place[slots > 0]] = _parts(program, observed, slots, drawn)[slots > 0]
        new[:, : fitted.dimensions] += observed.displays.origin[frames.frame_of_point]
        predicted[chain, draw, frames.rows] = new * scene.unit * scene.signs(new.shape[1])
    return {"posterior_predictive": xr.Dataset({"points": ((*SAMPLE, *points.dims), predicted)}, points.coords)}


def _verdicts(
    posterior: xr.DataTree, parts: list[str], rows: np.ndarray, frame: np.ndarray, frames: int
) -> list[np.ndarray]:
    """For each individual, the (frame, part) rows that have its names."""
    labels = group(posterior, "labels")
    part = pd.Index(parts).get_indexer(labels["label"].values[rows])
    individual = labels["individual"].values[rows].clip(0) if "individual" in labels else np.zeros(len(rows), int)
    named = np.full((individual.max(initial=0) + 1, frames, len(parts) + 1), MISSING)
    named[individual, frame, part] = rows
    return list(named[..., :-1])


def _parts(program: BodyProgram, observed: Observed, slots: np.ndarray, drawn: xr.Dataset) -> np.ndarray:
    """(frame, part, feature), in the model's unit and from each frame's origin."""
    scene = program.scene
    fitted = program.fitted
    shared = None
    if fitted.has_globals:
        centroid = drawn["centroid"].values * scene.signs(fitted.dimensions) / scene.unit - observed.displays.origin
        values = np.column_stack([centroid, drawn["scale"] - 1, drawn["speed"] - 1])
        shared = Globals(torch.as_tensor(drawn["phase"].values.astype(int)), torch.as_tensor(values))
    places = observed.points[np.arange(len(slots))[:, None], slots]
    return torch.stack(program.place(shared, list(torch.as_tensor(slots.T > 0)), list(places.unbind(1))), 1).numpy()
