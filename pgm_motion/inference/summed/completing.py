"""Completing a run's draws: the sites that they lack, and each one's likelihoods, log density and predictions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from pyro.distributions import Unit
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.replay import Replay
from pgm_motion.errors import InputError
from pgm_motion.inference.chains.discrete_sites import DiscreteSites
from pgm_motion.inference.engines.blocks import Block
from pgm_motion.inference.summed.likelihood import left_out_of
from pgm_motion.inference.tracer.probe import Encounters, probe, uncollected
from pgm_motion.inference.tracer.terms import Term, drawn_again
from pgm_motion.inference.tracer.tracing import Tracing
from pgm_motion.plumbing.progress import steps

LEAST_COMPILED = 16  # draws: for fewer, plain runs are quicker than recording one
Values = dict[str, Tensor]
Arrays = dict[str, np.ndarray]


class Completer:
    """`samples` has `count` draws of some sites. If it is to `integrate`, local sites are summed out of likelihoods."""

    def __init__(self, call: Callable[[], Any], samples: Values, count: int, *, integrate: bool) -> None:
        self.tracing = tracing = Tracing(call)
        if unknown := [name for name in tracing.free if name not in samples]:
            raise InputError(f"the run has no draws of {unknown[0]!r}")
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.discrete = DiscreteSites(tracing)
        self.free = {name: tracing.record.values[name].detach().clone() for name in tracing.free}
        self.free_draws = _end_to_end([samples[name] for name in self.free], count)
        self.states = np.zeros((count, self.discrete.size), np.int64)
        for name, index in self.discrete.indices_of(samples).items():
            self.states[:, self.discrete.elements[name].ravel()] = index.reshape(count, -1).cpu().numpy()
        self.stacks = self.discrete.stacks(self.states[0])
        lacking = tracing.variables.keys() - samples.keys()
        self.lacking = Block(tracing.graph, lacking) if lacking else None
        self.left_out = left_out_of(tracing) if integrate else []
        self.refusal = "" if count >= LEAST_COMPILED else "there are few draws"
        self.shapes: list[Values] = []  # a value of each site of each group
        self._unpredicted: set[str] = set()

    def groups(self) -> dict[str, Arrays]:
        """ArviZ's, with the draws first."""
        integrated = self._sum_out() if self.lacking or self.left_out else {}
        inputs = [*self.free.values(), *self.stacks]
        replay = Replay(self._outputs, inputs, refusal=self.refusal, vary=lambda _, rng: self._inputs(rng))
        rows = []
        for number in steps(range(len(self.states)), "Converting", len(self.states)):
            run = replay(self._inputs(number))
            rows.append([run.output(group) for group in range(len(self.shapes))])
        replay.confirm(self._inputs(-1))
        columns = zip(self.shapes, zip(*rows, strict=True), strict=True)
        latent, likelihood, predictive, statistics = (_named(np.array(draws), like) for like, draws in columns)
        likelihood |= {
            name: values.reshape(likelihood[name].shape) for name, values in integrated.items() if name in likelihood
        }
        return {
            "posterior": latent,
            "log_likelihood": likelihood,
            "posterior_predictive": predictive,
            "sample_stats": statistics,
        }

    def _inputs(self, draw: int | np.random.Generator) -> np.ndarray:
        number = draw if isinstance(draw, int) else draw.integers(len(self.states))
        return np.concatenate([self.free_draws[number], self.discrete.end_to_end(self.states[number])])

    def _sum_out(self) -> Arrays:
        """Draw the lacking sites into the states. Returns the integrated likelihoods."""
        rows = []
        for state, tables in zip(self.states, self._tables(), strict=True):
            if self.lacking:
                self.lacking.load(tables, state)
                self.lacking.draw(state, self.rng)
            rows.append(np.concatenate([np.empty(0), *(left_out(tables, state) for left_out in self.left_out)]))
        terms = self.tracing.record.terms
        return _named(np.array(rows), {name: terms[name].log_prob for each in self.left_out for name in each.entries})

    def _tables(self) -> Iterator[np.ndarray]:
        @uncollected()
        def tables() -> list[Tensor]:
            graph = self.tracing.graph_at(self.free) if self.free else self.tracing.graph
            return [flattened([factor.table for factor in graph.factors])]

        replay = Replay(
            tables, list(self.free.values()), refusal=self.refusal, vary=lambda _, rng: rng.choice(self.free_draws)
        )
        constant = None if self.free else tables()[0].detach().cpu().numpy()
        for values in steps(self.free_draws, "Summing out", len(self.free_draws)):
            yield replay(values).output(0) if constant is None else constant
        replay.confirm(self.free_draws[-1])

    @uncollected()
    def _outputs(self) -> list[Tensor]:
        values = self.discrete.named(self.stacks) | self.free
        record = probe(self.tracing.call, lambda name, _: values[name], values)
        data = {name: term for name, term in record.terms.items() if is_data(term)}
        likelihoods = {name: _likelihood(term) for name, term in data.items()}
        latent = {name: values[name] for name in record.terms if name in values} | record.deterministic
        self.shapes = [latent, likelihoods, self._predictions(record, data), {"lp": record.log_joint()}]
        return [flattened(list(group.values())) for group in self.shapes]

    def _predictions(self, record: Encounters, data: Mapping[str, Term]) -> Values:
        """Of each site whose distribution can be drawn from, given all that the model saw before it."""
        drawn: Values = {}
        for name, term in data.items():
            if name not in drawn and name not in self._unpredicted:
                self._unpredicted.add(name)
                with suppress(NotImplementedError, RuntimeError, ValueError):
                    stack = drawn_again([record.terms[other] for other in term.stack.names])
                    drawn.update(zip(term.stack.names, stack.unbind(), strict=True))
                    self._unpredicted.remove(name)
        return {name: drawn[name] for name in data if name in drawn}


def is_data(term: Term) -> bool:
    return term.observed is not None and not isinstance(term.site["fn"], Unit)


def _likelihood(term: Term) -> Tensor:
    """Whatever its scale."""
    site = term.site
    return (
        term.scored(site["fn"], site["value"], site["mask"])[0] if isinstance(site["scale"], Tensor) else term.log_prob
    )


def _end_to_end(draws: list[Tensor], count: int) -> np.ndarray:
    return np.hstack([np.empty((count, 0)), *(each.detach().reshape(count, -1).cpu().numpy() for each in draws)])


def _named(draws: np.ndarray, like: Values) -> Arrays:
    """From (draw, all of these sites' entries), in their own shapes and types."""
    pieces = np.split(draws, np.cumsum([value.numel() for value in like.values()], dtype=int), 1)
    return {
        name: torch.from_numpy(piece).to(value.dtype).reshape(len(draws), *value.shape).numpy()
        for (name, value), piece in zip(like.items(), pieces, strict=False)
    }
