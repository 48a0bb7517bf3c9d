"""Gibbs steps on a model's own terms, where no tables can hold them: a factor too wide, plates that mix, or counts.

Elements that share no term get one colour, and are all resampled in the same runs of the model. Sites for which the
model offers candidates move together among those, by Metropolis steps, and take turns at Gibbs steps.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csc_array
from scipy.special import softmax
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.replay import NUDGE
from pgm_motion.errors import ImpossibleEvidence, InputError
from pgm_motion.inference.chains.base import ReplayedChain, Request, Values
from pgm_motion.inference.chains.candidates import Offer, Proposal, offers_in
from pgm_motion.inference.chains.colouring import coloured
from pgm_motion.inference.chains.counts import Counts
from pgm_motion.inference.tracer.dependence import elementwise
from pgm_motion.inference.tracer.terms import Term
from pgm_motion.inference.tracer.tracing import Tracing

REACH = 30.0  # of a count's steps
SEARCH_ROUNDS = 200  # for a possible start
COUNT_STEPS = 3  # in a tour
PAIR_STEPS = 20
LEAPS = 3  # among the candidates, in a tour
OFFERED_TURNS = 2  # colours of offered sites that a tour resamples


class DirectChain(ReplayedChain):
    """The elements of the listed sites come first, and then those of the counts."""

    def __init__(self, tracing: Tracing, request: Request) -> None:
        self.counts = Counts(tracing, request.start)
        _check_ranges(tracing, list(self.counts.inputs))
        moved = [name for name in tracing.free if name not in self.counts.inputs]
        super().__init__(tracing, moved, request, self.counts.inputs)
        self.sizes = self.discrete.sizes
        self.state = self.rng.integers(self.sizes)
        for name, index in self.discrete.indices_of(request.start).items():
            self.state[self.discrete.elements[name].ravel()] = index.cpu().numpy().ravel()
        self.stacks = self.discrete.stacks(self.state)
        self.prepare([*self.stacks, *self.counts.inputs.values()], vary=self._varied)
        sources = self._terms_of_elements()
        self.sources = sources
        self.colours = coloured(sources[:, len(self.position) :])
        by_term = sources[:, len(self.position) :].tocsr()
        self.shared = [own for own in np.split(by_term.indices, by_term.indptr[1:-1]) if len(own) > 1]
        self.tours = 0
        self.has_walls = False  # whether a step has met a probability of zero
        self.leaps = self._offered(self.tracing.record.terms)
        self._start_at_candidates()
        self._find_start()
        self.begin()

    def advance(self) -> None:
        if self.nuts:
            self.move(has_changed=True)
        if self.leaps and self.tours == self.request.warmup // 2 > 0:
            self._offer_again()
        for leap in self.leaps * LEAPS:
            self._leap(leap)
        self._tour(REACH)
        self.tours += 1
        if self.leaps:
            offered = np.flatnonzero(self.is_offered[: len(self.state)])
            self.totals[offered, self.state[offered]] += 1
            self._constrained = self.run().output(1)
        self.note(float(self._terms().sum()))

    def forget(self) -> None:
        super().forget()
        self.totals = np.zeros((len(self.sizes), self.sizes.max(initial=0)))

    def marginals(self) -> dict[str, np.ndarray]:
        return self.discrete.shares(self.totals)

    def own_values(self) -> np.ndarray:
        return self.counts.values

    def others(self) -> np.ndarray:
        return np.concatenate([self.discrete.end_to_end(self.state), self.counts.values])

    def density(self, values: Values) -> list[Tensor]:
        record = self.tracing.run_at(self.discrete.named(self.stacks) | self.counts.inputs | values)
        terms = flattened([term.log_prob * term.scale for term in record.terms.values()])
        return [terms.sum(), terms]

    def _terms(self) -> np.ndarray:
        return np.nan_to_num(self.run().output(2), nan=-np.inf, neginf=-np.inf, posinf=-np.inf)

    def _varied(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        position = self.position + rng.normal(0, NUDGE, len(self.position))
        counts = self.counts.proposed(np.arange(len(self.counts.values)), 1, rng)
        return np.concatenate([position, self.discrete.end_to_end(rng.integers(self.sizes)), counts])

    def _terms_of_elements(self) -> csc_array:
        """(term, continuous coordinate or element). If the tape cannot tell, each term may depend on all."""
        terms = len(self._terms())
        first = len(self.position)
        elements = first + len(self.sizes) + len(self.counts.values)
        followed = [*self._offered_places(self.tracing.record.terms).values()]
        moved = np.where(
            np.isin(range(first), [place for own in followed for site in own.values() for place in site.ravel()]),
            range(first),
            -1,
        )
        owners = np.concatenate([moved, first + self.discrete.owners, range(first + len(self.sizes), elements)])
        found = elementwise(next(iter(self.replay.programs), None), 2, owners.astype(int))
        return csc_array(np.ones((terms, elements), np.int8) if found is None else found)

    def _offered_places(self, terms: Mapping[str, Term]) -> dict[Offer, dict[str, np.ndarray]]:
        """In the continuous coordinates and the state, end to end."""
        edges = np.cumsum([0, *self.continuous.sizes])
        places = {name: np.arange(*edges[n : n + 2]) for n, name in enumerate(self.continuous.sites)}
        return offers_in(terms, places | {name: edges[-1] + own for name, own in self.discrete.elements.items()})

    def _offered(self, terms: Mapping[str, Term]) -> list["_Leap"]:
        leaps = []
        for offer, places in self._offered_places(terms).items():
            proposal = Proposal(offer, places)
            index = np.arange(len(proposal.places)).repeat(proposal.places.shape[1])
            members = csc_array(
                (np.ones(len(index)), (proposal.places.ravel(), index)), (self.sources.shape[1], len(proposal.places))
            )
            leaps += [_Leap(proposal, *colour) for colour in coloured(csc_array(self.sources @ members > 0))]
        return leaps

    def _offer_again(self) -> None:
        """What the model offers may depend on its parameters, which have now settled."""
        values = self.discrete.named(self.discrete.stacks(self.state))
        self.leaps = self._offered(self.tracing.run_at(values | self._unlisted.named(self._unlisted_values())).terms)

    def _start_at_candidates(self) -> None:
        whole = np.concatenate([self.position, self.state])
        for proposal, *_ in self.leaps:
            whole[proposal.places] = proposal.draw(self.rng)
        self._set(whole)
        offered = {place for proposal, *_ in self.leaps for place in proposal.places.ravel().tolist()}
        self.is_offered = np.isin(
            len(self.position) + np.arange(len(self.sizes) + len(self.counts.values)), list(offered)
        )
        edges = np.cumsum([0, *self.continuous.sizes])
        starts = {
            name: torch.as_tensor(whole[first:last]).view(like.shape).to(like)
            for (name, like), first, last in zip(self.continuous.like.items(), edges, edges[1:], strict=False)
            if first in offered
        }
        self.request = self.request._replace(start=starts | self.request.start)

    def _set(self, whole: np.ndarray) -> None:
        position, self.state[:] = np.split(whole, [len(self.position)])
        if self.nuts:
            self.nuts.position = position

    def _leap(self, leap: "_Leap") -> None:
        """Metropolis's, for some indices of a plate that share no term."""
        proposal, indices, terms = leap
        whole = np.concatenate([self.position, self.state])
        before = whole[proposal.places]
        after = proposal.draw(self.rng)
        old = terms @ self._terms() - proposal.log_density(before)[indices]
        whole[proposal.places[indices]] = after[indices]
        self._set(whole)
        new = terms @ self._terms() - proposal.log_density(after)[indices]
        refused = indices[~(new + self.rng.exponential(size=len(indices)) >= old)]
        whole[proposal.places[refused]] = before[refused]
        self._set(whole)

    def _colours_in_turn(self) -> list[tuple[np.ndarray, csc_array]]:
        offered = [number for number, (elements, _) in enumerate(self.colours) if self.is_offered[elements].all()]
        waiting = set(self.rng.permutation(offered)[OFFERED_TURNS:].tolist())
        return [colour for number, colour in enumerate(self.colours) if number not in waiting]

    def _find_start(self) -> None:
        """Where nothing near is possible, a step is always taken; and a count's steps grow."""
        for round_ in range(SEARCH_ROUNDS):
            if np.isfinite(self._terms()).all():
                return
            self._tour(REACH * 1.05**round_)
        raise ImpossibleEvidence("no possible start was found; give one as MCMC's initial_params")

    def _tour(self, reach: float) -> None:
        for _ in range(PAIR_STEPS if self.has_walls and self.shared and not self.leaps else 0):
            self._step_together(self.rng.choice(self.shared[self.rng.integers(len(self.shared))], 2, replace=False))
        for elements, terms in self._colours_in_turn():
            is_listed = elements < len(self.sizes)
            if is_listed.any():
                self._resample(elements[is_listed], terms, is_listed)
            for _ in range(0 if is_listed.all() else COUNT_STEPS):
                self._step(elements[~is_listed] - len(self.sizes), terms, ~is_listed, reach)

    def _resample(self, elements: np.ndarray, terms: csc_array, wanted: np.ndarray) -> None:
        sizes = self.sizes[elements]
        scores = np.empty((len(elements), sizes.max()))
        for value in range(sizes.max()):
            self.state[elements] = np.minimum(value, sizes - 1)
            scores[:, value] = (terms @ self._terms())[wanted]
        self.has_walls |= bool(np.isneginf(scores).any())
        is_value = np.arange(sizes.max()) < sizes[:, None]
        scores[np.isneginf(scores).all(1)] = 0
        scores[~is_value] = -np.inf
        self.totals[elements, : sizes.max()] += softmax(scores, 1)
        self.state[elements] = (scores + self.rng.gumbel(size=scores.shape)).argmax(1)

    def _step_together(self, elements: np.ndarray) -> None:
        """Metropolis's, for two that share a term: a constraint, such as on their sum, may let neither move alone."""
        before = self.state.copy(), self.counts.values.copy()
        old = self._terms().sum()
        listed = elements[elements < len(self.sizes)]
        counts = elements[elements >= len(self.sizes)] - len(self.sizes)
        self.state[listed] = self.rng.integers(self.sizes[listed])
        self.counts.values[counts] = self.counts.proposed(counts, 1, self.rng)
        if self._terms().sum() + self.rng.exponential() < old:
            self.state[:], self.counts.values[:] = before

    def _step(self, chosen: np.ndarray, terms: csc_array, wanted: np.ndarray, reach: float) -> None:
        """Metropolis's."""
        before = self.counts.values[chosen]
        old = (terms @ self._terms())[wanted]
        self.counts.values[chosen] = self.counts.proposed(chosen, reach, self.rng)
        new = (terms @ self._terms())[wanted]
        self.has_walls |= bool(np.isneginf(new).any())
        is_refused = new + self.rng.exponential(size=len(chosen)) < old
        self.counts.values[chosen[is_refused]] = before[is_refused]


class _Leap(NamedTuple):
    proposal: Proposal
    indices: np.ndarray
    terms: csc_array  # (index, term)


def _check_ranges(tracing: Tracing, counts: list[str]) -> None:
    """A listed site keeps the values that it had at first."""
    if not counts:
        return
    terms, provenance = tracing.tracked(counts)
    for name in tracing.variables:
        if sources := provenance.of(getattr(terms[name].site["fn"], "total_count", None)):
            raise InputError(
                f"the range of {name!r} depends on the count {min(sources)!r}; "
                "sample the two parts as counts, and add them"
            )
