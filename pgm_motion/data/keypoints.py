"""The files of pose trackers and animation: DeepLabCut HDF5, SLEAP, OpenPose and BVH."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.pandas_hdf5 import read_frame
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_array, from_dataset, from_table, tracker_column
from pgm_motion.errors import InputError

_COCO = (
    "Nose Neck RShoulder RElbow RWrist LShoulder LElbow LWrist RHip RKnee RAnkle LHip LKnee LAnkle REye LEye REar LEar"
)
_BODY_25 = _COCO.replace("RHip", "MidHip RHip") + " LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel"
_OPENPOSE_NAMES = {18: _COCO.split(), 25: _BODY_25.split()}


def _extra(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{path}: this format needs the extra '{extra}'; run pip install '.[{extra}]' in the clone"
        ) from None


@contextmanager
def _opening(path: Path, kind: str) -> Iterator[None]:
    """Other packages fail on a damaged file in ways of their own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not {kind}, or it is truncated or damaged ({error})") from error


def read_hdf5(path: Path, fps: float | None) -> Recording:
    """SLEAP's analysis file has a dataset `tracks`; DeepLabCut's may have a group of that name."""
    with _opening(path, "an HDF5 file of DeepLabCut, SLEAP or movement"), h5py.File(path) as file:
        if isinstance(file.get("tracks"), h5py.Dataset):
            names = [[text.decode() for text in file[key][()]] for key in ("node_names", "track_names")]
            position = file["tracks"][()].transpose(3, 0, 2, 1)
            scores = file["point_scores"][()].transpose(2, 0, 1) if "point_scores" in file else None
            return _from_tracks(position, scores, names[0], names[1], path, fps)
        if isinstance(file.get("position"), h5py.Dataset):
            return from_dataset(xr.load_dataset(path, engine="h5netcdf"), str(path), fps)
        if not (frames := [group for group in file.values() if "pandas_type" in group.attrs]):
            raise InputError(f"{path} holds no tracks of DeepLabCut, SLEAP or movement")
        if len(frames) > 1:
            raise InputError(f"{path} holds several tables; save the tracks in a file of their own")
        index, columns = read_frame(frames[0])
        table = pd.DataFrame({tracker_column(*cells[1:]): values for cells, values in columns.items()})
    numbers = index if len(index) and index.dtype.kind == "i" else np.arange(len(table))
    return from_table(table.assign(frame=numbers), str(path), fps)


def read_sleap(path: Path, fps: float | None) -> Recording:
    """A user's correction of an instance replaces the prediction."""
    sleap_io = _extra("sleap_io", "sleap", path)
    with _opening(path, "a SLEAP file"):
        labels = sleap_io.load_slp(str(path), open_videos=False)
        if len({id(frame.video) for frame in labels.labeled_frames}) > 1:
            raise InputError(f"{path} holds several videos; export one analysis file for each")
        tables = []
        for frame in labels.labeled_frames:
            instances = [*frame.user_instances, *frame.unused_predictions]
            for number, instance in enumerate(instances):
                predicted = isinstance(instance, sleap_io.PredictedInstance)
                values = (
                    instance.numpy(scores=True)
                    if predicted
                    else np.pad(instance.numpy(), ((0, 0), (0, 1)), constant_values=1)
                )
                who = instance.track.name if instance.track else f"untracked_{number}"
                tables += [
                    (frame.frame_idx, *row, name, who)
                    for row, name in zip(values, instance.skeleton.node_names, strict=True)
                ]
    table = pd.DataFrame(tables, columns=["frame", "x", "y", "confidence", "label", "individual"])
    return from_table(table.dropna(subset=["x", "y"]).sort_values("frame", kind="stable"), str(path), fps)


def _from_tracks(
    position: np.ndarray,
    scores: np.ndarray | None,
    parts: Sequence[str],
    individuals: Sequence[str],
    path: Path,
    fps: float | None,
) -> Recording:
    dims = ("time", "individuals", "keypoints", "space")
    variables = {"position": (dims, position)} | ({} if scores is None else {"confidence": (dims[:3], scores)})
    coords = {
        "keypoints": list(parts),
        "individuals": list(individuals) or [f"untracked_{n}" for n in range(position.shape[1])],
    }
    return from_dataset(xr.Dataset(variables, coords), str(path), fps)


def read_openpose(folder: Path, fps: float | None) -> Recording:
    """One JSON file a frame, numbered in its name. Unless OpenPose tracked them, individuals are places in a list."""
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json")
    matches = [re.fullmatch(r"(.*?)(\d+)\D*", file.stem) for file in files]
    if len({match and match[1] for match in matches}) > 1 or not all(matches):
        raise InputError(f"{folder}: its JSON files must be the numbered frames of one camera")
    numbers, rows = [int(match[2]) for match in matches if match], []
    for number, file in sorted(zip(numbers, files, strict=True)):
        with _opening(file, "an OpenPose file"):
            for place, person in enumerate(json.loads(file.read_bytes())["people"]):
                points = np.array(person.get("pose_keypoints_2d", person.get("pose_keypoints")), float).reshape(-1, 3)
                who = max(np.ravel(person.get("person_id", -1)))
                names = _OPENPOSE_NAMES.get(len(points)) or map(str, range(len(points)))
                rows += [
                    (number, *p, name, str(place if who < 0 else who))
                    for p, name in zip(points, names, strict=True)
                    if p[2] > 0
                ]
    table = pd.DataFrame(rows, columns=["frame", "x", "y", "confidence", "label", "individual"])
    return replace(from_table(table, str(folder), fps), extent=(min(numbers), max(numbers)))


def read_bvh(path: Path, fps: float | None) -> Recording:
    """The joints' positions in the world, by forward kinematics."""
    pybvh = _extra("pybvh", "bvh", path)
    with _opening(path, "a BVH file"):
        motion = pybvh.read_bvh_file(path)
        return from_array(
            motion.joint_positions(), str(path), float(f"{1 / motion.frame_time:.5g}"), motion.joint_names
        )
