"""Joint values of several sites that a model proposes to the kernel. Only the model's own density weighs them.

A site joins by its annotation, `infer={"candidates": (offer, key)}`, which stays with it however the model is wrapped.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from pgm_motion.inference.tracer.terms import Term


class Candidates(NamedTuple):
    """For each index of the sites' plates. Arrays begin (index, candidate), and sites go by their keys."""

    log_weight: np.ndarray
    values: Mapping[str, np.ndarray]  # of a discrete site, the value's number
    deviations: Mapping[str, np.ndarray]  # of a normal around the value, for each site on the real line


Offer = Callable[[], Candidates]


class Proposal:
    """Independent of the chain's state. The sites are those in `places`: columns of one vector of the whole state."""

    def __init__(self, offer: Offer, places: Mapping[str, np.ndarray]) -> None:
        offered = offer()
        count, width = offered.log_weight.shape
        self.log_weight = log_softmax(offered.log_weight, axis=1)
        self.places = np.hstack([own.reshape(count, -1) for own in places.values()])
        deviations = {key: offered.deviations.get(key, 0 * offered.values[key]) for key in places}
        self.values, self.deviations = (
            np.concatenate([arrays[key].reshape(count, width, -1) for key in places], 2, dtype=float)
            for arrays in (offered.values, deviations)
        )
        self.is_spread = self.deviations.any((0, 1))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """(index, column)."""
        chosen = np.arange(len(self.places)), (self.log_weight + rng.gumbel(size=self.log_weight.shape)).argmax(1)
        return rng.normal(self.values[chosen], self.deviations[chosen])

    def log_density(self, values: np.ndarray) -> np.ndarray:
        gaps = values[:, None] - self.values
        is_same = (gaps[..., ~self.is_spread] == 0).all(2)
        deviations = self.deviations[..., self.is_spread]
        nearness = -((gaps[..., self.is_spread] / deviations) ** 2 / 2 + np.log(deviations)).sum(2)
        with np.errstate(divide="ignore"):
            return logsumexp(np.where(is_same, self.log_weight + nearness, -np.inf), axis=1)


def offers_in(terms: Mapping[str, Term], latent: Mapping[str, np.ndarray]) -> dict[Offer, dict[str, np.ndarray]]:
    """Each offer, with the places of those of its sites that are `latent`."""
    offers: dict[Offer, dict[str, np.ndarray]] = defaultdict(dict)
    for name, places in latent.items():
        if annotation := (terms[name].site["infer"] or {}).get("candidates"):
            offer, key = annotation
            offers[offer][key] = places
    return dict(offers)
