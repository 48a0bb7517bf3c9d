"""What a taught behaviour is told by: a body's shape, motion, place and partner, and how they vary around each step.

Saved trees know a descriptor by its number, so new ones go at the end, and the zones' last of all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.posture import ends_of
from pgm_motion.models.movemes.size_and_vertical import on_ground
from pgm_motion.models.movemes.stepping import ALONE, PIECE, TOUCHING, Company, Steps
from pgm_motion.ops.windows import summarise
from pgm_motion.plumbing.workers import in_parallel

WINDOWS = (0.3, 1.2)  # seconds
MOMENT = 0.15
LONG = 4.0
LEAST_SPEED = 0.1  # radii a second, under which all is noise
MOST_PARTS = 12  # that have their own place in the descriptors


def described(
    encoder: Encoder, company: Company, use: Callable[[np.ndarray], Any] = lambda values: values
) -> list[Any]:
    """What `use` makes of the (step, descriptor) values, a piece at a time."""
    steps = len(company.own.known)
    margin = round(LONG * encoder.rate)

    def piece(first: int) -> Any:
        rows = slice(max(first - margin, 0), first + PIECE + margin)
        return use(_descriptors(encoder, *company.at(rows), np.arange(first, min(first + PIECE, steps)) - rows.start))

    return list(in_parallel(piece, range(0, steps, PIECE)))


def are_basic(encoder: Encoder, company: Company) -> np.ndarray:
    """Which descriptors are of the body's own shape and motion, its distance from a partner, or the zones."""
    windows = _windows(encoder, *company.at(slice(2)))
    is_basic = [not 2 <= number < 5 for number in range(len(windows))]
    return np.repeat(is_basic, [2 * columns.shape[1] for columns, _ in windows])


def _descriptors(encoder: Encoder, steps: Steps, partner: Steps | None, at: np.ndarray) -> np.ndarray:
    windows = _windows(encoder, steps, partner)
    values = np.empty((len(at), sum(2 * columns.shape[1] for columns, _ in windows)), np.float32)
    first = 0
    for columns, seconds in windows:
        summarise(columns, max(2, round(seconds * encoder.rate)), at, values[:, first : first + 2 * columns.shape[1]])
        first += 2 * columns.shape[1]
    return values


def _windows(encoder: Encoder, steps: Steps, partner: Steps | None) -> list[tuple[np.ndarray, float]]:
    """Some (step, column) values, and the seconds over which their means and deviations are taken."""
    features = encoder.features(steps)
    speeds = _speeds(encoder, steps)
    distances = [encoder.log_distances(steps.posture)] if encoder.axes > 1 else []
    body = np.hstack([features, np.abs(steps.movement), steps.edge, *distances, speeds], dtype=np.float32)
    extra = [_pose(encoder, steps)] + ([_social(encoder, steps, speeds, partner)] if partner else [])
    further = np.hstack(extra, dtype=np.float32)
    main = np.hstack([features, np.abs(steps.movement), speeds.mean(1, keepdims=True), further], dtype=np.float32)
    windows = [(body, WINDOWS[0]), (body, WINDOWS[1]), (further, WINDOWS[1]), (main, MOMENT), (main, LONG)]
    return windows + [(np.ascontiguousarray(zone[:, None]), WINDOWS[0]) for zone in steps.zones.T]


def _speeds(encoder: Encoder, steps: Steps) -> np.ndarray:
    """Of each part, as logarithms."""
    places = encoder.places(steps.posture)
    velocity = np.diff(places, axis=0, prepend=places[:1]) * encoder.rate
    if encoder.axes > 1:
        velocity += steps.movement[:, None, : encoder.axes]
    return np.log(np.sqrt(np.einsum("spa,spa->sp", velocity, velocity)) + LEAST_SPEED)


def _ends(encoder: Encoder) -> np.ndarray:
    """(part, 3) weights of one end of the body, its middle and its other end."""
    one, other = ends_of(encoder.template)
    if (one * np.arange(len(one))).sum() / one.sum() > (other * np.arange(len(one))).sum() / other.sum():
        one, other = other, one
    weights = np.column_stack([one, ~(one | other) | (one | other).all(), other]).astype(np.float32)
    return weights / weights.sum(0)


def _pose(encoder: Encoder, steps: Steps) -> np.ndarray:
    """Its main components, and in 3D the parts' heights above the floor and the body's pitch."""
    columns = [steps.posture @ encoder.basis]
    if encoder.axes == 3:
        places = encoder.places(steps.posture)
        heights = places[..., encoder.up] + steps.middle[:, encoder.up, None]
        chords = np.diff(_ends(encoder).T @ places, axis=1)
        pitch = np.arctan2(chords[..., encoder.up], np.abs(on_ground(chords, encoder.up)))
        columns += [heights[:, :: 1 + (heights.shape[1] - 1) // MOST_PARTS], pitch, steps.middle[:, encoder.up, None]]
    return np.hstack(columns)


def _social(encoder: Encoder, steps: Steps, speeds: np.ndarray, other: Steps) -> np.ndarray:
    """The partner's posture and motion, and how the two lie to each other."""
    ends = _ends(encoder).T
    mine, theirs = (ends @ encoder.positions(one.posture, one.middle, one.heading) for one in (steps, other))
    gaps = np.log(np.linalg.norm(mine[:, :, None] - theirs[:, None], axis=3).clip(max=ALONE) + TOUCHING)
    apart = on_ground(theirs[:, 1] - mine[:, 1], encoder.up)
    facing = [_unit(on_ground(places[:, 0] - places[:, 2], encoder.up)) for places in (mine, theirs)]
    looking = np.column_stack([facing[0] * _unit(apart).conj(), -facing[1] * _unit(apart).conj()]).real
    relative = np.diff(apart, prepend=apart[:1]) * encoder.rate
    between = [(facing[0] * facing[1].conj()).real, (relative * _unit(apart).conj()).real, np.abs(relative)]
    other_speeds = _speeds(encoder, other)
    speed = np.column_stack([speeds.mean(1), other_speeds.mean(1)])
    nose_to = [gaps[:, [0, part], [part, 0]] for part in (1, 2)]
    turning = np.abs(np.column_stack([steps.movement[:, -1], other.movement[:, -1]]))
    of_either = [np.sort(two, axis=1) for two in (speed, turning, looking, *nose_to)]  # for what a pair does
    own = [encoder.shape(other.posture), np.abs(other.movement), other_speeds @ ends.T]
    return np.column_stack([*own, gaps.reshape(len(gaps), -1), looking, *between, *of_either])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.abs(vectors) + 1e-9)
