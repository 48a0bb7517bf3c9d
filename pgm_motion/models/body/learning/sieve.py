"""Which of a training file's labels are the body's physical markers."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.learning.computed import computed_points
from pgm_motion.models.body.learning.hidden import hidden_markers
from pgm_motion.models.body.markers.set_files import read_marker_set
from pgm_motion.models.body.markers.sets import MarkerSet, recognised
from pgm_motion.models.body.markers.spacing import spacing_of

STRAY = 2.5  # times the body's size from every other marker, which no limb reaches
LEAST_BODY = 8  # markers, with fewer of which the size says nothing


@dataclass(eq=False)
class Sieve:
    declared: MarkerSet | None
    known: MarkerSet  # that, and the conventions whose names the labels use
    reasons: dict[str, str] = field(default_factory=dict)  # for leaving each label out

    @classmethod
    def of(cls, body: Body, labels: Sequence[str]) -> "Sieve":
        if not body.marker_set:
            return cls(None, recognised(labels))
        declared = read_marker_set(body.marker_set).spelled_as(labels)
        if len(set(declared.names) & set(labels)) < 3:
            raise InputError(
                f"the marker set {body.marker_set} has {', '.join(declared.names[:4])}, ..., "
                f"but the training data's labels are {', '.join(labels[:4])}, ..."
            )
        return cls(declared, declared.extended(recognised(labels)))

    def sift(self, poses: np.ndarray, parts: list[str], order: Sequence[str], size: float) -> None:
        """Make all other points missing, in place. `order` is that of the names in their file."""
        names = [name for name in order if name in parts]
        columns = [parts.index(name) for name in names]
        physical = set(self.known.names) - set(self.known.calibration)
        is_computed = computed_points(poses[:, columns], names, physical)
        distances = spacing_of(poses[:: 1 + len(poses) // 50, columns]).median
        np.fill_diagonal(distances, np.nan)
        is_stray = np.fmin.reduce(distances) > STRAY * size
        for column, name, computed, stray in zip(columns, names, is_computed, is_stray, strict=True):
            if computed or self.known.is_computed(name):
                self.reasons[name] = "computed from other points"
            elif self.declared and name not in self.declared.names:
                self.reasons[name] = "not in the marker set"
            elif stray and len(names) >= LEAST_BODY:
                self.reasons[name] = "far from every other marker"
            else:
                continue
            poses[:, column] = np.nan

    def with_hidden(self, parts: list[str], poses: np.ndarray, barred: Collection[str]) -> tuple[list[str], np.ndarray]:
        """With the markers that the set has and these poses lack, where their places can be worked out."""
        hidden = hidden_markers(self.known, dict(zip(parts, poses.swapaxes(0, 1), strict=True)))
        allowed = set((self.declared or self.known).names) - {*barred, *self.reasons}
        hidden = {name: path for name, path in hidden.items() if name in allowed}
        self.known = self.known.but(inferred=list(hidden))
        if hidden:
            warnings.warn(f"placed by the marker set, as training lacks them: {', '.join(hidden)}", stacklevel=3)
        return [*parts, *hidden], np.hstack([poses, *(path[:, None] for path in hidden.values())])

    def known_of(self, parts: list[str]) -> MarkerSet:
        """Without the places, which in a VSK are a person's measurements."""
        return self.known.renamed({name: name for name in parts}).but(places={}, computed=())
