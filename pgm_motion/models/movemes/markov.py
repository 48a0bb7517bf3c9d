"""The hidden Markov chains behind movemes and actions, each of which is also a Pyro program."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import xarray as xr
from scipy.ndimage import convolve1d
from scipy.special import softmax

from pgm_motion.ops.gaussian import LOG_TWO_PI
from pgm_motion.ops.hmm import forward_backward, sample_paths, scaled, viterbi

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Chain:
    """A chain whose observations count `temper` times each, since neighbouring steps say much the same.

    Each state belongs to one class, its `owner`: a moveme, an action or an activity.
    """

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = {
        "initial": ("state",),
        "transition": ("state", "next_state"),
        "owner": ("state",),
    }
    initial: np.ndarray
    transition: np.ndarray
    owner: np.ndarray
    temper: float

    @property
    def classes(self) -> int:
        return int(self.owner.max()) + 1

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        """Of each step in each state."""
        raise NotImplementedError

    def emission(self, state: "Tensor") -> Any:
        """The same as a Pyro distribution."""
        raise NotImplementedError

    def decode(
        self, observed: np.ndarray, known: np.ndarray, follows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each step's class on the best path, and (step, class) probabilities. Unknown steps give no evidence."""
        follows = np.ones(len(known), bool) if follows is None else follows
        evidence = self.temper * self.log_likelihood(observed) * known[:, None]
        with np.errstate(divide="ignore"):
            path = viterbi(evidence, np.log(self.initial), np.log(self.transition), follows)
        return self.owner[path], self._smoothed(evidence, follows)

    def shares(self, observed: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The probabilities alone."""
        return self._smoothed(self.temper * self.log_likelihood(observed) * known[:, None], np.ones(len(known), bool))

    def _smoothed(self, evidence: np.ndarray, follows: np.ndarray) -> np.ndarray:
        posterior = forward_backward(scaled(evidence), self.initial, self.transition, follows).posterior
        return posterior @ np.eye(self.classes)[self.owner]

    def sample(
        self, observed: np.ndarray, known: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """(draw, step) classes from the program's posterior, and each step's log likelihood given those before it."""
        evidence = self.temper * self.log_likelihood(observed) * known[:, None]
        paths, totals = sample_paths(scaled(evidence), self.initial, self.transition, rng.random((count, len(known))))
        return self.owner[paths], np.log(totals) + evidence.max(1)

    def program(self, observed: "Tensor | int") -> "Tensor":
        """The Pyro program, with the sites `state_t` and `observed_t`. Given a number of steps, it simulates them."""
        import pyro  # importing it takes seconds
        import torch

        chances = torch.as_tensor(self.initial)
        drawn = []
        for step in pyro.markov(range(observed if isinstance(observed, int) else len(observed))):
            state = pyro.sample(
                f"state_{step}", pyro.distributions.Categorical(chances), infer={"enumerate": "parallel"}
            )
            if isinstance(observed, int):
                drawn.append(pyro.sample(f"observed_{step}", self.emission(state)))
            else:
                pyro.factor(f"observed_{step}", self.temper * self.emission(state).log_prob(observed[step]))
            chances = torch.as_tensor(self.transition)[state]
        return torch.stack(drawn) if isinstance(observed, int) else observed

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {field.name: (self.DIMS.get(field.name, ()), getattr(self, field.name)) for field in fields(self)}
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        values = {field.name: dataset[field.name].values for field in fields(cls)}
        return cls(**{name: value if value.ndim else value.item() for name, value in values.items()})  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Profiles(Chain):
    """Movemes as profile HMMs (Fanti 5.5): a few Gaussian states in a row, each of which may repeat or be skipped."""

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = Chain.DIMS | {
        "mean": ("state", "feature"),
        "variance": ("state", "feature"),
    }
    mean: np.ndarray
    variance: np.ndarray

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        constant = (self.mean**2 / self.variance + np.log(self.variance) + LOG_TWO_PI).sum(1)
        return observed @ (self.mean / self.variance).T - 0.5 * (observed**2 @ (1 / self.variance).T + constant)

    def emission(self, state: "Tensor") -> Any:
        import torch
        from pyro.distributions import Normal

        return Normal(torch.as_tensor(self.mean)[state], torch.as_tensor(self.variance).sqrt()[state]).to_event(1)


@dataclass(frozen=True, eq=False)
class Phases(Profiles):
    """Movemes as phases (Fanti 5.3): independent in the program, and smoothed by a triangle `reach` steps each way."""

    reach: int

    def shares(self, observed: np.ndarray, known: np.ndarray) -> np.ndarray:
        independent = softmax(np.log(self.initial) + self.log_likelihood(observed) * known[:, None], axis=1)
        triangle = 1 + self.reach - np.abs(np.arange(-self.reach, self.reach + 1))
        return convolve1d(independent, triangle / triangle.sum(), axis=0, mode="nearest")

    def decode(
        self, observed: np.ndarray, known: np.ndarray, follows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = self.shares(observed, known)
        return shares.argmax(1), shares


@dataclass(frozen=True, eq=False)
class Grouping(Chain):
    """Actions as stochastic sequences of movemes, or activities of actions (Fanti 5.2): each has its own `usage`."""

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = Chain.DIMS | {"usage": ("state", "symbol")}
    usage: np.ndarray

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        return np.log(self.usage.T)[observed]

    def emission(self, state: "Tensor") -> Any:
        import torch
        from pyro.distributions import Categorical

        return Categorical(torch.as_tensor(self.usage)[state])
