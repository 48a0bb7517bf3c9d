"""The recipes for the body model, by name and from TOML."""

from pgm_motion.models.body.frames.recipe import Recipe, Search
from pgm_motion.models.schema import chosen
from pgm_motion.plumbing.files import PathLike
from pgm_motion.plumbing.plugins import Registry

_GAUSSIAN = "pgm_motion.models.body.frames.gaussian"
RECIPES = Registry[type[Recipe]](
    "pgm_motion.recipes",
    {
        "search": "pgm_motion.models.body.frames.recipe:Search",
        "dynamic-programming": f"{_GAUSSIAN}.relaxed:DynamicProgrammingRecipe",
        "junction-tree": f"{_GAUSSIAN}.relaxed:JunctionTreeRecipe",
        "loopy": f"{_GAUSSIAN}.relaxed:LoopyRecipe",
        "centroid-em": f"{_GAUSSIAN}.relaxed:CentroidEMRecipe",
        "sample-propagation": f"{_GAUSSIAN}.propagation_recipe:SamplePropagationRecipe",
    },
)


def as_recipe(recipe: Recipe | PathLike | None) -> Recipe:
    """Return the recipe that a name or a TOML file stands for."""
    if isinstance(recipe, Recipe):
        return recipe
    if recipe is None or recipe == "default":
        return Search()
    return chosen("recipe", recipe, RECIPES)
