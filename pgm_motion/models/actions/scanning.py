"""Matching each action's constellation along a clip."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pgm_motion.errors import InputError, attempt
from pgm_motion.models.actions.fitted_actions import FittedActions
from pgm_motion.models.constellation.messages import Cloud, best_of_each, descend, pass_up
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.files import PathLike
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import for_workers, spread
from pgm_motion.vision.projections import FPS, Projections, people_in

SPAN = 30  # frames, in each of which a repeated action is expected to show once
ZOOMS = (0.68, 1.45)  # of the size that a person's motion suggests
CLEAR = 1.0  # log odds of a class that was taught
ZOOM_COST = 1.5  # that another size must gain
LEAST_POINTS = 20  # in a span, below which nothing moves


class ActionMatches(NamedTuple):
    """The best match of each action in each span of a clip. Where nothing moves, the score is NaN."""

    first: np.ndarray  # (span + 1,), frames
    score: np.ndarray  # (span, action), a log ratio against clutter
    resemblance: np.ndarray  # (span, action), to its repertoire
    mirrored: np.ndarray  # (span, action)
    places: np.ndarray  # (span, action, part, xyt), in the file's pixels and seconds; NaN if missing

    @property
    def by_span(self) -> np.ndarray:
        """(span, action, measure)."""
        return np.stack([self.score, self.resemblance], -1)

    @property
    def overall(self) -> np.ndarray:
        """The clip's, as (action, measure)."""
        moving = ~np.isnan(self.score[:, 0])
        return _pooled(self.by_span[moving]) if moving.any() else self.by_span[0]


def _pooled(scores: np.ndarray) -> np.ndarray:
    """The mean over the better half of the spans, since an action need not fill its clip."""
    return np.sort(scores, 0)[len(scores) // 2 :].mean(0)


def span_starts(clip: Projections) -> np.ndarray:
    return np.linspace(0, len(clip.pixel), max(1, round(len(clip.pixel) / SPAN)) + 1).round().astype(int)


def moving_spans(clip: Projections) -> np.ndarray:
    first = span_starts(clip)
    return (
        np.minimum(*(np.histogram(points[:, 2], first - 0.5)[0] for points in (clip.dynamics, clip.poses)))
        >= LEAST_POINTS
    )


def span_of(clip: Projections, places: np.ndarray) -> np.ndarray:
    return np.searchsorted(span_starts(clip), places[:, 2], "right") - 1


def where_it_moves(clip: Projections) -> Projections:
    one, two = (moving_spans(clip)[span_of(clip, places)] for places in (clip.dynamics, clip.poses))
    return Projections(clip.dynamics[one], clip.flow[:, one], clip.poses[two], clip.gradients[:, two], *clip[4:])


def match_videos(fitted: FittedActions, files: Sequence[str]) -> dict[str, list[ActionMatches]]:
    matches = {}
    for file, outcome in match_each(fitted, files).items():
        if isinstance(outcome, InputError):
            raise outcome
        matches[file] = outcome
    return matches


def match_each(fitted: FittedActions, files: Sequence[str]) -> dict[str, list[ActionMatches] | InputError]:
    """The matches of each person in each clip, or why it cannot be read."""
    outcomes = spread(partial(attempt, partial(_match_video, fitted)), map(for_workers, files))
    return dict(zip(files, steps(outcomes, "Classifying", len(files)), strict=True))


def _match_video(fitted: FittedActions, video: PathLike) -> list[ActionMatches]:
    """A person's size is only guessed from their motion, so others are tried where that one shows no action clearly."""
    people = [match(fitted, person) for person in people_in(video)]
    for zoom in ZOOMS:
        doubtful = [number for number, best in enumerate(people) if _familiarity(fitted, best) < CLEAR]
        if not doubtful or len(zoomed := people_in(video, zoom)) != len(people):
            continue
        for number in doubtful:
            other = match(fitted, zoomed[number])
            if _familiarity(fitted, other) > _familiarity(fitted, people[number]) + ZOOM_COST:
                people[number] = other
    return people


def _familiarity(fitted: FittedActions, matches: ActionMatches) -> float:
    return float(fitted.scale.log_odds_of_a_class(matches.overall[None])[0])


def match(fitted: FittedActions, clip: Projections) -> ActionMatches:
    first = span_starts(clip)
    moving = moving_spans(clip)
    clip = where_it_moves(clip)
    shape = (len(moving), len(fitted.names))
    most = max(len(constellation.parts) for constellation in fitted.constellations)
    places = np.full((*shape, most, 3), np.nan)
    matches = ActionMatches(first, np.full(shape, np.nan), np.zeros(shape), np.zeros(shape, bool), places)
    if not moving.any():
        return matches
    if fitted.repertoire:
        matches.resemblance[moving] = fitted.repertoire.resemblance(clip, span_of(clip, clip.dynamics))
    clouds: list[Cloud] = [cloud for cloud, _ in fitted.constellations[0].clouds(fitted.declaration.points([clip]), 2)]
    span = span_of(clip, clouds[0].places)
    for action, constellation in enumerate(fitted.constellations):
        parts = constellation.parts
        messages = pass_up(parts, clouds, best=True)
        labels, scores, _ = descend(parts, clouds, messages, best_of_each(messages.below[0], span))
        matches.score[moving, action] = scores.sum(1)
        matches.mirrored[moving, action] = clouds[0].instance_of_point[labels[:, 0]]
        for number, (part, chosen) in enumerate(zip(parts, labels.T, strict=True)):
            matches.places[moving, action, number] = np.where(
                chosen[:, None] == MISSING, np.nan, np.abs(clouds[part.space].places[chosen])
            )
    frame = np.nan_to_num(matches.places[..., 2]).astype(int)
    matches.places[..., :2] = (matches.places[..., :2] + 0.5) * clip.pixel[frame, None] - 0.5 + clip.origin[frame]
    matches.places[..., 2] /= FPS
    return matches
