"""Hidden Markov chains with a dense transition matrix, each of which is also a Pyro program."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pgm_motion.ops.gaussian import LOG_TWO_PI
from pgm_motion.ops.hmm import posterior_blocks, viterbi

if TYPE_CHECKING:
    from torch import Tensor

Seed = int | np.random.Generator


class Decoded(NamedTuple):
    """One posterior, in the forms in which it is used."""

    verdict: np.ndarray  # (step,)
    shares: np.ndarray  # (step, class)
    draws: np.ndarray  # (draw, step)
    log_likelihood: np.ndarray  # of each step, given those before it

    @classmethod
    def empty(cls, steps: int, classes: int, draws: int) -> "Decoded":
        shares = np.zeros((steps, classes), np.float32)
        return cls(np.zeros(steps, np.int16), shares, np.zeros((draws, steps), np.int8), np.zeros(steps))

    def fill(self, rows: slice, shares: np.ndarray, draws: np.ndarray, log_likelihood: np.ndarray) -> None:
        self.verdict[rows] = shares.argmax(1)
        self.shares[rows] = shares
        self.draws[:, rows] = draws
        self.log_likelihood[rows] = log_likelihood

    @classmethod
    def mixed(cls, variants: Iterable["Decoded"], draws: int, *, are_given_data: bool) -> "Decoded":
        """Of equally likely variants. If those were drawn given these data, a step's own pull on them is taken out."""
        shares: Any = 0.0
        drawn = []
        likelihoods = []
        for variant in variants:
            shares += variant.shares
            drawn.append(variant.draws)
            likelihoods.append(variant.log_likelihood)
        sign = -1 if are_given_data else 1
        log_likelihood = sign * logsumexp(sign * np.array(likelihoods), axis=0, b=1 / len(drawn))
        joined = np.concatenate(drawn)
        kept = joined[np.arange(draws) * len(joined) // max(draws, 1)]
        return cls(shares.argmax(1).astype(np.int16), shares / len(drawn), kept, log_likelihood)

    def renumbered(self, number: np.ndarray, classes: int) -> "Decoded":
        """Classes that get one `number` are merged."""
        shares = self.shares @ np.eye(classes, dtype=np.float32)[number]
        return Decoded(number[self.verdict], shares, number[self.draws], self.log_likelihood)

    @property
    def probability(self) -> np.ndarray:
        """Of each verdict."""
        return np.take_along_axis(self.shares, self.verdict[:, None], 1)[:, 0].clip(0, 1)


@dataclass(frozen=True, eq=False)
class Saved:
    """Its fields are arrays with the dimensions `DIMS`, or numbers."""

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = {}

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset(
            {field.name: (self.DIMS.get(field.name, ()), getattr(self, field.name)) for field in fields(self)}
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        values = {field.name: dataset[field.name].values for field in fields(cls)}
        return cls(**{name: value if value.ndim else value.item() for name, value in values.items()})


@dataclass(frozen=True, eq=False)
class Chain(Saved):
    """Each state belongs to one class, its `owner`. An observation counts `temper` times."""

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

    def best_path(self, observed: np.ndarray, seen: np.ndarray, follows: np.ndarray | None = None) -> np.ndarray:
        """Its classes. A step that is not seen gives no evidence."""
        follows = np.ones(len(seen), bool) if follows is None else follows
        return self.owner[viterbi(partial(self._evidence, observed, seen), self.initial, self.transition, follows)]

    def infer(self, observed: np.ndarray, seen: np.ndarray, draws: int = 0, seed: Seed = 0) -> Decoded:
        """The verdict is each step's likeliest class."""
        decoded = Decoded.empty(len(seen), self.classes, draws)
        evidence = partial(self._evidence, observed, seen)
        blocks = posterior_blocks(
            evidence, len(seen), self.initial, self.transition, draws, np.random.default_rng(seed)
        )
        for rows, posterior, paths, log_likelihood in blocks:
            decoded.fill(rows, posterior @ np.eye(self.classes)[self.owner], self.owner[paths], log_likelihood)
        return decoded

    def _evidence(self, observed: np.ndarray, seen: np.ndarray, rows: slice) -> np.ndarray:
        return self.log_likelihood(observed[rows]) * (self.temper * seen[rows, None])

    def program(self, observed: "Tensor | int", seen: np.ndarray | None = None) -> "Tensor":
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
            elif seen is None or seen[step]:
                pyro.factor(f"observed_{step}", self.temper * self.log_factor(state, observed[step]))
            chances = torch.as_tensor(self.transition)[state]
        return torch.stack(drawn) if isinstance(observed, int) else observed

    def log_factor(self, state: "Tensor", value: "Tensor") -> "Tensor":
        return self.emission(state).log_prob(value)


@dataclass(frozen=True, eq=False)
class GaussianChain(Chain):
    DIMS: ClassVar[dict[str, tuple[str, ...]]] = Chain.DIMS | {
        "mean": ("state", "feature"),
        "variance": ("state", "feature"),
    }
    mean: np.ndarray
    variance: np.ndarray

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        return log_normal(observed, self.mean, self.variance)

    def emission(self, state: "Tensor") -> Any:
        import torch
        from pyro.distributions import Normal

        return Normal(torch.as_tensor(self.mean)[state], torch.as_tensor(self.variance).sqrt()[state]).to_event(1)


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


def log_normal(values: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(step, state), from (step, feature) values and (state, feature) Gaussians."""
    constant = (mean**2 / variance + np.log(variance) + LOG_TWO_PI).sum(1, keepdims=True)
    powers = np.column_stack([values, np.square(values, dtype=float), np.ones(len(values))])
    return powers @ np.hstack([mean / variance, -0.5 / variance, -0.5 * constant]).T
