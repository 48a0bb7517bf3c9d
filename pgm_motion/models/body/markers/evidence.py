"""What the trial's program observes of its tracks. However long the trial, each of these counts once."""

from typing import NamedTuple

import numpy as np
from scipy.constants import golden

from pgm_motion.models.body.markers.directions import mean_directions
from pgm_motion.models.body.markers.proposal_laws import MOVES, STILL
from pgm_motion.models.body.markers.spacing import nearest, spacing_of
from pgm_motion.models.body.markers.template import ROOM_NEIGHBOURS
from pgm_motion.ops.indices import MISSING

CORNER_POSES = 31  # each has a bit in a mask
LEAST_COVERAGE = 0.01
LASTING = 0.5  # the coverage above which a track counts as a neighbour
INSISTED = 100.0  # nats by which a name is likelier than none
ROOMS = (0.01, 1.0)


class Evidence(NamedTuple):
    """Lengths are in body radii. Of two tracks with one name, the earlier stands for it in a corner."""

    distance: np.ndarray  # (track, track), the median
    spread: np.ndarray  # (track, track)
    direction: np.ndarray  # (axis, track, other)
    together: np.ndarray  # (track, other): the share of its poses that show the other
    clashes: np.ndarray  # (track, track): whether any frame shows both
    room: np.ndarray  # (track,): the distance to its neighbours
    coverage: np.ndarray  # (track,): the share that it is seen of the frames that show its surroundings
    stillness: np.ndarray  # (track,): if it stands still, the share of the others that move
    lags: np.ndarray  # (track,): whether it stands still while its neighbours move
    poses: np.ndarray  # (pose, track, axis), in an order of which any start is spread through the trial
    shown: np.ndarray  # (track,): a bit for each of those poses
    called: np.ndarray  # (track, part + 1): the log likelihood of what people called it, if it is that part or none
    subject: np.ndarray  # (track,): the body that they gave it to, or MISSING

    @classmethod
    def of(
        cls, poses: np.ndarray, coverage: np.ndarray, travel: np.ndarray, clashes: np.ndarray, parts: int
    ) -> "Evidence":
        """From (pose, track, axis) positions, with NaN for missing ones, and how far each track is seen to go."""
        spacing = spacing_of(poses)
        is_lasting = coverage > LASTING
        looseness = np.where(is_lasting, spacing.median + spacing.deviation, np.inf)
        near = nearest(looseness, ROOM_NEIGHBOURS)
        room = np.ma.masked_array(np.take_along_axis(looseness, near, 1), near == MISSING).mean(1).filled(ROOMS[1])
        is_still = travel < STILL
        moves = travel > MOVES
        sample = np.array(poses[_spread_order(len(poses))[:CORNER_POSES]], float)
        return cls(
            np.nan_to_num(spacing.median),
            np.nan_to_num(spacing.deviation),
            mean_directions(poses, spacing),
            spacing.frames / spacing.frames.diagonal().clip(1)[:, None],
            clashes,
            room.clip(*ROOMS),
            coverage.clip(LEAST_COVERAGE, 1),
            is_still * (moves & is_lasting).sum() / max(1, is_lasting.sum()),
            is_still & np.append(moves, False)[near].all(1),
            sample,
            (1 << np.arange(len(sample))) @ np.isfinite(sample[..., 0]),
            np.zeros((len(coverage), parts + 1)),
            np.full(len(coverage), MISSING),
        )


def insisted_parts(evidence: Evidence) -> np.ndarray:
    """(part,): whether a person has said which track it is. Its marker may then lie far from where the model has it."""
    return (evidence.called[:, :-1] > evidence.called[:, -1:] + INSISTED).any(0)


def names_open_to(evidence: Evidence) -> np.ndarray:
    """(track, track): among how many names the odds are shared that one is the other's marker again.

    If no moving track is seen with both, they are of different visits, and no tie tells one name from another.
    """
    witnesses = (evidence.clashes & (evidence.stillness == 0)).astype(np.float32)
    parts = evidence.called.shape[1] - 1
    return np.where(witnesses @ witnesses.T > 0, 1.0, parts)


def _spread_order(count: int) -> np.ndarray:
    return np.argsort(np.arange(count) * golden % 1).argsort()
