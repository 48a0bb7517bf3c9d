"""OpenPose's folder of JSON files, one for each frame and numbered in its name."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

from pgm_motion.data.formats.format import Format, opening
from pgm_motion.data.recording import Recording
from pgm_motion.data.tables import from_table, with_extent
from pgm_motion.errors import InputError

_COCO = (
    "Nose Neck RShoulder RElbow RWrist LShoulder LElbow LWrist RHip RKnee RAnkle LHip LKnee LAnkle REye LEye REar LEar"
)
_BODY_25 = _COCO.replace("RHip", "MidHip RHip") + " LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel"
_NAMES = {18: _COCO.split(), 25: _BODY_25.split()}


def is_openpose(folder: Path) -> bool:
    """Mostly JSON files, and of people: other programs keep their settings beside recordings in that form too."""
    files = _json_files(folder)
    return 2 * len(files) > len(list(folder.iterdir())) and b'"people"' in files[0].read_bytes()


def read_openpose(folder: Path, fps: float | None) -> Recording:
    """Unless OpenPose tracked them, individuals are places in a list."""
    files = _json_files(folder)
    matches = [match for file in files if (match := re.fullmatch(r"(.*?)(\d+)\D*", file.stem))]
    if len(matches) < len(files) or len({match[1] for match in matches}) > 1:
        raise InputError(f"{folder}: its JSON files must be the numbered frames of one camera")
    numbers = [int(match[2]) for match in matches]
    rows = [(number, *row) for number, file in sorted(zip(numbers, files, strict=True)) for row in _points_in(file)]
    table = pd.DataFrame(rows, columns=["frame", "x", "y", "confidence", "label", "individual"])
    return with_extent(from_table(table, str(folder), fps), np.array(numbers))


def _json_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json" and path.name[0] != ".")


def _points_in(file: Path) -> list[tuple]:
    rows = []
    with opening(file, "an OpenPose frame, and may be truncated"):
        for place, person in enumerate(json.loads(file.read_bytes())["people"]):
            points = np.array(person.get("pose_keypoints_2d", person.get("pose_keypoints")), float).reshape(-1, 3)
            tracked = max(np.ravel(person.get("person_id", -1)))
            individual = str(place if tracked < 0 else tracked)
            names = _NAMES.get(len(points)) or map(str, range(len(points)))
            rows += [(*point, name, individual) for point, name in zip(points, names, strict=True) if point[2] > 0]
    return rows


FORMAT = Format((), read_openpose, is_openpose)
