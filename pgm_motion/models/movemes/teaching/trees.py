"""Boosted decision trees, as plain arrays that any release can save and read."""

from typing import NamedTuple

import numpy as np

from pgm_motion.errors import InputError
from pgm_motion.ops.compiled import kernel

LEAF = -1
BATCH = 64


class Trees(NamedTuple):
    """All but `behaviour` are (tree, node). A tree adds its leaf's `value` to one behaviour's score."""

    behaviour: np.ndarray  # (tree,)
    descriptor: np.ndarray
    threshold: np.ndarray
    below: np.ndarray  # the node to go on to, or LEAF
    above: np.ndarray
    value: np.ndarray

    def check(self, descriptors: int, behaviours: int) -> None:
        """The kernel does not."""
        is_inner = self.below != LEAF
        later = np.arange(self.below.shape[1]) < np.minimum(self.below, self.above)
        within = (np.maximum(self.below, self.above) < self.below.shape[1]) & (self.descriptor < descriptors)
        if not (later & within & (self.descriptor >= 0))[is_inner].all():
            raise InputError("the model file is damaged: a tree of its behaviours is broken")
        if not np.isin(self.behaviour, np.arange(behaviours)).all():
            raise InputError("the model file is damaged: a tree is of a behaviour that it does not have")


@kernel
def scores(trees: Trees, values: np.ndarray, behaviours: int) -> np.ndarray:
    """(step, behaviour), from (step, descriptor) values. Steps go in batches, which stay in the cache for all trees."""
    totals = np.zeros((len(values), behaviours))
    for first in range(0, len(values), BATCH):
        for tree in range(len(trees.behaviour)):
            below, above = trees.below[tree], trees.above[tree]
            descriptor, threshold = trees.descriptor[tree], trees.threshold[tree]
            for step in range(first, min(first + BATCH, len(values))):
                node = 0
                while below[node] != LEAF:
                    node = below[node] if values[step, descriptor[node]] <= threshold[node] else above[node]
                totals[step, trees.behaviour[tree]] += trees.value[tree, node]
    return totals
