"""SLEAP's project file and its analysis file. Its CSV export is read as a table."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.formats import hdf5
from pgm_motion.data.formats.format import Format, opening
from pgm_motion.data.formats.movement import from_dataset
from pgm_motion.data.instances import UNTRACKED, linked, undoes_leaps
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_table
from pgm_motion.errors import InputError
from pgm_motion.plumbing.extras import import_extra

_DIMENSIONS = {"frame": "time", "track": "individuals", "node": "keypoints", "xy": "space"}
_FOR_MATLAB = ["track", "xy", "node", "frame"]


def read_project(path: Path, fps: float | None) -> Recording:
    """A user's correction of an instance replaces the prediction."""
    sleap_io = import_extra("sleap_io", "sleap", f"{path}: this format")
    rows = []
    with opening(path, "a SLEAP file"):
        labels = sleap_io.load_slp(str(path), open_videos=False)
        if len({id(frame.video) for frame in labels.labeled_frames}) > 1:
            raise InputError(f"{path} holds several videos; export one analysis file for each")
        for frame in labels.labeled_frames:
            for number, instance in enumerate([*frame.user_instances, *frame.unused_predictions]):
                if isinstance(instance, sleap_io.PredictedInstance):
                    points = instance.numpy(scores=True)
                else:
                    points = np.pad(instance.numpy(), ((0, 0), (0, 1)), constant_values=1)
                individual = instance.track.name if instance.track else f"{UNTRACKED}{number}"
                named = zip(points, instance.skeleton.node_names, strict=True)
                rows += [(frame.frame_idx, *point, name, individual) for point, name in named]
    table = pd.DataFrame(rows, columns=["frame", "x", "y", "confidence", "label", "individual"])
    in_order = dict.fromkeys([*(track.name for track in labels.tracks), *sorted(table["individual"].unique())])
    table["individual"] = pd.Categorical(table["individual"], list(in_order))
    return linked(from_table(table.dropna(subset=["x", "y"]).sort_values("frame", kind="stable"), str(path), fps))


def read_analysis(path: Path, fps: float | None) -> Recording:
    with opening(path, "a SLEAP analysis file"), h5py.File(path) as file:
        parts = [text.decode() for text in file["node_names"][()]]
        tracks = [text.decode() for text in file["track_names"][()]]
        order = _axis_order(file, len(parts))
        dataset = xr.Dataset({"position": ([_DIMENSIONS[name] for name in order], file["tracks"][()])})
        if "point_scores" in file:
            dataset["confidence"] = [_DIMENSIONS[name] for name in order if name != "xy"], file["point_scores"][()]
        may_be_places = bool(tracks) and _may_be_places(tracks, dataset, file)
        places = [f"{UNTRACKED}{number}" for number in range(dataset.sizes["individuals"])]
        dataset = dataset.assign_coords(keypoints=parts, individuals=tracks or places)
    recording = linked(from_dataset(dataset, str(path), fps))
    if not may_be_places:
        return recording
    anew = linked(from_dataset(dataset.assign_coords(individuals=places), str(path), fps))
    return anew if undoes_leaps(recording, anew) else recording


def _may_be_places(tracks: list[str], dataset: xr.Dataset, file: h5py.File) -> bool:
    """sleap-io names the places in each frame's list as tracks. They have no scores, and fill from the first."""
    if "sleap_io_version" not in file.attrs or tracks != [f"track_{number}" for number in range(len(tracks))]:
        return False
    is_filled = dataset["position"].notnull().any(["keypoints", "space"]).astype(int)
    is_scored = "tracking_scores" in file and np.nan_to_num(file["tracking_scores"][()]).any()
    return len(tracks) > 1 and not is_scored and bool((is_filled.diff("individuals") <= 0).all())


def _axis_order(file: h5py.File, parts: int) -> list[str]:
    """Newer files name their axes. Older ones are in MATLAB's order or its reverse, which the shape tells apart."""
    stated = file["tracks"].attrs.get("dims")
    if stated is not None:
        return json.loads(stated) if isinstance(stated, str | bytes) else [str(name) for name in stated]
    shape = file["tracks"].shape
    fits = [
        order
        for order, oriented in ((_FOR_MATLAB, shape), (_FOR_MATLAB[::-1], shape[::-1]))
        if oriented[1:3] == (2, parts)
    ]
    if len(fits) == 1:
        return fits[0]
    tracks = max(1, len(file["track_names"]))
    return _FOR_MATLAB if file.attrs.get("transpose", shape[0] == tracks) else _FOR_MATLAB[::-1]


PROJECT = Format((".slp",), read_project)
ANALYSIS = Format(hdf5.SUFFIXES, read_analysis, hdf5.holds(lambda file: isinstance(file.get("tracks"), h5py.Dataset)))
