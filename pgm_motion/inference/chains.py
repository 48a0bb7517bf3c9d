"""The two kinds of chain behind `SamplePropagation`: on any model's traced tables, and on the body model's arrays."""

from collections.abc import Collection
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from pyro import poutine
from pyro.infer import NUTS
from scipy.special import expit, logit, logsumexp
from torch import Tensor

from pgm_motion.distributions.choice import index_in
from pgm_motion.errors import InputError, suggest
from pgm_motion.inference.probe import Model
from pgm_motion.inference.recipe import Problem
from pgm_motion.inference.sampling import Sampler
from pgm_motion.inference.summary import draw
from pgm_motion.inference.tracing import Tracing
from pgm_motion.models.gaussian_program import GaussianProgram
from pgm_motion.models.program import Observed
from pgm_motion.ops.factors import check_possible
from pgm_motion.ops.families import MISSING
from pgm_motion.ops.propagation import Walk, possible_start

Values = dict[str, Tensor]


class Chain(Protocol):
    """`values` are the sites' current values, and `log_joint` is their log density."""

    values: Values
    log_joint: float

    def advance(self) -> None: ...

    def forget(self) -> None:
        """End the warm-up."""

    def estimates(self) -> dict[str, Values]:
        """Rao-Blackwellised `marginals`, and the `best` values met."""


class TableChain:
    """Paskin's walk over the discrete sites. Any continuous sites take a step of NUTS after each tour."""

    def __init__(
        self,
        model: Model,
        args: Any,
        kwargs: Any,
        warmup: int,
        summed: Collection[str],
        block_states: int,
        start: Values,
    ) -> None:
        self.call, self.memo = partial(model, *args, **kwargs), dict[Any, bool]()
        self.tracing = tracing = Tracing(self.call, memo=self.memo)
        _check(tracing, summed)
        if tracing.free and start:
            self._retrace({name: start[name] for name in tracing.free if name in start})
        graph = self.tracing.graph
        indices = possible_start(graph)
        for name in start.keys() & indices.keys():
            indices[name] = index_in(tracing.supports[name], start[name]).reshape(indices[name].shape)
        check_possible(graph.score(indices), "the discrete sites at the start")
        self.walk = Walk(graph, indices, summed, block_states)
        self.discrete = {name: tracing.value(name, index) for name, index in indices.items()}
        self.continuous = {name: self.tracing.record.values[name] for name in tracing.free}
        self.nuts = NUTS(poutine.condition(self.call, data=self.discrete)) if tracing.free else None
        if self.nuts:
            self.nuts.setup(warmup)
            self.unconstrained = {name: self.nuts.transforms[name](value) for name, value in self.continuous.items()}
        self.forget()
        self._record(indices)

    def advance(self) -> None:
        self.walk.advance()
        indices = self.walk.completed()
        self.discrete.update((name, self.tracing.value(name, index)) for name, index in indices.items())
        if self.nuts:
            self.nuts.clear_cache()  # its potential has changed with the discrete sites
            with torch.enable_grad():
                self.unconstrained = self.nuts.sample(self.unconstrained)
            self.continuous = {name: self.nuts.transforms[name].inv(z) for name, z in self.unconstrained.items()}
            self._retrace(self.continuous)
            self.walk.load(self.tracing.graph)
        self._record(indices)

    def forget(self) -> None:
        self.walk.forget()
        self.best: tuple[float, Values] = (-np.inf, {})

    def estimates(self) -> dict[str, Values]:
        marginals = {name: self.tracing.trim(name, table, 1) for name, table in self.walk.marginals().items()}
        return {"marginals": marginals, "best": self.best[1]}

    def _retrace(self, given: Values) -> None:
        self.tracing = Tracing(self.call, given, self.memo)

    def _record(self, indices: Values) -> None:
        self.values = {name: self.discrete[name] for name in self.walk.state} | self.continuous
        self.log_joint = self.walk.graph.score(indices).item()
        if self.log_joint > self.best[0]:
            self.best = self.log_joint, self.discrete | self.continuous


def _check(tracing: Tracing, summed: Collection[str]) -> None:
    if unknown := [name for name in summed if name not in tracing.variables]:
        raise InputError(
            f"sum_out: {unknown[0]!r} is not a discrete latent site; {suggest(unknown[0], tracing.variables)}"
        )
    if not tracing.variables:
        raise InputError("the model has no discrete latent site; use NUTS")
    if not tracing.free and tracing.variables.keys() <= set(summed):
        raise InputError("every site is summed out, so there is nothing to sample; use trace_model(...).exact()")
    if moving := [name for name in tracing.free if tracing.support_depends(name)]:
        raise InputError(
            f"the range of {moving[0]!r} depends on a discrete site; sample it on a fixed range and rescale"
        )
    for name, size in tracing.record.plates.items():
        if len(tracing.record.values[name]) < size:
            raise InputError(f"the plate {name!r} is subsampled, and MCMC needs all of its data; use a guide")


class BodyChain:
    """The compiled chain on a `BodyProgram`. The phase and globals are drawn from their exact conditional."""

    def __init__(self, program: GaussianProgram, observed: Observed) -> None:
        assert program.scene.presence is not None
        self.parts, self.slots, self.presence = program.fitted.parts, observed.points.shape[1], program.scene.presence
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        problem = Problem(program.fitted, program.families, program.families, observed.displays)
        self.sampler = Sampler(problem, beam=64, log_absent=-logit(self.presence))
        self.labels, self.without_body = self.sampler.start(self.rng), float(observed.without_body.sum())
        self.forget()
        self._record()

    def advance(self) -> None:
        for frame, marginal in enumerate(self.sampler.advance(self.labels, 1, self.rng)[1]):
            self.totals[frame, :, : marginal.shape[1]] += marginal
        self._record()

    def forget(self) -> None:
        self.totals = np.zeros((*self.labels.shape, self.slots))
        self.best, self.best_score = self.labels.copy(), np.full(len(self.labels), -np.inf)

    def estimates(self) -> dict[str, Values]:
        marginals = self.totals / self.totals.sum(-1, keepdims=True)
        return {"marginals": self._sites(marginals), "best": self._sites(self.best.astype(int) + 1)}

    def _sites(self, array: np.ndarray) -> Values:
        return {f"label_{name}": torch.as_tensor(array[:, part].copy()) for part, name in enumerate(self.parts)}

    def _record(self) -> None:
        frames = np.arange(len(self.labels))
        found, scores = self.sampler.score(frames, self.labels)
        phase = (scores + self.rng.gumbel(size=scores.shape)).argmax(1)
        shared = draw(found, frames * scores.shape[1] + phase, self.rng).shared.astype(float)
        with_body = logsumexp(scores, axis=1)
        absent = np.where((self.labels == MISSING).all(1), self.sampler.log_absent, -np.inf)
        score = np.logaddexp(with_body, absent) + np.log(self.presence)
        better = score > self.best_score
        self.best[better], self.best_score[better] = self.labels[better], score[better]
        arrays = {
            "present": (self.rng.random(len(frames)) < expit(with_body - absent)).astype(float),
            "phase": phase,
            "centroid": shared[:, :-2],
            "scale": 1 + shared[:, -2],
            "speed": 1 + shared[:, -1],
        }
        self.values = self._sites(self.labels.astype(int) + 1) | {k: torch.as_tensor(v) for k, v in arrays.items()}
        self.log_joint = float(score.sum()) + self.without_body
