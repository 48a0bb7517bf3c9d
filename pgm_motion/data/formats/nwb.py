"""Poses in an NWB file, by its extension ndx-pose: each `PoseEstimation` is an individual."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgm_motion.data.formats.format import Format, opening
from pgm_motion.data.formats.movement import frames_at
from pgm_motion.data.instances import linked
from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.data.tables import from_table, with_extent
from pgm_motion.errors import InputError
from pgm_motion.plumbing.extras import import_extra


def read_nwb(path: Path, fps: float | None) -> Recording:
    """Times that are all whole numbers are frames, as SLEAP writes them when it knows no rate."""
    table = _points_in(path)
    times, moment = np.unique(table["time"], return_inverse=True)
    if (times % 1).any():
        frames, rate = frames_at(times, fps)
    else:
        frames, rate = times, None
        table = table.drop(columns="time")
    table = table.assign(frame=frames[moment]).dropna(subset="x").sort_values("frame", kind="stable")
    recording = with_extent(from_table(table, str(path), fps), frames)
    return replace(linked(recording), fps=rate)


def _points_in(path: Path) -> pd.DataFrame:
    ndx_pose = import_extra("ndx_pose", "nwb", f"{path}: this format")
    pynwb = import_extra("pynwb", "nwb", f"{path}: this format")
    with opening(path, "an NWB file"), pynwb.NWBHDF5IO(path, "r") as file:
        contents = file.read().all_children()
        animals = [item for item in contents if isinstance(item, ndx_pose.PoseEstimation)]
        animals = sorted((animal for animal in animals if animal.pose_estimation_series), key=lambda item: item.name)
        if not animals:
            raise InputError(f"{path} is an NWB file with no pose estimates (ndx-pose)")
        if len({animal.parent.name for animal in animals}) > 1 or len(set(map(_videos_of, animals)) - {()}) > 1:
            raise InputError(f"{path} holds the poses of several videos; export one file for each")
        table = pd.concat([_points_of(animal) for animal in animals], ignore_index=True)
    return table.assign(individual=pd.Categorical(table["individual"], table["individual"].unique()))


def _videos_of(animal: Any) -> tuple[str, ...]:
    return () if animal.original_videos is None else tuple(animal.original_videos[:])


def _points_of(animal: Any) -> pd.DataFrame:
    tables = []
    for label, series in animal.pose_estimation_series.items():
        places = np.asarray(series.get_data_in_units(), float)
        table = pd.DataFrame(places, columns=list(POSITIONS[: places.shape[1]]))
        confidence = {} if series.confidence is None else {"confidence": series.confidence[:]}
        tables.append(table.assign(time=series.get_timestamps()[:], label=label, **confidence))
    return pd.concat(tables).assign(individual=animal.name.removeprefix("track="))


FORMAT = Format((".nwb",), read_nwb)
