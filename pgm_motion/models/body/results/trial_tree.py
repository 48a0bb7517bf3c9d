"""A labeled trial as an ArviZ tree. docs/posteriors.md lists its groups."""

import numpy as np
import xarray as xr
from scipy.special import logit

from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.states import States
from pgm_motion.models.body.markers import chain
from pgm_motion.models.body.markers.bodies import Found
from pgm_motion.models.body.markers.densities import LOG_PEAK
from pgm_motion.models.body.markers.labeling import Trial
from pgm_motion.models.body.markers.template import ELSEWHERE, PLACEMENTS, SIZES, SPARE
from pgm_motion.models.body.results.tree import labeled_tree
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import CHAINS, SAMPLE, UNORDERED, USUAL_DRAWS, untied

KEPT_POSES = 24
NOTHING_SEEN = -12.0  # the log odds of a body in a frame that shows none of it


def trial_tree(trial: Trial, recipe: Recipe, draws: int | None, seed: int) -> xr.DataTree:
    groups: dict[str, xr.Dataset | xr.DataTree] = {"model": trial.fitted.poses_tree(), "tracks": _tracks(trial)}
    if draws != 0 and trial.bodies:
        groups |= _samples(trial, min(draws or USUAL_DRAWS, 100 * USUAL_DRAWS), seed)
    attributes = {"markov_chains": 1, "empty_frame_log_odds": NOTHING_SEEN}
    return labeled_tree(trial, _states(trial), groups, recipe, attributes)


def _tracks(trial: Trial) -> xr.Dataset:
    tracks = trial.tracks
    namings = [body.naming for body in trial.bodies]
    worn = np.zeros(len(tracks.coverage))
    for body in trial.bodies:
        worn[body.tracks] = np.maximum(worn[body.tracks], body.naming.worn)
    variables = {
        "chance": (("track", "individual", "part"), trial.chances.astype(np.float32)),
        "coverage": ("track", tracks.coverage),
        "worn": ("track", worn),
        "pose": (("pose", "track", "axis"), tracks.poses[:: 1 + len(tracks.poses) // KEPT_POSES]),
        "track_of": ("tracklet", tracks.track_of),
        "individual_of": ("body", np.array([body.individual for body in trial.bodies], int)),
    }
    for name in ("log_odds", "size", "same_session", "mirrored"):
        variables[name] = ("body", np.array([getattr(naming, name) for naming in namings], float))
    return xr.Dataset(variables)


def _states(trial: Trial) -> States:
    """A frame's log odds are the share of the trial's that its points hold, and no more than that any part is seen."""
    frames = trial.tracklets.frames
    labels = trial.verdicts.labels.swapaxes(0, 1)
    seen = trial.verdicts.seen.swapaxes(0, 1)
    whole = np.zeros((len(labels), 1))
    for body in trial.bodies:
        whole[body.individual] += max(body.naming.log_odds, 0)
    any_seen = seen.max(2).astype(float)
    share = seen.sum(2) / trial.chances.sum((0, 2)).clip(1)[:, None]
    log_odds = np.where(any_seen > 0.5, share * whole, logit(any_seen.clip(max=0.5)).clip(NOTHING_SEEN))
    points = rows_of(np.arange(len(frames.points), dtype=np.int32), frames.start, labels)
    count = (labels != MISSING).sum(2)
    mean = np.zeros((*count.shape, trial.fitted.dimensions + 2), np.float32)
    for axis in range(trial.fitted.dimensions):
        total = np.append(frames.points[:, axis], 0)[points].sum(2)
        mean[..., axis] = total / np.where(count, count, np.nan) / trial.scene.unit
    best = np.append(frames.rows, np.int32(MISSING))[points]
    return States(log_odds, np.ones((*count.shape, 1)), mean, np.zeros_like(mean), best, np.ones(count.shape, bool))


def _samples(trial: Trial, draws: int, seed: int) -> dict[str, xr.Dataset]:
    parts = len(trial.fitted.parts)
    name = np.full((CHAINS, draws, len(trial.tracks.coverage)), MISSING, np.int16)
    placement = np.full(name.shape, ELSEWHERE, np.int8)
    samples = [body.naming.sample(draws, seed) for body in trial.bodies]
    for body, (state, _) in reversed(list(zip(trial.bodies, samples, strict=True))):
        is_named = state.placement < SPARE
        name[..., body.tracks] = np.where(is_named, body.individual * parts + state.place, name[..., body.tracks])
        placement[..., body.tracks] = np.minimum(state.placement, placement[..., body.tracks])
    shared = np.stack([state.shared for state, _ in samples], 2)
    posterior = {
        "name": ((*SAMPLE, "track"), name, UNORDERED),
        "placement": ((*SAMPLE, "track"), placement, UNORDERED | {"meanings": " ".join(PLACEMENTS)}),
        "size": ((*SAMPLE, "body"), SIZES[shared[..., chain.SIZE]].astype(np.float32)),
        "same_session": ((*SAMPLE, "body"), (shared[..., chain.SESSION] == 0).astype(np.int8)),
        "mirrored": ((*SAMPLE, "body"), shared[..., chain.MIRRORED].astype(np.int8)),
    }
    return {
        "posterior": xr.Dataset(posterior),
        "log_likelihood": xr.Dataset({"ties": ((*SAMPLE, "tie"), _tie_likelihoods(trial.bodies[0], samples[0][0]))}),
        "sample_stats": xr.Dataset({"lp": (SAMPLE, sum(scores for _, scores in samples))}),
    }


def _tie_likelihoods(body: Found, drawn: chain.State) -> np.ndarray:
    """The log density of each tie's distance and spread, in radii."""
    target = body.naming.target
    shape = drawn.place.shape[:2]
    ratios = [chain.tie_log_ratios(target, chain.State(*(a[at].copy() for a in drawn))) for at in np.ndindex(shape)]
    return untied(np.reshape(ratios, (*shape, -1)) + np.log(2 * target.rival) + 2 * LOG_PEAK)
