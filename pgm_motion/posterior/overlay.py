"""A posterior, drawn over the video that it came from."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.files import PathLike, check_outputs
from pgm_motion.models.actions import FittedActions
from pgm_motion.models.declarations import restore
from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.plots import bones
from pgm_motion.posterior.tables import labeled_points
from pgm_motion.vision.overlay import Drawing, write_drawings

MOMENT = 0.07  # seconds


def write_overlay(posterior: xr.DataTree, video: PathLike, path: PathLike) -> None:
    """Write an .mp4, .mkv or .mov of the video with the parts that were found. Frames count from zero."""
    check_outputs([Path(path)], [Path(video)])
    if posterior.attrs.get("kind") == "actions":
        write_drawings(video, path, _actions(posterior, video), 0)
    elif posterior.attrs.get("kind") == "body":
        write_drawings(video, path, _body(posterior), int(posterior.attrs["frame_span"][1]))
    else:
        raise InputError("only a body or an action can be drawn over a video")


def _actions(posterior: xr.DataTree, video: PathLike) -> Callable[[int, float], Drawing]:
    """A part is shown within a moment of when it was found, in the colour of its partial model."""
    fitted, spans, files = (
        FittedActions.from_tree(posterior.children["model"]),
        group(posterior, "spans"),
        list(group(posterior, "clips")["file"].values),
    )
    if str(video) not in files and len(files) > 1:
        raise InputError(f"this posterior is not of {video}")
    spans = spans.isel(span=spans["of_clip"].values == (files.index(str(video)) if len(files) > 1 else 0))
    stop, verdict, probability, place = (spans[name].values for name in ("stop", "verdict", "probability", "place"))

    def drawing(_: int, time: float) -> Drawing:
        span = min(int(stop.searchsorted(time, "right")), len(stop) - 1)
        marks, lines = [np.empty((0, 3))], [np.empty((0, 2, 2))]
        for near in (n for n in range(max(0, span - 1), min(span + 2, len(stop))) if verdict[n] in fitted.names):
            own = fitted.constellations[fitted.names.index(verdict[near])]
            shown = np.flatnonzero(np.abs(place[near, :, 2] - time) < MOMENT)
            marks.append(np.column_stack([place[near, shown, :2], own.models[shown] / max(1, own.models.max())]))
            pairs = [(n, up) for n in shown if (up := own.parts[n].parent) in shown and own.models[n] == own.models[up]]
            lines.append(place[near, :, :2][np.array(pairs, int).reshape(-1, 2)])
        caption = verdict[span] + f" ({probability[span].max():.2f})" * (verdict[span] in fitted.names)
        return Drawing(caption, np.vstack(marks)[:, :2], np.vstack(marks)[:, 2], np.vstack(lines))

    return drawing


def _body(posterior: xr.DataTree) -> Callable[[int, float], Drawing]:
    fitted, table = restore(group(posterior, "model")), labeled_points(posterior).dropna(subset=["x", "y"])
    present, rows = by_individual(posterior)["present"].max("individual").to_series(), table.groupby("frame").indices
    places, part = table[["x", "y"]].to_numpy(), pd.Index(fitted.parts).get_indexer(table["label"])
    whose, parents = np.asarray(table.get("individual", np.zeros(len(table)))), bones(fitted)

    def drawing(frame: int, _: float) -> Drawing:
        own = rows.get(frame, np.empty(0, int))
        named = own[part[own] >= 0]
        pairs = [(a, b) for a in named for b in named if whose[a] == whose[b] and part[b] in parents[part[a]]]
        shade = np.where(part[own] < 0, np.nan, part[own] / (len(fitted.parts) - 1))
        caption = f"frame {frame}: P(body) = {present.get(frame, 0):.2f}"
        return Drawing(caption, places[own], shade, places[np.array(pairs, int).reshape(-1, 2)])

    return drawing
