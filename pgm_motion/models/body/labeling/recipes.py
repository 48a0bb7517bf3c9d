"""The recipes for the body model, by name and from TOML."""

from pathlib import Path

from pgm_motion.errors import InputError, suggest
from pgm_motion.files import PathLike
from pgm_motion.models.body.gaussian.relaxed import (
    CentroidEMRecipe,
    DynamicProgrammingRecipe,
    JunctionTreeRecipe,
    LoopyRecipe,
)
from pgm_motion.models.body.gaussian.sampling import SamplePropagationRecipe
from pgm_motion.models.body.labeling.recipe import Recipe, Search
from pgm_motion.models.schema import from_toml

RECIPES: dict[str, type[Recipe]] = {
    kind.name: kind
    for kind in (
        Search,
        DynamicProgrammingRecipe,
        JunctionTreeRecipe,
        LoopyRecipe,
        CentroidEMRecipe,
        SamplePropagationRecipe,
    )
}


def as_recipe(recipe: Recipe | PathLike | None) -> Recipe:
    """Return the recipe that a name or a TOML file stands for."""
    if isinstance(recipe, Recipe):
        return recipe
    if recipe is None or recipe == "default":
        return Search()
    if Path(recipe).suffix.lower() == ".toml":
        return from_toml(recipe, RECIPES)
    if recipe not in RECIPES:
        raise InputError(f"unknown recipe {str(recipe)!r}; {suggest(str(recipe), RECIPES)}")
    return RECIPES[str(recipe)]()
