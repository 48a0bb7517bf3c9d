"""The Pyro program of which a body's posterior is the posterior."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.body.frames.phase_chain import PhaseChain
from pgm_motion.models.body.frames.temporal import TemporalProgram, framed, smoothed_phases
from pgm_motion.models.body.frames.unit_and_mirror import FramingPosterior
from pgm_motion.models.body.lapses import LapseRates
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.joining.field import Field
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.trial_priors import NamePriors
from pgm_motion.models.body.markers.trial_program import TrialProgram
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.results.shown import Shown
from pgm_motion.models.scene import Scene
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import group


def bound_program(posterior: xr.DataTree) -> Callable[[], Any]:
    fitted = model_of(posterior)
    if isinstance(fitted, MarkerBody) and "tracks" in posterior.children:
        return _trial_program(posterior, fitted)
    return _frames_program(posterior)


def _frames_program(posterior: xr.DataTree) -> Callable[[], Any]:
    """In the likeliest framing, scene and style. Linked frames have the program through time."""
    fitted, scene, frames = Shown.of(posterior)
    if scene.bodies > 1:
        raise InputError("the program of single frames is of one body, and this posterior has several")
    in_scene = fitted.program(scene)
    observed = in_scene.observe_frames(frames)
    tracklet = group(posterior, "labels")["tracklet"].values[frames.rows]
    lapses = LapseRates(*(float(posterior.attrs.get(f"lapses_{name}", 0)) for name in LapseRates._fields))
    kept = _kept_names(posterior) if posterior.attrs.get("kept_labels") else {}
    has_names = kept or any(lapses) or len(np.unique(tracklet)) < len(tracklet)
    given = group(posterior, "constant_data") if "constant_data" in posterior.children else xr.Dataset()
    chain = PhaseChain.from_dataset(given)
    framings = FramingPosterior.from_dataset(group(posterior, "framings")) if "framings" in posterior.children else None

    def program() -> None:
        if framings:
            framed(framings)
        body = in_scene
        if posterior.attrs.get("infers_presence"):
            rate: Any = pyro.sample("presence_rate", dist.Beta(*torch.ones(2, dtype=torch.float64)))
            body = fitted.program(Scene(presence=rate).over(scene))
        if has_names:
            TemporalProgram(body, lapses=lapses)(observed, tracklet.tolist(), kept)
        else:
            body(observed)
        if chain:
            smoothed_phases(chain)

    return program


def _kept_names(posterior: xr.DataTree) -> dict[int, int]:
    """By tracklet. Clutter comes after the parts."""
    labels = group(posterior, "labels")
    kept = np.setdiff1d(labels["tracklet"].values[labels["kept"].values.astype(bool)], MISSING)
    chances = group(posterior, "marginals")["assignment"].values[kept]
    names = np.column_stack([chances, 1 - chances.sum(1)]).argmax(1)
    return dict(zip(kept.tolist(), names.tolist(), strict=True))


def _trial_program(posterior: xr.DataTree, fitted: MarkerBody) -> TrialProgram:
    if "constant_data" not in posterior.children:
        raise InputError("this posterior was saved without what its program is given; infer it again")
    given = group(posterior, "constant_data")
    evidence = Evidence(*(_widened(given[name].values) for name in Evidence._fields))
    joins = Field(*(_widened(given[name].values) for name in Field._fields))
    priors = NamePriors(**json.loads(given.attrs["priors"]))
    return TrialProgram(fitted.template, evidence, priors, group(posterior, "tracks").sizes["body"], joins)


def _widened(values: np.ndarray) -> Any:
    return values.astype(float) if values.dtype.kind == "f" else values
