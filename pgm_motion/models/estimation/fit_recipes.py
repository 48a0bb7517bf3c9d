"""The recipes of `fit`."""

from typing import ClassVar

from pydantic import Field

from pgm_motion.models.schema import Declaration, chosen
from pgm_motion.plumbing.files import PathLike


class FitRecipe(Declaration):
    name: ClassVar[str]
    gives_draws: ClassVar[bool] = True


class EMRecipe(FitRecipe):
    """One best estimate: the model's own fast fit, taken on to the mode where it has declared priors or covariates."""

    name = "em"
    gives_draws = False


class SVIRecipe(FitRecipe):
    """A Gaussian posterior, by stochastic variational inference from that mode and the curvature there.

    Attributes:
        steps: Of Adam.
        draws: In each of four chains.
    """

    name = "svi"
    steps: int = Field(default=1000, ge=1)
    draws: int = Field(default=250, ge=4, le=100_000)


class NUTSRecipe(FitRecipe):
    """Four Markov chains, which start around that mode.

    Attributes:
        warmup: Draws in which each chain adapts.
        draws: That each then keeps.
        target_accept_prob: As in Pyro. Raise it if draws diverge.
        max_tree_depth: As in Pyro.
    """

    name = "nuts"
    warmup: int = Field(default=150, ge=0)
    draws: int = Field(default=250, ge=4, le=100_000)
    target_accept_prob: float = Field(default=0.8, gt=0, lt=1)
    max_tree_depth: int = Field(default=8, ge=1, le=15)


FIT_RECIPES: dict[str, type[FitRecipe]] = {recipe.name: recipe for recipe in (EMRecipe, SVIRecipe, NUTSRecipe)}


def as_fit_recipe(recipe: FitRecipe | PathLike) -> FitRecipe:
    """The one that a name or a TOML file stands for."""
    return recipe if isinstance(recipe, FitRecipe) else chosen("recipe", recipe, FIT_RECIPES)
