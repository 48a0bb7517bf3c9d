"""Fit a declared model, infer with a recipe, and load what was saved."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from pgm_motion import inference
from pgm_motion.data.files import PathLike, read_netcdf
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.errors import InputError
from pgm_motion.inference.blocks import run_recipe
from pgm_motion.inference.recipe import CHAINS, Recipe
from pgm_motion.inference.recipes import as_recipe
from pgm_motion.inference.scenes import estimate_presence, estimate_scene
from pgm_motion.models.body import Body
from pgm_motion.models.fitted import FittedBody
from pgm_motion.models.scene import Frames, Scene
from pgm_motion.posterior.body import body_tree

USUAL_DRAWS = 100
MOST_LABEL_DRAWS = 6_000_000  # over all frames, parts and chains


def fit(model: Body, recordings: RecordingLike | Iterable[RecordingLike], *, seed: int = 0) -> FittedBody:
    """Learn a declared model from one labeled recording or several. The same seed gives the same model."""
    if not isinstance(model, Body):
        raise InputError(f"fit takes a declaration, such as pgm.models.Body(), not a {type(model).__name__}")
    sources = [recordings] if isinstance(recordings, RecordingLike) else list(recordings)
    if not sources:
        raise InputError("there is no recording to fit")
    return inference.fit_body(model, [read(source) for source in sources], seed)


def infer(
    fitted: FittedBody,
    recording: RecordingLike,
    *,
    recipe: Recipe | PathLike | None = None,
    scene: Scene | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> xr.DataTree:
    """Find and label a body in each frame of a recording, and return the posterior.

    Args:
        fitted: From `fit` or `load`.
        recording: Anything that `read` takes. Its own labels are not used.
        recipe: A name, a TOML file or a recipe object. By default, "search".
        scene: What you know of the clutter and occlusion. The rest is estimated from the recording.
        draws: The most samples to keep of each of four chains. By default 100, or fewer for long recordings. Labels
            and marginals do not depend on it.
        seed: Of the samples, and of recipes that use chance.
    """
    if not isinstance(fitted, FittedBody):
        raise InputError(f"infer takes a model from fit or load, not a {type(fitted).__name__}")
    chosen, given, points = as_recipe(recipe), scene or Scene(), read(recording)
    chosen.check(fitted)
    frames = Frames.of(points, fitted.features)
    if draws is None:
        draws = int(np.clip(MOST_LABEL_DRAWS // (CHAINS * len(frames) * len(fitted.parts)), 1, USUAL_DRAWS))
    scene = estimate_scene(fitted, frames, given)
    bursts = given.clutter is None
    run = run_recipe(chosen, fitted, frames, scene, bursts=bursts, draws=draws, seed=seed, description="Labeling")
    scene = Scene(presence=given.presence or estimate_presence(run)).over(scene)
    return body_tree(fitted, points, run, scene, chosen, known_presence=given.presence is not None, seed=seed)


def load(path: PathLike) -> FittedBody | xr.DataTree:
    """Open a saved model or posterior. Loading never runs code from the file."""
    tree = read_netcdf(path)
    if tree.attrs["pgm_motion_kind"] == "posterior":
        return tree
    try:
        return FittedBody.from_dataset(tree.to_dataset())
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is a damaged model file: {error}") from error
