"""How the 3D view shows a body: which way is up, where the floor is, and the sticks between its parts."""

import json
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pgm_motion.data.recording import POSITIONS
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.sets import sides_of
from pgm_motion.models.body.results.body_plots import view_of
from pgm_motion.ops.indices import MISSING
from pgm_motion.ops.sticks import MOST_POSES, sticks_of
from pgm_motion.posterior.groups import by_individual, group

LOWEST = 0.002  # of the named points, which may lie under the floor


class Staging(NamedTuple):
    turn: np.ndarray  # from the recording's axes to x, y and up. In 3D it is a rotation, so that left stays left
    figure: dict[str, Any]  # as the class `Viewer` takes it

    @classmethod
    def of(cls, posterior: xr.DataTree, fitted: FittedBody) -> Self:
        rows = by_individual(posterior)["best_labeling"].values
        rows = rows[:, :: 1 + rows.shape[1] // MOST_POSES].reshape(-1, len(fitted.parts))
        places = group(posterior, "observed_data")["points"].values[rows, : fitted.dimensions]
        poses = np.where(rows[..., None] == MISSING, np.nan, places)
        is_seen = rows != MISSING
        figure: dict[str, Any] = {"parts": fitted.parts, "sides": sides_of(fitted.parts)}
        figure["reach"] = fitted.radius * json.loads(posterior.attrs["scene"])["unit"]
        segment_of = fitted.markers.segment_of if isinstance(fitted, MarkerBody) else {}
        figure["sticks"] = sticks_of(poses, [segment_of.get(part) for part in fitted.parts])
        if fitted.dimensions == 2:
            return cls(np.array([[1, 0, 0], [0, 0, -1 if fitted.is_from_video else 1]]), figure)
        up = view_of(fitted, poses[is_seen], np.nonzero(is_seen)[0])[1]
        figure["axes"] = np.roll(POSITIONS, 2 - up).tolist()
        figure["floor"] = float(np.quantile(poses[is_seen][:, up], LOWEST)) if is_seen.any() else 0.0
        return cls(np.roll(np.eye(3), 2 - up, axis=1), figure)

    def upright(self, places: np.ndarray) -> np.ndarray:
        return places @ self.turn
