"""A body's labels, drawn over their video."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.measurements import reach_of
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.labeled.labels import labeled_points
from pgm_motion.posterior.groups import by_individual
from pgm_motion.vision.drawing import Drawing, Film
from pgm_motion.vision.extent import Extent


def body_film(posterior: xr.DataTree) -> Film:
    fitted = model_of(posterior)
    table = labeled_points(posterior).dropna(subset=["x", "y"])
    present = by_individual(posterior)["present"].max("individual").to_series()
    rows = table.groupby("frame").indices
    places = table[["x", "y"]].to_numpy()
    part = pd.Index(fitted.parts).get_indexer(table["label"])
    whose = np.asarray(table.get("individual", np.zeros(len(table))))
    parents = fitted.bones

    def drawing(frame: int, _: float) -> Drawing:
        in_frame = rows.get(frame, np.empty(0, int))
        named = in_frame[part[in_frame] >= 0]
        pairs = [(a, b) for a in named for b in named if whose[a] == whose[b] and part[b] in parents[part[a]]]
        shade = np.where(part[in_frame] < 0, np.nan, part[in_frame] / (len(fitted.parts) - 1))
        caption = f"frame {frame}: P(body) = {present.get(frame, 0):.2f}"
        return Drawing(caption, places[in_frame], shade, places[np.array(pairs, int).reshape(-1, 2)])

    return Film(drawing, Extent(posterior.attrs["source"], int(posterior.attrs["frame_span"][1]), reach_of(places)))
