"""From video to a points table: detect in each picture, and follow each point into the next (Fanti 2.1 and 4.2)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from pgm_motion.data.frames import MAX_POINTS
from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError, suggest
from pgm_motion.plumbing.files import PathLike
from pgm_motion.plumbing.workers import in_parallel
from pgm_motion.vision.background import surroundings, with_foreground
from pgm_motion.vision.boxes import find_boxes
from pgm_motion.vision.corners import find_corners
from pgm_motion.vision.video import Picture, read_video

DETECTORS = ("ltk", "harris", "forstner", "boxes")
PATCH = 11
LEVELS = 4  # of each of hue, saturation and value
FLOW_WINDOW = 9
MOST_MISMATCH = 25  # mean grey levels between a point's window and where it went
SAME_POINT = 2.0  # pixels from where a point went, within which a detection continues its track
FRAMES_A_TABLE = 256
_CLOSE_ENOUGH = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
_BOX = ["width", "height", "angle", "confidence"]
_COLOURS = [f"appearance_{number}" for number in range(LEVELS**3)]


class _Corners(NamedTuple):
    picture: Picture
    places: np.ndarray  # (point, xy)
    steps: np.ndarray  # (point, xy), to the other picture
    seconds: float  # to the other picture
    box: np.ndarray  # (point, 4 or none)
    colours: np.ndarray  # (point, bin)


@dataclass(frozen=True)
class Tracker:
    """Attributes:
    detector: "ltk" (Lucas-Tomasi-Kanade), "harris", "forstner" or "boxes".
    points: The most in a frame.
    background: Whether to keep points on the still background too.
    size: The longer side of the picture that is searched. Results are in the file's own pixels.
    """

    detector: str = "ltk"
    points: int = 60
    background: bool = False
    size: int = 640

    def __post_init__(self) -> None:
        if self.detector not in DETECTORS:
            raise InputError(f"unknown detector {self.detector!r}; {suggest(self.detector, DETECTORS)}")
        if not 1 <= self.points <= MAX_POINTS or self.size < 2 * PATCH:
            raise InputError(f"points must be from 1 to {MAX_POINTS}, and size at least {2 * PATCH}")

    def tables(self, path: PathLike) -> Iterator[pd.DataFrame]:
        """The points table of a video, in pieces. A frame in which nothing is found has one row with no place."""
        pictures = read_video(path, self.size, "Tracking")
        everywhere = ((picture, np.full(picture.image.shape[:2], 255, np.uint8)) for picture in pictures)
        detections = in_parallel(
            self._detect, _with_neighbour(everywhere if self.background else with_foreground(pictures))
        )
        rows = map(_rows, enumerate(_with_tracks(detections)))
        columns = ["frame", "time", "track", "x", "y", "vx", "vy", *_BOX * (self.detector == "boxes")]
        while batch := list(islice(rows, FRAMES_A_TABLE)):
            numbers, colours = map(np.concatenate, zip(*batch, strict=True))
            table = pd.DataFrame(numbers, columns=columns).astype({"frame": int, "track": int})
            yield pd.concat([table, pd.DataFrame(colours, columns=_COLOURS)], axis=1)

    def _detect(self, job: tuple[Picture, np.ndarray, Picture]) -> _Corners:
        picture, mask, other = job
        near = surroundings(mask, 3 * FLOW_WINDOW) if other is not picture else None
        if near is not None:
            image = picture.image[near]
            mask = mask[near]
            grey, there = (cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY) for patch in (image, other.image[near]))
            boxes = self.detector == "boxes"
            rows = (
                find_boxes(image, mask, len(picture.image), self.points)
                if boxes
                else find_corners(grey, mask, self.detector, self.points)
            )
            if len(rows):
                places = rows[:, :2].astype(np.float32)
                window = 2 * int(rows[:, 2].max()) + 1 if boxes else FLOW_WINDOW  # a box's middle is blank
                moved, followed, mismatch = cv2.calcOpticalFlowPyrLK(
                    grey, there, places, places.copy(), winSize=(window, window), maxLevel=2, criteria=_CLOSE_ENOUGH
                )
                kept = (followed[:, 0] > 0) & (mismatch[:, 0] < MOST_MISMATCH)
                steps = (moved - places)[kept]
                places = places[kept]
                corner = near[1].start, near[0].start
                colours = colour_histograms(image, places.astype(int))
                return _Corners(picture, places + corner, steps, other.time - picture.time, rows[kept, 2:], colours)
        box = np.empty((0, len(_BOX) * (self.detector == "boxes")))
        return _Corners(picture, np.empty((0, 2)), np.empty((0, 2)), 1.0, box, np.empty((0, LEVELS**3), np.uint8))


def track(video: PathLike, **settings: Any) -> Recording:
    """Find points in a video, with their tracks, velocities and colours. The settings are `Tracker`'s."""
    return Recording(pd.concat(Tracker(**settings).tables(video)), str(video))


def colour_histograms(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How many pixels of the patch around each (point, xy) fall in each of 64 HSV bins (Fanti 4.2.1)."""
    if not len(places):
        return np.empty((0, LEVELS**3), np.uint8)
    offsets = np.arange(PATCH) - PATCH // 2
    x, y = ((places[:, axis, None] + offsets).clip(0, image.shape[1 - axis] - 1) for axis in range(2))
    patches = image.reshape(-1, 3).take((y[:, :, None] * image.shape[1] + x[:, None]).reshape(len(places), -1), axis=0)
    hue, saturation, value = cv2.split(cv2.cvtColor(patches, cv2.COLOR_RGB2HSV_FULL) // (256 // LEVELS))
    bins = (hue * LEVELS + saturation) * LEVELS + value
    counts = np.bincount(
        (bins + LEVELS**3 * np.arange(len(places))[:, None]).ravel(), minlength=len(places) * LEVELS**3
    )
    return counts.reshape(len(places), -1).astype(np.uint8)


def _with_neighbour(masked: Iterable[tuple[Picture, np.ndarray]]) -> Iterator[tuple[Picture, np.ndarray, Picture]]:
    """Each with the next picture; the last of a view with the one before, or with itself if it is alone."""
    before = current = None
    for following in chain(masked, [None]):
        if current:
            shape = current[0].image.shape
            alike = (other for other in (following, before, current) if other and other[0].image.shape == shape)
            yield *current, next(alike)[0]
        before = current
        current = following


def _with_tracks(frames: Iterable[_Corners]) -> Iterator[tuple[_Corners, np.ndarray]]:
    """A point continues a track if the two are each other's nearest."""
    expected = np.empty((0, 2))
    earlier = np.empty(0, int)
    made = 0
    for detection in frames:
        tracks = np.full(len(detection.places), -1)
        if len(expected) and len(tracks):
            distance = np.abs((detection.places @ (1, 1j))[:, None] - expected @ (1, 1j))
            nearest = distance.argmin(1)
            numbers = np.arange(len(tracks))
            same = (distance.argmin(0)[nearest] == numbers) & (distance[numbers, nearest] < SAME_POINT)
            tracks[same] = earlier[nearest[same]]
        new = np.flatnonzero(tracks < 0)
        tracks[new] = made + np.arange(len(new))
        made = made + len(new)
        expected = detection.places + detection.steps
        earlier = tracks
        yield detection, tracks


def _rows(numbered: tuple[int, tuple[_Corners, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    frame, ((picture, places, steps, seconds, box, colours), tracks) = numbered
    rows = np.full((max(1, len(tracks)), 7 + box.shape[1]), np.nan)
    rows[:, :3] = frame, round(picture.time, 6), -1
    if not len(tracks):
        return rows, np.zeros((1, LEVELS**3), np.uint8)
    sizes = box * (picture.zoom, picture.zoom, 1, 1)[: box.shape[1]]
    rows[:, 2:] = np.column_stack([tracks, picture.in_file(places), steps * picture.zoom / seconds, sizes]).round(2)
    return rows, colours
