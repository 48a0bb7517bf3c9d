"""The kinds of small motion that each action is made of.

A constellation explains a few dozen points, so it also fits an action that only shares a limb's motion with its own.
The repertoire counts every point.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import vq

from pgm_motion.vision.projections import Projections

WORDS = 200
SAMPLE = 15_000  # points from which the words are learned


class Repertoire(NamedTuple):
    words: np.ndarray  # (word, measurement), typical flows around a point
    usage: np.ndarray  # (action, word), summed over an action's clips, each of which adds up to one

    @classmethod
    def blank(cls, clips: Sequence[Projections], actions: int, rng: np.random.Generator) -> Self:
        from sklearn.cluster import MiniBatchKMeans  # slow to import

        flows = rng.permutation(np.vstack([np.concatenate(clip.flow) for clip in clips]))[:SAMPLE].astype(np.float32)
        words = MiniBatchKMeans(min(WORDS, len(flows)), n_init=1, random_state=rng.integers(2**31)).fit(flows)
        return cls(words.cluster_centers_, np.zeros((actions, words.n_clusters)))

    def shares(self, clip: Projections, span: np.ndarray | int = 0) -> np.ndarray:
        """(span, word), for the spans that have points. Each point counts as it is and mirrored."""
        word = vq(np.concatenate(clip.flow).astype(np.float32), self.words)[0].reshape(2, -1)
        spans, row = np.unique(np.broadcast_to(span, word.shape[1:]), return_inverse=True)
        counts = np.zeros((len(spans), len(self.words)))
        np.add.at(counts, (row, word), 1)
        return counts / counts.sum(1, keepdims=True)

    def with_clip(self, clip: Projections, action: int, weight: float = 1.0) -> Self:
        """A negative weight takes the clip out again."""
        usage = self.usage.copy()
        usage[action] = (usage[action] + weight * self.shares(clip)[0]).clip(0)
        return self._replace(usage=usage)

    def resemblance(self, clip: Projections, span: np.ndarray) -> np.ndarray:
        """(span, action). Flicker shows every word, so what is more like all words than like an action loses."""
        roots = np.sqrt(self.shares(clip, span))
        to_actions = _closeness(roots, self.usage)
        to_anything = _closeness(roots, np.ones((1, len(self.words))))
        return (to_actions - (to_anything - to_actions).clip(0)).clip(0)


def _closeness(roots: np.ndarray, usage: np.ndarray) -> np.ndarray:
    """Minus the log of the squared Hellinger distance, from the roots of some shares to each row of usage."""
    return -np.log(1.001 - roots @ np.sqrt(usage / usage.sum(1, keepdims=True)).T)
