"""Filling the gaps in a labeled recording."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.markers.gaps import fill_gap
from pgm_motion.ops.distances import pair_distances
from pgm_motion.progress import steps


def fill_gaps(recording: Recording, seconds: float = 1.0) -> Recording:
    """Add a row for each frame of each labeled part's gaps that last up to `seconds`.

    The rows follow the recording's own, with `modelled` 1 and `sd`, the root-mean-square distance by which each is
    expected to miss. Gaps at the start or the end are left.
    """
    if not isinstance(recording, Recording):
        raise InputError(f"fill_gaps takes a recording, as from `labeled_recording`, not a {type(recording).__name__}")
    if not (fps := recording.rate()):
        raise InputError(f"{recording.name} has no times; give its frame rate to fill gaps")
    recording.even_span()  # which refuses a stray frame number
    axes = list(POSITIONS[: recording.dimensions])
    table = recording.table
    parts = recording.parts
    added = []
    named = table[(table["label"] != "") & table[axes].notna().all(axis=1)] if parts else table[:0]
    bodies = named.groupby("individual", observed=True, dropna=False) if "individual" in table else [(None, named)]
    for individual, rows in bodies if len(named) else ():
        first = rows["frame"].min()
        frame = rows["frame"].to_numpy()
        poses = np.full((frame.max() - first + 1, len(parts), len(axes)), np.nan, np.result_type(*rows[axes].dtypes))
        poses[frame - first, pd.Index(parts).get_indexer(rows["label"])] = rows[axes].to_numpy()
        looseness = pair_distances(poses[:: 1 + len(poses) // 1000])[1]
        gaps = _gaps(poses, seconds * fps)
        for part, gap in steps(gaps, "Filling gaps", len(gaps)):
            places, deviation = fill_gap(poses, part, gap, looseness[part], fps)
            columns = {"frame": first + np.arange(gap.start, gap.stop), "label": parts[part], "sd": deviation}
            added.append(
                pd.DataFrame(places.astype(poses.dtype), columns=axes).assign(**columns, individual=individual)
            )
    filled = pd.concat(added).assign(modelled=1) if added else table[:0]
    blank = {"modelled": np.int8(0), "sd": np.float32(np.nan)}
    table = table.assign(**{name: value for name, value in blank.items() if name not in table})
    if "time" in table and added:
        filled["time"] = recording.start_time() + (filled["frame"] - recording.span[0]) / fps
    for name in table.columns.difference(filled.columns) if added else ():
        filled[name] = -1 if table[name].dtype.kind == "i" else None
    return replace(recording, table=pd.concat([table, filled[table.columns]]) if added else table)


def _gaps(poses: np.ndarray, longest: float) -> list[tuple[int, slice]]:
    gaps = []
    for part in range(poses.shape[1]):
        seen = np.flatnonzero(~np.isnan(poses[:, part, 0]))
        before = np.flatnonzero((np.diff(seen) > 1) & (np.diff(seen) - 1 <= longest + 1e-6))
        gaps += [(part, slice(seen[index] + 1, seen[index + 1])) for index in before]
    return gaps


def modelled_points(filled: Recording) -> pd.DataFrame:
    """For the list beside a format that cannot mark them."""
    return filled.table[filled.table["modelled"] == 1].filter(["frame", "individual", "label", *"xyz", "sd"])
