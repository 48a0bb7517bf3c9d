"""Fit a declared model, infer with a recipe, and load what was saved."""

from collections.abc import Iterable, Mapping
from typing import Any, overload

import numpy as np
import xarray as xr

from pgm_motion.data.netcdf import read_netcdf
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.series import Series, read_series
from pgm_motion.errors import InputError
from pgm_motion.files import PathLike
from pgm_motion.models.actions.declaration import Actions
from pgm_motion.models.actions.fitted import FittedActions
from pgm_motion.models.body.declaration import Body
from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.labeling.labeling import label_recording
from pgm_motion.models.body.labeling.recipe import Recipe
from pgm_motion.models.body.labeling.recipes import as_recipe
from pgm_motion.models.body.learning.discovery import fit_unlabeled
from pgm_motion.models.body.learning.labeled import fit_labeled
from pgm_motion.models.body.results.tree import body_tree
from pgm_motion.models.constellation.declaration import Constellation
from pgm_motion.models.constellation.fitted import FittedConstellation
from pgm_motion.models.constellation.learning import fit_constellation
from pgm_motion.models.constellation.results import constellation_tree
from pgm_motion.models.declarations import FITTED, Declared, Fitted
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.fitted import FittedMovemes
from pgm_motion.models.movemes.results import segment_tree
from pgm_motion.models.scene import Scene
from pgm_motion.models.switching.declaration import SwitchingLinear
from pgm_motion.models.switching.fitted import FittedSwitching
from pgm_motion.models.switching.learning import Learner
from pgm_motion.workers import check_cpu, cluster

Recordings = RecordingLike | Iterable[RecordingLike]


@overload
def fit(model: Body, recordings: Recordings, *, seed: int = 0, scheduler: Any = None) -> FittedBody: ...
@overload
def fit(model: SwitchingLinear, recordings: Any, *, seed: int = 0, scheduler: Any = None) -> FittedSwitching: ...
@overload
def fit(model: Movemes, recordings: Any, *, seed: int = 0, scheduler: Any = None) -> FittedMovemes: ...
@overload
def fit(
    model: Constellation, recordings: Recordings, *, seed: int = 0, scheduler: Any = None
) -> FittedConstellation: ...
@overload
def fit(model: Actions, recordings: Any, *, seed: int = 0, scheduler: Any = None) -> FittedActions: ...
def fit(model: Declared | SwitchingLinear, recordings: Any, *, seed: int = 0, scheduler: Any = None) -> Fitted:
    """Learn a declared model.

    Args:
        model: From `pgm.models` or `declare`.
        recordings: For a body, one recording or several, labeled unless `parts` is a number. For movemes, the same of
            poses or channels; `read_series` gives one a frame rate. For a constellation, points in which each frame is
            an example. For actions, a folder with a folder of clips for each, or a mapping from names to lists of
            clips. For a switching system, a (step, channel) array or a list of them.
        seed: The same seed gives the same model.
        scheduler: A Dask client, or its scheduler's address, to do the E-steps on.
    """
    if not isinstance(model, Declared | SwitchingLinear):
        raise InputError(f"fit takes a declaration, such as pgm.models.Body(), not a {type(model).__name__}")
    with cluster(scheduler):
        if isinstance(model, SwitchingLinear):
            several = isinstance(recordings, list | tuple) and len(recordings) and not np.isscalar(recordings[0])
            return Learner.of(model, recordings if several else [recordings]).fit(seed)
        if isinstance(model, Actions):
            from pgm_motion.models.actions.learning import fit_actions

            return fit_actions(model, recordings, seed)
        if isinstance(model, Movemes):
            from pgm_motion.models.movemes.learning.levels import fit_movemes

            return fit_movemes(model, _all_series(_listed(recordings)), seed)
        points, rng = [read(source) for source in _listed(recordings)], np.random.default_rng(seed)
        if isinstance(model, Constellation):
            return fit_constellation(model, points, rng)
        learn = fit_unlabeled if isinstance(model.parts, int) else fit_labeled
        return learn(model.resolved(points[0].dimensions), points, rng)


def _listed(recordings: Any) -> list:
    if not (sources := [recordings] if isinstance(recordings, RecordingLike | Series) else list(recordings)):
        raise InputError("no recording was given")
    return sources


def _all_series(source: Any) -> list[Series]:
    return [each for own in source for each in _all_series(own)] if isinstance(source, list) else read_series(source)


def infer(
    fitted: FittedBody | FittedMovemes | FittedConstellation | FittedActions,
    recording: Any,
    *,
    recipe: Recipe | PathLike | None = None,
    scene: Scene | Mapping[str, Any] | None = None,
    single_frames: bool = False,
    draws: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    scheduler: Any = None,
) -> xr.DataTree:
    """Label a recording's points, segment it into movemes or classify clips, and return the posterior.

    Args:
        fitted: From `fit` or `load`.
        recording: Anything that `read` takes; its own labels are not used. For actions, videos or folders of them.
        recipe: For a body: a name, a TOML file or a recipe object. By default, "search".
        scene: For a body: what you know of the clutter and occlusion. The rest is estimated from the recording.
        single_frames: For a body: the frames are unrelated. Otherwise points are linked through time, and pool their
            evidence.
        draws: The most samples of labels to keep of each of four chains. By default 100, or fewer for long recordings.
            Verdicts and marginals do not depend on it.
        seed: Of the samples, and of recipes that use chance.
        device: Such as "cuda", for the recipes that pass messages.
        scheduler: A Dask client, or its scheduler's address, to spread frames or clips over.
    """
    if not isinstance(fitted, FittedBody | FittedMovemes | FittedConstellation | FittedActions):
        raise InputError(f"infer takes a model from fit or load, not a {type(fitted).__name__}")
    if draws is not None and draws < 0:
        raise InputError(f"draws must be zero or more, not {draws}")
    given = Scene(**scene) if isinstance(scene, Mapping) else scene or Scene()
    chosen = checked_recipe(fitted, recipe, given, device)
    with cluster(scheduler):
        if isinstance(fitted, FittedMovemes):
            return segment_tree(fitted, _all_series(recording))
        if isinstance(fitted, FittedConstellation):
            return constellation_tree(fitted, read(recording), draws, seed)
        if isinstance(fitted, FittedActions):
            from pgm_motion.models.actions.matching import match_videos
            from pgm_motion.models.actions.results import action_tree  # only video needs OpenCV and FFmpeg

            return action_tree(fitted, match_videos(fitted, _listed(recording)), seed)
        labeling = label_recording(
            fitted, read(recording), chosen, given, single_frames=single_frames, draws=draws, seed=seed
        )
        return body_tree(labeling, chosen, seed)


def checked_recipe(fitted: Fitted, recipe: Recipe | PathLike | None, scene: Scene, device: str) -> Recipe:
    """Refuse, before any recording is read, the options that this model cannot use."""
    chosen = as_recipe(recipe)
    if isinstance(fitted, FittedBody):
        chosen.check(fitted)
        return chosen.on(device)
    if chosen != as_recipe(None) or scene != Scene():
        raise InputError("recipes, and what is known of the scene, are for bodies alone")
    check_cpu(device, "this model")
    return chosen


def load(path: PathLike) -> Fitted | xr.DataTree:
    """Open a saved model or posterior. Loading never runs code from the file."""
    tree = read_netcdf(path)
    if tree.attrs["pgm_motion_kind"] == "posterior":
        return tree
    try:
        return FITTED[tree.attrs["pgm_motion_kind"]](tree)
    except (LookupError, ValueError, TypeError, StopIteration) as error:
        raise InputError(f"{path} is a damaged model file: {error}") from error
