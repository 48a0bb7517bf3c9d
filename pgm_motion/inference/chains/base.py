"""What the chains behind `SamplePropagation` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.replay import Replay, ReplayResult
from pgm_motion.inference.chains.continuous import ContinuousSites, potential_of
from pgm_motion.inference.chains.discrete_sites import DiscreteSites
from pgm_motion.inference.chains.nuts import Nuts
from pgm_motion.inference.chains.stacked_draw import StackedDraw, Stacking, places_in
from pgm_motion.inference.tracer.tracing import Tracing

Values = dict[str, Tensor]


class Request(NamedTuple):
    """The kernel's settings, for one chain."""

    warmup: int
    summed: Collection[str]
    block_states: int
    start: Values
    nuts: Mapping[str, Any]
    compiled: bool


class ReplayedChain(ABC):
    """NUTS moves the sites that are `moved`, on a density that is replayed; a subclass moves the discrete `state`.

    It may have unlisted sites of its `own` too, such as counts.
    """

    state: np.ndarray

    def __init__(self, tracing: Tracing, moved: Sequence[str], request: Request, own: Mapping[str, Tensor]) -> None:
        self.tracing = tracing
        self.request = request
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self.discrete = DiscreteSites(tracing)
        self.continuous = ContinuousSites(tracing, moved)
        self.nuts: Nuts | None = None
        self.log_joint = np.nan
        self._constrained = np.empty(0)
        self._unlisted = Stacking({**self.continuous.like, **own})
        places = places_in([*(group.names for group in self.discrete.groups), *self._unlisted.groups])
        self._places = {name: place for name, place in places.items() if name not in request.summed}
        self._best: tuple[float, np.ndarray, np.ndarray] | None = None

    @abstractmethod
    def advance(self) -> None:
        """Make one tour."""

    @abstractmethod
    def density(self, values: Values) -> list[Tensor]:
        """The log density that NUTS explores, at these values of its sites; and then whatever else the chain needs."""

    @abstractmethod
    def others(self) -> np.ndarray:
        """The values of the further inputs of `density`."""

    @abstractmethod
    def marginals(self) -> dict[str, np.ndarray]: ...

    def own_values(self) -> np.ndarray:
        """End to end."""
        return np.empty(0)

    def prepare(self, inputs: Sequence[Tensor], **options: Any) -> None:
        """`inputs` are the further ones of `density`."""
        refusal = "" if self.request.compiled else "compiled=False"
        self.replay = Replay(self._outputs, [self.continuous.vector, *inputs], refusal=refusal, **options)
        self.forget()

    def begin(self) -> None:
        """Start NUTS, once the state is possible."""
        if self.continuous.sites:
            request = self.request
            self._others = self.others()
            starts = self.continuous.starts(request.start, request.nuts.get("init_strategy"))
            self.nuts = self.continuous.sampler(self._potential, starts, request.warmup, request.nuts, self.rng)
            self._constrained = self.run().output(1)
        self.forget()

    def run(self) -> ReplayResult:
        """Its outputs are the potential, the constrained values, and the rest of `density`'s."""
        return self.replay(np.concatenate([self.position, self.others()]))

    @property
    def position(self) -> np.ndarray:
        return self.nuts.position if self.nuts else np.zeros(len(self.continuous.vector))

    def move(self, *, has_changed: bool) -> ReplayResult:
        """A step of NUTS, and the run at its end."""
        assert self.nuts
        if has_changed:
            self._others = self.others()
            self.nuts.refresh()
        self.nuts.advance()
        run = self.run()
        self._constrained = run.output(1)
        return run

    def note(self, log_joint: float) -> None:
        self.log_joint = log_joint
        if self._best is None or log_joint > self._best[0]:
            self._best = log_joint, self.state.copy(), self._unlisted_values()

    def _unlisted_values(self) -> np.ndarray:
        return np.concatenate([self._constrained, self.own_values()])

    @property
    def values(self) -> StackedDraw:
        stacks = [*self.discrete.stacks(self.state), *self._unlisted.stacks(self._unlisted_values())]
        return StackedDraw(self._places, [stack if stack.is_floating_point() else stack.float() for stack in stacks])

    def forget(self) -> None:
        self._best = None

    def estimates(self) -> dict[str, Values]:
        _, state, unlisted = self._best or (self.log_joint, self.state, self._unlisted_values())
        marginals = self.marginals()
        return {
            "marginals": {
                name: self.tracing.trim(name, torch.from_numpy(marginals[name]), 1)
                for name in self.tracing.variables
                if name in marginals
            },
            "best": self.discrete.named(self.discrete.stacks(state)) | self._unlisted.named(unlisted),
        }

    def report(self) -> dict[str, Any]:
        """Check the replay once more, now that the run has ended."""
        if self.replay.programs:
            self.replay.confirm(np.concatenate([self.position, self.others()]))
        path = self.replay.path
        of_nuts = self.nuts.diagnostics() if self.nuts else {}
        return of_nuts | {"path": {"compiled": path.compiled, "plain": path.plain, "reason": self.replay.reason}}

    def _outputs(self) -> list[Tensor]:
        values, stretch = self.continuous.constrained()
        log_density, *rest = self.density(values)
        return [-stretch - log_density, flattened(list(values.values())), *rest]

    def _potential(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        return potential_of(self.replay, position, self._others)
