"""The recipes that serve any model, by running the general engines on its program."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from pgm_motion.errors import InputError
from pgm_motion.models.schema import Declaration, chosen
from pgm_motion.posterior.groups import CHAINS

if TYPE_CHECKING:
    from pyro.infer import MCMC

Program = Callable[[], Any]


class Solution(NamedTuple):
    marginals: dict[str, np.ndarray]  # of each discrete site, as (*plates, value)
    draws: dict[str, np.ndarray]  # (chain, draw, ...)

    def in_time(self, prefix: str, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The (step, value) marginals and (chain, draw, step) draws of the sites with this prefix and a number."""
        marginals = np.array([self.marginals[f"{prefix}{step}"] for step in range(steps)])
        return marginals, self.stacked(prefix, steps).astype(int)

    def stacked(self, prefix: str, steps: int) -> np.ndarray:
        return np.stack([self.draws[f"{prefix}{step}"] for step in range(steps)], 2)


class EngineRecipe(Declaration):
    name: ClassVar[str]
    markov_chains: ClassVar[bool] = False

    def run(self, program: Program, draws: int) -> Any:
        """What `to_datatree` takes."""
        raise NotImplementedError

    def solve(self, program: Program, draws: int, seed: int) -> Solution:
        from pgm_motion.models.sites import seeded  # importing Pyro takes seconds

        with seeded(seed):
            marginals, samples = self._read(self.run(program, draws), draws)
        return Solution(
            marginals, {name: drawn.reshape(CHAINS, -1, *drawn.shape[1:]) for name, drawn in samples.items()}
        )

    def _read(self, run: Any, draws: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return _as_arrays(run.marginals()), _as_arrays(run.sample(CHAINS * draws))


class Exact(EngineRecipe):
    """The junction tree."""

    name = "junction-tree"

    def run(self, program: Program, draws: int) -> Any:
        from pgm_motion.inference.discrete import trace_model

        return trace_model(program).exact()


class LoopyOptions(Declaration):
    """The loopy engine's settings, as every recipe that runs it takes them."""

    sweeps: int = Field(default=100, ge=1)
    damping: float = Field(default=0.0, ge=0, lt=1)
    schedule: Literal["sweep", "random", "parallel"] = "sweep"
    restarts: int = Field(default=2, ge=0)

    def for_engine(self) -> dict[str, Any]:
        return {"iterations": self.sweeps} | self.model_dump(include={"damping", "schedule", "restarts"})


class LoopyEngineRecipe(EngineRecipe, LoopyOptions):
    name = "loopy"

    def run(self, program: Program, draws: int) -> Any:
        from pgm_motion.inference.discrete import trace_model

        return trace_model(program).loopy(**self.for_engine())


class PropagatedSamples(EngineRecipe):
    """Four chains of sample propagation, each of which discards `warmup` tours."""

    name = "sample-propagation"
    markov_chains = True
    warmup: int = Field(default=200, ge=0)

    def run(self, program: Program, draws: int) -> "MCMC":
        """In this process, since a library cannot ask its caller for a main guard."""
        from pyro.infer import MCMC

        from pgm_motion.inference.mcmc import SamplePropagation

        mcmc = MCMC(SamplePropagation(program), draws, self.warmup, disable_progbar=True)
        mcmc.num_chains = mcmc.sampler.num_chains = CHAINS
        mcmc._diagnostics = [None] * CHAINS
        mcmc.run()
        return mcmc

    def _read(self, run: Any, draws: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        from pgm_motion.posterior.convert import chain_reports

        return chain_reports(run)[1], _as_arrays(run.get_samples())


ENGINES: dict[str, type[EngineRecipe]] = {
    engine.name: engine for engine in (Exact, LoopyEngineRecipe, PropagatedSamples)
}


def as_engine(recipe: Any) -> EngineRecipe | None:
    """From a name, a TOML file or a recipe's class. None stands for the model's own way."""
    if recipe is None or recipe == "default":
        return None
    if not isinstance(recipe, Declaration):
        return chosen("recipe for this model", recipe, ENGINES)
    if (name := getattr(recipe, "name", "")) not in ENGINES:
        raise InputError(f"the recipe {name!r} does not serve this model; choose from {', '.join(ENGINES)}")
    return ENGINES[name](**recipe.model_dump(exclude_unset=True))


def _as_arrays(tensors: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
