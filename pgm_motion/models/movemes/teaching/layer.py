"""A layer: behaviours that exclude one another, as the states of one chain."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pgm_motion.models.movemes.markov import Chain, Decoded, Seed

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Layer(Chain):
    """A conditional random field over how each step looks, whose factors are the trees' scores, weighted by `temper`.

    Looks can deceive. Each bout of one look is of a behaviour that is drawn from that look's row of `confusion`.
    The verdict is the likeliest look, since the likeliest behaviour would seldom be a rare one.
    """

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = Chain.DIMS | {
        "confusion": ("state", "next_state"),
        "prevalence": ("state",),
        "bias": ("state",),
    }
    confusion: np.ndarray
    prevalence: np.ndarray
    bias: np.ndarray

    def log_likelihood(self, observed: np.ndarray) -> np.ndarray:
        return observed + self.bias

    def log_factor(self, state: "Tensor", value: "Tensor") -> "Tensor":
        return (value + value.new_tensor(self.bias))[state]

    def looks(self, scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """(step, state) probabilities of the chain alone."""
        return super().infer(scores, seen).shares

    def infer(self, observed: np.ndarray, seen: np.ndarray, draws: int = 0, seed: Seed = 0) -> Decoded:
        rng = np.random.default_rng(seed)
        verdict, looks, paths, evidence = super().infer(observed, seen, draws, rng)
        shares = looks @ self.confusion.astype(np.float32)
        for path in paths:
            bout = np.cumsum(np.diff(path, prepend=path[0]) != 0)
            path[:] = (rng.random((bout[-1] + 1, 1))[bout] > self.confusion.cumsum(1)[path, :-1]).sum(1)
        return Decoded(verdict, shares, paths, evidence)

    def program(self, observed: "Tensor | int", seen: np.ndarray | None = None) -> "Tensor":
        """Given (step, state) scores, with the sites `state_t` and `behaviour_t`. Its state is the pair of the two."""
        import pyro  # importing it takes seconds
        import torch
        from pyro.distributions import Categorical

        assert not isinstance(observed, int), "it is conditional on the motion"
        same = torch.eye(self.classes, dtype=torch.float64)
        drawn_anew = torch.as_tensor(self.confusion)
        state = behaviour = torch.tensor(-1)
        for step in pyro.markov(range(len(observed))):
            before = state
            chances = torch.as_tensor(self.transition)[before] if step else torch.as_tensor(self.initial)
            state = pyro.sample(f"state_{step}", Categorical(chances), infer={"enumerate": "parallel"})
            chances = torch.where((state == before)[..., None], same[behaviour], drawn_anew[state])
            behaviour = pyro.sample(f"behaviour_{step}", Categorical(chances), infer={"enumerate": "parallel"})
            if seen is None or seen[step]:
                pyro.factor(f"looks_{step}", self.temper * self.log_factor(state, observed[step]))
        return observed
