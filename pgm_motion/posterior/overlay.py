"""A posterior, drawn over the video that it came from."""

from pathlib import Path

import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.files import PathLike, check_outputs
from pgm_motion.models.actions.overlay import _actions
from pgm_motion.models.body.results.overlay import _body
from pgm_motion.vision.overlay import write_drawings


def write_overlay(posterior: xr.DataTree, video: PathLike, path: PathLike) -> None:
    """Write an .mp4, .mkv or .mov of the video with the parts that were found. Frames count from zero."""
    check_outputs([Path(path)], [Path(video)])
    if posterior.attrs.get("kind") == "actions":
        write_drawings(video, path, _actions(posterior, video), 0)
    elif posterior.attrs.get("kind") == "body":
        write_drawings(video, path, _body(posterior), int(posterior.attrs["frame_span"][1]))
    else:
        raise InputError("only a body or an action can be drawn over a video")
