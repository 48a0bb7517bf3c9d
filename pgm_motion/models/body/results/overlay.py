"""A body's labels, drawn over their video."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.results.plots import bones
from pgm_motion.posterior.groups import by_individual
from pgm_motion.posterior.labels import labeled_points
from pgm_motion.vision.overlay import Drawing, Film


def body_film(posterior: xr.DataTree) -> Film:
    fitted, table = model_of(posterior), labeled_points(posterior).dropna(subset=["x", "y"])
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

    return Film(drawing, int(posterior.attrs["frame_span"][1]))
