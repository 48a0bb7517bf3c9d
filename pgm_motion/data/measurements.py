"""The columns of a points table that say what a point looks like."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pgm_motion.data.delimited import BLANKS, as_numbers
from pgm_motion.data.recording import MAX_MAGNITUDE, Recording
from pgm_motion.errors import InputError

BOX = ("width", "height", "angle")


def usual_measurements(recordings: Sequence[Recording]) -> list[str]:
    """The `appearance_*` columns and a box's shape, as far as every recording has them."""
    shared = [name for name in recordings[0].table if all(name in recording.table for recording in recordings)]
    return [name for name in shared if name.startswith("appearance_")] + list(BOX) * (set(BOX) <= set(shared))


def measurements(recording: Recording, columns: Sequence[str]) -> np.ndarray:
    """(row, measurement), with NaN for missing ones. A box is the same after half a turn, so `angle` gives two."""
    if lacking := [name for name in columns if name not in recording.table]:
        raise InputError(f"{recording.name}: no column {lacking[0]!r}")
    table = recording.table[list(columns)]
    table = as_numbers(table.mask(table.isin(BLANKS)).set_axis(table.index + 2), ",", Path(recording.name))
    if (wild := (table.abs() > MAX_MAGNITUDE).any()).any():
        raise InputError(f"{recording.name}: {wild.idxmax()} is infinite or absurdly large")
    if "angle" not in table:
        return table.to_numpy()
    return np.column_stack([table.drop(columns="angle"), np.sin(2 * table["angle"]), np.cos(2 * table["angle"])])


def reach_of(places: np.ndarray) -> np.ndarray:
    """How far along each axis these places go, without the few that a tracker threw off."""
    places = places.reshape(-1, places.shape[-1])
    seen = places[np.isfinite(places).all(axis=1)]
    return np.quantile(seen, 0.95, axis=0) if len(seen) else np.zeros(places.shape[1])
