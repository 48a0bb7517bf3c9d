"""Learning actions from a few unsegmented clips of each, and matching them along a clip."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from pgm_motion.errors import InputError, attempt
from pgm_motion.files import PathLike
from pgm_motion.inference.constellations import ConstellationLearner, best_of_each
from pgm_motion.models.actions import DEVIATION, RESERVED, Actions, FittedActions
from pgm_motion.models.constellation import FittedConstellation
from pgm_motion.ops.constellations import Cloud, Part, descend, pass_up
from pgm_motion.ops.families import MISSING
from pgm_motion.ops.looks import Looks
from pgm_motion.progress import steps
from pgm_motion.vision.folders import clips_by_action, clips_in
from pgm_motion.vision.projections import FPS, Projections, projections_of
from pgm_motion.workers import for_workers, spread

MAX_ACTIONS = 200
SPAN = 30  # frames, in each of which a repeated action is expected to show once
LEAST_POINTS = 20  # in a span, below which nothing moves
UNLIKE = 0.1  # of an action's usual score


class Matches(NamedTuple):
    """The best match of each action in each span of a clip. Where nothing moves, the score is NaN."""

    first: np.ndarray  # (span + 1,), frames
    score: np.ndarray  # (span, action), a log ratio against clutter
    mirrored: np.ndarray  # (span, action)
    places: np.ndarray  # (span, action, part, xyt), in the file's pixels and seconds; NaN if missing

    @property
    def overall(self) -> np.ndarray:
        """Each action's score for the clip."""
        moving = self.score[~np.isnan(self.score[:, 0])]
        return _pooled(moving) if len(moving) else self.score[0]


def _pooled(scores: np.ndarray) -> np.ndarray:
    """The mean over the better half of the spans, since an action need not fill its clip."""
    return np.sort(scores, 0)[len(scores) // 2 :].mean(0)


def span_starts(clip: Projections) -> np.ndarray:
    return np.linspace(0, len(clip.pixel), max(1, round(len(clip.pixel) / SPAN)) + 1).round().astype(int)


def moving_spans(clip: Projections) -> np.ndarray:
    first = span_starts(clip)
    return (
        np.minimum(*(np.histogram(each[:, 2], first - 0.5)[0] for each in (clip.dynamics, clip.poses))) >= LEAST_POINTS
    )


def fit_actions(declaration: Actions, videos: PathLike | Mapping[str, Sequence[PathLike]], seed: int) -> FittedActions:
    """A clip in which nothing moves is left out, with a warning."""
    named = (
        {name: clips_in(own) for name, own in videos.items()}
        if isinstance(videos, Mapping)
        else clips_by_action(videos)
    )
    if not 2 <= len(named) <= MAX_ACTIONS:
        where = "there are" if isinstance(videos, Mapping) else f"{videos} has"
        raise InputError(
            f"{where} clips of {len(named)} actions; give from 2 to {MAX_ACTIONS}, each in a folder of its own"
        )
    if taken := [name for name in named if name in RESERVED]:
        raise InputError(f"an action cannot be named {taken[0]!r}, which the results use for something else")
    files = [file for own in named.values() for file in own]
    found = dict(
        zip(files, steps(spread(projections_of, map(for_workers, files)), "Finding features", len(files)), strict=True)
    )
    for file in [file for file, clip in found.items() if not moving_spans(clip).any()]:
        warnings.warn(f"{file} is too short, or nothing moves in it, so it is left out", stacklevel=3)
        del found[file]
    clips = {name: [found[file] for file in own if file in found] for name, own in named.items()}
    if empty := [name for name, own in clips.items() if not own]:
        raise InputError(f"the action {empty[0]!r} has no clip in which something moves")
    return learn_actions(declaration, clips, seed)


def learn_actions(declaration: Actions, clips: Mapping[str, Sequence[Projections]], seed: int) -> FittedActions:
    """Something must move in every clip."""
    plan, rng, every = (
        declaration.constellation(),
        np.random.default_rng(seed),
        [c for own in clips.values() for c in own],
    )
    sample = declaration.points([every[n] for n in rng.permutation(len(every))[:100]])
    looks = [
        Looks.learn(own.values, space.looks, space.kinds, rng)
        for own, space in zip(sample, plan.spaces.values(), strict=True)
    ]
    blank = FittedConstellation(plan, looks, [], np.array(DEVIATION))
    del sample

    def learn(job: tuple[int, Sequence[Projections]]) -> tuple[FittedConstellation, list[list[Part]]]:
        """Also returns, for each clip, the parts as the other clips' assignments alone would make them."""
        number, own = job[0], [_where_it_moves(clip) for clip in job[1]]
        clouds = [cloud for cloud, _ in blank.clouds(declaration.points(own), 2 * len(own))]
        clip = clouds[0].instance_of_point // 2
        span = np.concatenate([_span_of(each, clouds[0].places[clip == n]) for n, each in enumerate(own)])
        example, known = clip * (span.max() + 1) + span, np.ones((len(clouds), 3), bool)
        learner = ConstellationLearner(
            plan, clouds, example, known, blank.deviation, np.random.default_rng([seed, number])
        )
        fit = learner.learn()
        others = [fit.labels[(clip[fit.labels[:, 0]] != n) | (len(own) == 1)] for n in range(len(own))]
        return replace(blank, parts=learner.maximise(fit.parts, fit.labels)), [
            learner.maximise(fit.parts, each) for each in others
        ]

    constellations, without = zip(
        *steps(spread(learn, enumerate(clips.values())), "Learning actions", len(clips)), strict=True
    )
    fitted = FittedActions(declaration, list(clips), list(constellations), 1.0, np.zeros(len(clips)))
    truth = np.arange(len(clips)).repeat([len(own) for own in clips.values()])

    def held_out(job: tuple[int, Projections, list[Part]]) -> np.ndarray:
        each = [replace(one, parts=job[2]) if n == job[0] else one for n, one in enumerate(constellations)]
        return match(replace(fitted, constellations=each), job[1]).overall

    jobs = zip(truth.tolist(), every, (parts for own in without for parts in own), strict=True)
    scores = np.array(list(steps(spread(held_out, jobs), "Calibrating", len(every))))
    least = [UNLIKE * max(0.0, np.median(scores[truth == n, n])) for n in range(len(clips))]
    return replace(fitted, temperature=_temperature(scores, truth), least=np.array(least))


def _temperature(scores: np.ndarray, truth: np.ndarray) -> float:
    """The likeliest, if one more clip than these had been mistaken for its nearest rival."""
    rows, doubt = np.arange(len(truth)), 1 / (len(truth) + 2)
    rival = np.where(truth[:, None] == np.arange(scores.shape[1]), -np.inf, scores).argmax(1)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(scores / np.exp(log_temperature), axis=1)
        return -float(((1 - doubt) * logs[rows, truth] + doubt * logs[rows, rival]).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(0, 7), method="bounded").x))


def _span_of(clip: Projections, places: np.ndarray) -> np.ndarray:
    return np.searchsorted(span_starts(clip), places[:, 2], "right") - 1


def _where_it_moves(clip: Projections) -> Projections:
    one, two = (moving_spans(clip)[_span_of(clip, places)] for places in (clip.dynamics, clip.poses))
    return Projections(clip.dynamics[one], clip.flow[:, one], clip.poses[two], clip.gradients[:, two], clip.pixel)


def match_videos(fitted: FittedActions, videos: Sequence[PathLike]) -> dict[str, Matches]:
    matches = {}
    for file, outcome in match_each(fitted, clips_in(videos)).items():
        if isinstance(outcome, InputError):
            raise outcome
        matches[file] = outcome
    return matches


def match_each(fitted: FittedActions, files: Sequence[str]) -> dict[str, Matches | InputError]:
    """Each clip's matches, or why it cannot be read."""
    outcomes = spread(partial(attempt, partial(_match_video, fitted)), map(for_workers, files))
    return dict(zip(files, steps(outcomes, "Classifying", len(files)), strict=True))


def _match_video(fitted: FittedActions, video: PathLike) -> Matches:
    return match(fitted, projections_of(video))


def match(fitted: FittedActions, clip: Projections) -> Matches:
    first, moving, clip = span_starts(clip), moving_spans(clip), _where_it_moves(clip)
    shape, most = (len(moving), len(fitted.names)), max(len(each.parts) for each in fitted.constellations)
    found = Matches(first, np.full(shape, np.nan), np.zeros(shape, bool), np.full((*shape, most, 3), np.nan))
    if not moving.any():
        return found
    clouds: list[Cloud] = [cloud for cloud, _ in fitted.constellations[0].clouds(fitted.declaration.points([clip]), 2)]
    span = _span_of(clip, clouds[0].places)
    for action, constellation in enumerate(fitted.constellations):
        parts = constellation.parts
        messages = pass_up(parts, clouds, best=True)
        labels, scores, _ = descend(parts, clouds, messages, best_of_each(messages.below[0], span))
        found.score[moving, action] = scores.sum(1)
        found.mirrored[moving, action] = clouds[0].instance_of_point[labels[:, 0]]
        for number, (part, own) in enumerate(zip(parts, labels.T, strict=True)):
            found.places[moving, action, number] = np.where(
                own[:, None] == MISSING, np.nan, np.abs(clouds[part.space].places[own])
            )
    pixel = clip.pixel[np.nan_to_num(found.places[..., 2:]).astype(int)]
    found.places[..., :2] = (found.places[..., :2] + 0.5) * pixel - 0.5
    found.places[..., 2] /= FPS
    return found
