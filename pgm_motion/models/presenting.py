"""Showing any posterior, in the way of its kind of model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.family import FAMILIES, Family
from pgm_motion.plumbing.files import PathLike, check_outputs
from pgm_motion.posterior.groups import checked, group, numbered
from pgm_motion.posterior.page import general_page
from pgm_motion.posterior.report import write_page

if TYPE_CHECKING:
    from pgm_motion.models.movemes.study.study import Study

PREDICTED = 15  # of each chain, which is enough for ArviZ's plots


def write_report(posterior: "xr.DataTree | Study", path: PathLike) -> None:
    """Write the page for a posterior from `infer` or `to_datatree`, or for a study. It needs no network."""
    if isinstance(posterior, tuple):
        from pgm_motion.models.movemes.study.study_page import study_page  # only a study needs Pyro

        write_page(study_page(posterior), posterior.posterior, path)
        return
    family = _family(posterior)
    with plt.rc_context({"text.parse_math": False}):
        write_page(family.page(posterior) if family else general_page(posterior), posterior, path)


def write_overlay(posterior: xr.DataTree, video: PathLike, path: PathLike) -> None:
    """Write an .mp4, .mkv or .mov of the video with the parts that were found. Frames count from zero."""
    from pgm_motion.vision.drawing import write_drawings  # only video needs OpenCV and FFmpeg

    check_outputs([Path(path)], [Path(video)])
    family = _family(posterior)
    if family is None:
        raise InputError("this posterior cannot be drawn over a video")
    write_drawings(video, path, family.film(posterior, video))


def program_of(posterior: xr.DataTree) -> Callable[[], Any]:
    """The Pyro model of which this is the posterior, bound to its recording. It takes no arguments."""
    family = _family(posterior)
    if family is None:
        raise InputError("this posterior is not from `infer`, so it does not hold its program")
    return family.program_of(posterior)


def predict(posterior: xr.DataTree, *, draws: int = PREDICTED, seed: int = 0) -> xr.DataTree:
    """The same posterior with the group `posterior_predictive`, for the first few `draws` of each chain."""
    from pgm_motion.models.sites import seeded  # importing torch takes seconds

    family = _family(posterior)
    if "posterior_predictive" in posterior.children:
        return posterior
    if family is None:
        raise InputError("this posterior is not from `infer`, so it does not hold its program")
    if draws < 1:
        raise InputError(f"draws must be one or more, not {draws}")
    count = min(draws, group(posterior, "posterior").sizes["draw"])
    with seeded(seed):
        groups = family.predictions(posterior, count, np.random.default_rng(seed))
    observed = groups.get("observed_data") or group(posterior, "observed_data").copy()
    others = set(observed.data_vars) - set(groups["posterior_predictive"].data_vars)
    groups["observed_data"] = observed.set_coords(others)  # ArviZ wants a prediction of each variable
    predicted = posterior.copy()
    predicted.update({name: xr.DataTree(numbered(dataset)) for name, dataset in groups.items()})
    return predicted


def _family(posterior: xr.DataTree) -> Family | None:
    return FAMILIES.get(checked(posterior).attrs.get("kind", ""))
