"""The points that Save will fill in. Each gap is worked out when it is first looked at."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from pgm_motion.models.body.results.filling import FillRequest, GapFiller
from pgm_motion.models.body.results.named_points import NamedPoints


class FilledPoints:
    def __init__(self, named: NamedPoints, places: np.ndarray, wishes: Sequence[FillRequest], fps: float) -> None:
        """`places` are those of the posterior's rows."""
        self._named = named
        self._places = places
        self._fps = fps
        self._filler = cache(self._filler_of)
        self._filled = cache(self._fill)
        self.gaps = [
            [
                gap
                for gap in named.gaps(name)
                if any(wish.covers(str(name // len(named.parts)), label, gap, fps) for wish in wishes)
            ]
            for name, label in enumerate(named.parts * named.individuals)
        ]

    def of(self, name: int, frames: range) -> Iterator[tuple[range, np.ndarray]]:
        """The gaps of a name that reach into these frames, with their (frame, axis) places."""
        for gap in self.gaps[name]:
            if gap.start < frames.stop and frames.start < gap.stop:
                yield gap, self._filled(name, gap)

    def _fill(self, name: int, gap: range) -> np.ndarray:
        individual, part = divmod(name, len(self._named.parts))
        return self._filler(individual).fill(part, gap)[0]

    def _filler_of(self, individual: int) -> GapFiller:
        named = self._named
        body, part = np.divmod(named.name, len(named.parts))
        own = body == individual
        return GapFiller(named.frame[own], part[own], self._places[named.rows[own]], len(named.parts), self._fps)
