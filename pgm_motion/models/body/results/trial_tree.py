"""A labeled trial as an ArviZ tree. docs/posteriors.md lists its groups."""

import json

import numpy as np
import xarray as xr
from scipy.special import logit

from pgm_motion.models.body.displays import rows_of
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.states import BodyStates
from pgm_motion.models.body.markers.density import LEVEL, MIRRORED, POSTURE, SIZE, TURN, track_scores
from pgm_motion.models.body.markers.session import doubted_names
from pgm_motion.models.body.markers.target import SAME_SESSION, SIZES, TURNS
from pgm_motion.models.body.results.frames_tree import labeled_tree
from pgm_motion.models.body.trial import Trial
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import SAMPLE, UNORDERED

KEPT_POSES = 24
NOTHING_SEEN = -12.0  # the log odds of a body in a frame that shows none of it
WORN = 0.03  # radii: a track whose distance from some marker spreads by less moves with the body
PLACEMENTS = ("usual", "displaced", "none")
_PAIR = ("track", "other_track")
_EVIDENCE_DIMS = {
    **dict.fromkeys(("distance", "spread", "together", "clashes"), _PAIR),
    "direction": ("axis", *_PAIR),
    "poses": ("pose", "track", "axis"),
    "called": ("track", "verdict"),
}
_JOIN_DIMS = {
    "tracklets": ("join",),
    "options": ("join", "option"),
    "unary": ("join", "option"),
    "pairs": ("pair", "end"),
    "tables": ("pair", "option", "other_option"),
}


def trial_tree(trial: Trial, recipe: Recipe, *, with_draws: bool) -> xr.DataTree:
    groups: dict[str, xr.Dataset | xr.DataTree] = {"model": trial.fitted.poses_tree(), "tracks": _tracks(trial)}
    groups["constant_data"] = _constants(trial)
    if with_draws:
        groups |= _samples(trial)
    attributes = {"markov_chains": 1, "empty_frame_log_odds": NOTHING_SEEN}
    return labeled_tree(trial, _states(trial), groups, recipe, attributes)


def _constants(trial: Trial) -> xr.Dataset:
    """What the program is given."""
    evidence = {name: (_EVIDENCE_DIMS.get(name, "track"), values) for name, values in trial.evidence._asdict().items()}
    joins = {name: (_JOIN_DIMS[name], values) for name, values in trial.tracks.joins._asdict().items()}
    variables = {
        name: (dims, values.astype(np.float32) if values.dtype == float else values)
        for name, (dims, values) in (evidence | joins).items()
    }
    return xr.Dataset(variables, attrs={"priors": json.dumps(trial.priors.names._asdict())})


def _tracks(trial: Trial) -> xr.Dataset:
    tracks = trial.tracks
    evidence = trial.evidence
    shapes = trial.naming.shapes
    named = (trial.names != MISSING).mean((0, 1))
    moves_with = (evidence.spread < WORN) & (evidence.together > 0.5) & (evidence.stillness == 0)[:, None]
    variables = {
        "chance": (("track", "individual", "part"), trial.chances),
        "coverage": ("track", tracks.coverage),
        "worn": ("track", np.maximum(named, (moves_with * named).max(1, initial=0))),
        "pose": (("pose", "track", "axis"), tracks.poses[:: 1 + len(tracks.poses) // KEPT_POSES]),
        "said": ("track", trial.said.part),
        "said_by": ("track", trial.said.source),
        "doubted": ("track", doubted_names(trial.naming, trial.said)),
        "track_of": ("tracklet", tracks.track_of),
        "individual_of": ("body", trial.individual),
        "log_odds": ("body", trial.naming.log_odds()),
        "size": ("body", SIZES[shapes[..., SIZE]].mean((0, 1))),
        "same_session": ("body", (shapes[..., LEVEL] < SAME_SESSION).mean((0, 1))),
        "mirrored": ("body", shapes[..., MIRRORED].mean((0, 1))),
    }
    return xr.Dataset(variables)


def _states(trial: Trial) -> BodyStates:
    """A frame's log odds are the share of the trial's that its points hold, and no more than that any part is seen."""
    frames = trial.tracklets.frames
    labels = trial.verdicts.labels.swapaxes(0, 1)
    seen = trial.verdicts.seen.swapaxes(0, 1)
    whole = np.zeros((len(labels), 1))
    np.add.at(whole[:, 0], trial.individual, trial.naming.log_odds().clip(0))
    any_seen = seen.max(2).astype(float)
    share = seen.sum(2) / trial.chances.sum((0, 2)).clip(1)[:, None]
    log_odds = np.where(any_seen > 0.5, share * whole, logit(any_seen.clip(max=0.5)).clip(NOTHING_SEEN))
    points = rows_of(np.arange(len(frames.points), dtype=np.int32), frames.start, labels)
    count = (labels != MISSING).sum(2)
    mean = np.zeros((*count.shape, trial.fitted.dimensions), np.float32)
    for axis in range(trial.fitted.dimensions):
        total = np.append(frames.points[:, axis], 0)[points].sum(2)
        mean[..., axis] = total / np.where(count, count, np.nan) / trial.scene.unit
    best = np.append(frames.rows, np.int32(MISSING))[points]
    return BodyStates(
        log_odds, np.empty((*count.shape, 0)), mean, np.zeros_like(mean), best, np.ones(count.shape, bool)
    )


def _compactly_untied(scores: np.ndarray) -> np.ndarray:
    """To 1/64, with a ramp over the draws below that. ArviZ's LOO fails on ties, and noise would not compress."""
    draws = scores.shape[0] * scores.shape[1]
    ramp = np.arange(draws).reshape(*scores.shape[:2], 1) / 2 ** np.ceil(np.log2(draws))
    return ((np.floor(64 * scores) + ramp) / 64).astype(np.float32)


def _samples(trial: Trial) -> dict[str, xr.Dataset]:
    naming = trial.naming
    shapes = naming.shapes
    by_track = (*SAMPLE, "track")
    by_body = (*SAMPLE, "body")
    placement = np.where(naming.codes == MISSING, 2, naming.codes % 2).astype(np.int8)
    body = naming.names // len(trial.fitted.parts)
    present = (body[..., None] == np.arange(shapes.shape[2])).any(2)
    posterior = {
        "name": (by_track, trial.names, UNORDERED),
        "placement": (by_track, placement, UNORDERED | {"meanings": " ".join(PLACEMENTS)}),
        "present": (by_body, present.astype(np.int8)),
        "size": (by_body, SIZES[shapes[..., SIZE]].astype(np.float32)),
        "level": (by_body, shapes[..., LEVEL].astype(np.int8)),
        "posture": (by_body, shapes[..., POSTURE].astype(np.int8)),
        "turn": ((*by_body, "axis"), TURNS[shapes[..., TURN:]].astype(np.float32)),
        "same_session": (by_body, (shapes[..., LEVEL] < SAME_SESSION).astype(np.int8)),
        "mirrored": (by_body, shapes[..., MIRRORED].astype(np.int8)),
    }
    if trial.joined.size:
        posterior["track_of"] = ((*SAMPLE, "join"), trial.joined, UNORDERED)
    scores = track_scores(naming.target, naming.states.reshape(naming.scores.size, -1)).reshape(trial.names.shape)
    return {
        "posterior": xr.Dataset(posterior),
        "log_likelihood": xr.Dataset({"ties": (by_track, _compactly_untied(scores))}),
        "sample_stats": xr.Dataset({"lp": (SAMPLE, naming.scores)}),
    }
