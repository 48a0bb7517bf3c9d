"""A run of the body model as an ArviZ tree. docs/posteriors.md lists its groups."""

import numpy as np
import xarray as xr
from scipy.special import expit, logit, softmax

from pgm_motion.data.files import stamp
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.inference.blocks import Run
from pgm_motion.inference.recipe import Recipe
from pgm_motion.models.fitted import FittedBody
from pgm_motion.models.scene import Scene
from pgm_motion.ops.families import MISSING
from pgm_motion.posterior.groups import SAMPLE, untied
from pgm_motion.posterior.verdicts import decide


def body_tree(
    fitted: FittedBody, recording: Recording, run: Run, scene: Scene, recipe: Recipe, *, known_presence: bool, seed: int
) -> xr.DataTree:
    """Gather a run's results, in the recording's own unit, frame numbers and rows."""
    assert scene.presence is not None
    present, frames = run.present(scene.presence), run.frames
    marginal = run.summary.marginal
    marginal *= present.astype(np.float32)[frames.frame_of_point, None]  # in place: it is the largest array
    coords = {"frame": recording.frames, "part": fitted.parts, "axis": list(POSITIONS[: fitted.dimensions])}
    observed = {
        "points": (("point", "feature"), recording.features(fitted.features)),
        "point_frame": ("point", recording.table["frame"].to_numpy()),
    }
    groups = {
        "labels": _labels(fitted, run, marginal, len(recording.table), scene),
        "marginals": _marginals(run, marginal, present, len(recording.table), scene).assign_coords(coords),
        "observed_data": xr.Dataset(observed, {"feature": fitted.features}),
        "model": fitted.to_dataset(),
    }
    if (times := recording.times()) is not None:
        groups["marginals"].coords["time"] = ("frame", times)
    if run.summary.draws.phase.size:
        for name, group in _samples(fitted, run, scene, known_presence, np.random.default_rng(seed)).items():
            indices = {dim: np.arange(group.sizes[dim]) for dim in SAMPLE}
            groups[name] = group.assign_coords(indices | {dim: coords[dim] for dim in coords if dim in group.dims})
    tree = xr.DataTree.from_dict(groups)
    tree.attrs.update(
        source=recording.name,
        recipe=recipe.name,
        markov_chains=int(recipe.markov_chains),
        recipe_settings=recipe.model_dump_json(),
        scene=scene.model_dump_json(),
        empty_frame_log_odds=float(fitted.families(scene).log_missing.sum()),
    )
    return stamp(tree, "posterior")


def _labels(fitted: FittedBody, run: Run, marginal: np.ndarray, rows: int, scene: Scene) -> xr.Dataset:
    assert scene.clutter is not None and scene.presence is not None
    part, probability = decide(marginal, run.frames.start, run.summary.log_odds > 0)
    # A row with a missing value cannot be scored, so only the scene speaks for its being clutter.
    prior = scene.clutter / (scene.clutter + scene.presence * scene.detection_rates(fitted.parts).sum())
    labels, sure = np.full(rows, "", object), np.full(rows, prior, np.float32)
    labels[run.frames.rows], sure[run.frames.rows] = np.array([*fitted.parts, ""], object)[part], probability
    return xr.Dataset({"label": ("point", labels), "probability": ("point", sure)})


def _marginals(run: Run, marginal: np.ndarray, present: np.ndarray, rows: int, scene: Scene) -> xr.Dataset:
    summary, frames = run.summary, run.frames
    seen = np.zeros(summary.best.shape, np.float32)
    seen[frames.counts > 0] = np.add.reduceat(marginal, frames.start[:-1][frames.counts > 0])
    by_row = marginal
    if not np.array_equal(frames.rows, np.arange(rows)):
        by_row = np.zeros((rows, marginal.shape[1]), np.float32)
        by_row[frames.rows] = marginal
    return xr.Dataset(
        {
            "log_odds": ("frame", summary.log_odds),
            "present": ("frame", present),
            "assignment": (("point", "part"), by_row),
            "missing": (("frame", "part"), (1 - seen).clip(0, 1)),
            "best_labeling": (("frame", "part"), _rows(run, summary.best)),
            "phase_probability": (("frame", "phase"), summary.phase),
            "centroid": (("frame", "axis"), (summary.mean[:, :-2] + run.origin) * scene.unit),
            "centroid_sd": (("frame", "axis"), summary.deviation[:, :-2] * scene.unit),
            "scale": ("frame", 1 + summary.mean[:, -2]),
            "speed": ("frame", 1 + summary.mean[:, -1]),
            "converged": ("frame", summary.converged),
        }
    )


def _rows(run: Run, labels: np.ndarray) -> np.ndarray:
    """Turn (..., frame, part) points within their frames into rows of the recording."""
    rows = np.append(run.frames.rows, MISSING).astype(np.int32)
    result = np.empty(labels.shape, np.int32)
    for sample in np.ndindex(labels.shape[:-2]):  # one at a time, so that no index array is large
        result[sample] = rows[
            np.where(labels[sample] == MISSING, MISSING, labels[sample] + run.frames.start[:-1, None])
        ]
    return result


def _samples(
    fitted: FittedBody, run: Run, scene: Scene, known_presence: bool, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    assert scene.presence is not None and scene.unit is not None
    phase, labels, shared, score = (np.moveaxis(array, 0, 2) for array in run.summary.draws)
    rate = np.full(phase.shape[:2], scene.presence)
    if not known_presence:
        grid = expit(logit(scene.presence) + np.sinh(np.linspace(-6, 6, 241)) / 20)  # finest at the peak
        log_density = np.array([run.log_ratio(share).sum() for share in grid]) + np.log(np.gradient(grid))
        rate = np.interp(rng.random(rate.shape), softmax(log_density).cumsum(), grid)
    present = rng.random(phase.shape) < expit(run.summary.log_odds + logit(rate)[..., None])
    absent = np.nonzero(~present)  # with no body, the points say nothing of its phase and globals
    phase[absent] = rng.choice(len(fitted.means), len(absent[0]), p=fitted.mixture.weight)
    shared[absent] = rng.normal(0, np.sqrt(run.variance[absent[2]]))
    without_body = run.without_body - run.frames.counts * run.frames.points.shape[1] * np.log(scene.unit)
    each = (*SAMPLE, "frame")
    posterior = {
        "presence_rate": (SAMPLE, rate),
        "present": (each, present.astype(np.int8)),
        "phase": (each, phase, {"unordered": 1}),
        "label": ((*each, "part"), _rows(run, np.where(present[..., None], labels, MISSING)), {"unordered": 1}),
        "centroid": ((*each, "axis"), (shared[..., :-2] + run.origin) * scene.unit),
        "scale": (each, 1 + shared[..., -2]),
        "speed": (each, 1 + shared[..., -1]),
    }
    return {
        "posterior": xr.Dataset(posterior),
        "log_likelihood": xr.Dataset({"points": (each, untied(without_body + run.log_ratio(rate[..., None])))}),
        "sample_stats": xr.Dataset({"lp": (SAMPLE, score.sum(-1, float)), "score": (each, score)}),
    }
