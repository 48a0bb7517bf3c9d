"""The parts of the actions that were found, drawn over their video."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.actions.action_results import people_of
from pgm_motion.models.actions.fitted_actions import FittedActions
from pgm_motion.plumbing.files import PathLike
from pgm_motion.posterior.groups import group
from pgm_motion.vision.drawing import Drawing, Film

MOMENT = 0.07  # seconds


def action_film(posterior: xr.DataTree, video: PathLike) -> Film:
    """A part is shown within a moment of when it was found, in the colour of its partial model."""
    fitted = FittedActions.from_tree(posterior.children["model"])
    spans = group(posterior, "spans")
    files = list(group(posterior, "clips")["file"].values)
    if str(video) not in files and len(files) > 1:
        raise InputError(f"this posterior is not of {video}")
    spans = spans.isel(span=spans["of_clip"].values == (files.index(str(video)) if len(files) > 1 else 0))
    people = [_drawings(fitted, spans.isel(span=people_of(spans) == person)) for person in np.unique(people_of(spans))]

    def drawing(_: int, time: float) -> Drawing:
        captions, *arrays = zip(*(person(time) for person in people), strict=True)
        return Drawing("; ".join(captions), *map(np.concatenate, arrays))

    return Film(drawing)


def _drawings(fitted: FittedActions, spans: xr.Dataset) -> Callable[[float], Drawing]:
    """Of one person."""
    stop, verdict, probability, place = (spans[name].values for name in ("stop", "verdict", "probability", "place"))

    def drawing(time: float) -> Drawing:
        span = min(int(stop.searchsorted(time, "right")), len(stop) - 1)
        marks = [np.empty((0, 3))]
        lines = [np.empty((0, 2, 2))]
        for near in (n for n in range(max(0, span - 1), min(span + 2, len(stop))) if verdict[n] in fitted.names):
            constellation = fitted.constellations[fitted.names.index(verdict[near])]
            shown = np.flatnonzero(np.abs(place[near, :, 2] - time) < MOMENT)
            marks.append(
                np.column_stack(
                    [place[near, shown, :2], constellation.models[shown] / max(1, constellation.models.max())]
                )
            )
            pairs = [
                (n, up)
                for n in shown
                if (up := constellation.parts[n].parent) in shown
                and constellation.models[n] == constellation.models[up]
            ]
            lines.append(place[near, :, :2][np.array(pairs, int).reshape(-1, 2)])
        caption = verdict[span] + f" ({probability[span].max():.2f})" * (verdict[span] in fitted.names)
        return Drawing(caption, np.vstack(marks)[:, :2], np.vstack(marks)[:, 2], np.vstack(lines))

    return drawing
