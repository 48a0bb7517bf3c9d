"""Fit a declared model, infer with a recipe, and load what was saved."""

from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np
import xarray as xr

from pgm_motion import inference
from pgm_motion.data.files import PathLike, read_netcdf
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.series import Series, read_series
from pgm_motion.errors import InputError
from pgm_motion.inference.labeling import label_recording
from pgm_motion.inference.recipe import Recipe
from pgm_motion.inference.recipes import as_recipe
from pgm_motion.models.body import Body
from pgm_motion.models.declarations import restore
from pgm_motion.models.fitted import FittedBody
from pgm_motion.models.movemes import FittedMovemes, Movemes
from pgm_motion.models.scene import Scene
from pgm_motion.models.switching import FittedSwitching, SwitchingLinear
from pgm_motion.posterior.body import body_tree
from pgm_motion.posterior.segments import segment_tree


@overload
def fit(model: Body, recordings: RecordingLike | Iterable[RecordingLike], *, seed: int = 0) -> FittedBody: ...
@overload
def fit(model: SwitchingLinear, recordings: Any, *, seed: int = 0) -> FittedSwitching: ...
@overload
def fit(model: Movemes, recordings: Any, *, seed: int = 0) -> FittedMovemes: ...
def fit(
    model: Body | SwitchingLinear | Movemes, recordings: Any, *, seed: int = 0
) -> FittedBody | FittedSwitching | FittedMovemes:
    """Learn a declared model. The same seed gives the same model.

    A body takes one recording or several, labeled unless `parts` is a number.
    A switching system takes a (step, channel) array or a list of them.
    Movemes take one recording or several, of poses or channels; `read_series` gives one a frame rate.
    """
    if isinstance(model, SwitchingLinear):
        several = isinstance(recordings, list | tuple) and len(recordings) and not np.isscalar(recordings[0])
        return inference.Learner.of(model, recordings if several else [recordings]).fit(seed)
    if not isinstance(model, Body | Movemes):
        raise InputError(f"fit takes a declaration, such as pgm.models.Body(), not a {type(model).__name__}")
    sources = [recordings] if isinstance(recordings, RecordingLike | Series) else list(recordings)
    if not sources:
        raise InputError("there is no recording to fit")
    if isinstance(model, Movemes):
        return inference.fit_movemes(model, _all_series(sources), seed)
    points = [read(source) for source in sources]
    learn = inference.fit_unlabeled if isinstance(model.parts, int) else inference.fit_labeled
    return learn(model.resolved(points[0].dimensions), points, np.random.default_rng(seed))


def _all_series(source: Any) -> list[Series]:
    return [each for own in source for each in _all_series(own)] if isinstance(source, list) else read_series(source)


def infer(
    fitted: FittedBody | FittedMovemes,
    recording: Any,
    *,
    recipe: Recipe | PathLike | None = None,
    scene: Scene | Mapping[str, Any] | None = None,
    single_frames: bool = False,
    draws: int | None = None,
    seed: int = 0,
) -> xr.DataTree:
    """Find and label a body in each frame of a recording, or segment it into movemes, and return the posterior.

    The options are for bodies alone.

    Args:
        fitted: From `fit` or `load`.
        recording: Anything that `read` takes. Its own labels are not used.
        recipe: A name, a TOML file or a recipe object. By default, "search".
        scene: What you know of the clutter and occlusion. The rest is estimated from the recording.
        single_frames: The frames are unrelated. Otherwise points are linked through time, and pool their evidence.
        draws: The most samples to keep of each of four chains. By default 100, or fewer for long recordings. Labels
            and marginals do not depend on it.
        seed: Of the samples, and of recipes that use chance.
    """
    if isinstance(fitted, FittedMovemes):
        return segment_tree(fitted, _all_series(recording))
    if not isinstance(fitted, FittedBody):
        raise InputError(f"infer takes a model from fit or load, not a {type(fitted).__name__}")
    if draws is not None and draws < 0:
        raise InputError(f"draws must be zero or more, not {draws}")
    chosen, given = as_recipe(recipe), Scene(**scene) if isinstance(scene, Mapping) else scene or Scene()
    chosen.check(fitted)
    labeling = label_recording(
        fitted, read(recording), chosen, given, single_frames=single_frames, draws=draws, seed=seed
    )
    return body_tree(labeling, chosen, seed)


def load(path: PathLike) -> FittedBody | FittedSwitching | FittedMovemes | xr.DataTree:
    """Open a saved model or posterior. Loading never runs code from the file."""
    tree = read_netcdf(path)
    if tree.attrs["pgm_motion_kind"] == "posterior":
        return tree
    try:
        if tree.attrs["pgm_motion_kind"] == "movemes":
            return FittedMovemes.from_tree(tree)
        switching = tree.attrs["pgm_motion_kind"] == "switching"
        return FittedSwitching.from_dataset(tree.to_dataset()) if switching else restore(tree.to_dataset())
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is a damaged model file: {error}") from error
