"""A video's two projections for recognising actions, at a standard rate and size, and their cache."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count, groupby, islice, pairwise
from typing import NamedTuple
from zipfile import BadZipFile

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from pgm_motion.errors import InputError
from pgm_motion.plumbing.cache import cache_folder, keeping
from pgm_motion.plumbing.files import PathLike, digest
from pgm_motion.vision.background import surroundings, with_foreground
from pgm_motion.vision.cuboids import find_cuboids
from pgm_motion.vision.edges import find_edges
from pgm_motion.vision.people import territories
from pgm_motion.vision.video import Picture, read_video

FPS = 25  # every clip is brought to this rate
SIZE = 640  # pixels along the longer side, as read
HEIGHT = 56  # pixels that the moving region is scaled to
LEAST_HEIGHT = 8  # of that region, in the picture as it is read
LEAST_CHANGE = 8  # grey levels from one frame to the next
LEAST_REGION = 0.1  # of the busiest region's changes
MOST_PIXELS = 80_000  # of a scaled picture
STRETCH = 150  # frames that share a scale, and are in memory together
LEAST_FRAMES = 10
_VERSION = "5"  # change it with the features


class Projections(NamedTuple):
    """Points of the dynamics and of the poses. Places are (point, xyt), in scaled pixels and frames at `FPS`."""

    dynamics: np.ndarray
    flow: np.ndarray  # (view, point, measurement)
    poses: np.ndarray
    gradients: np.ndarray  # (view, point, measurement)
    pixel: np.ndarray  # (frame,), the file's pixels to a scaled one
    origin: np.ndarray  # (frame, xy), of the steadied picture in the file's


def projections_of(video: PathLike) -> Projections:
    """Of whoever moves most."""
    return people_in(video)[0]


def people_in(video: PathLike, zoom: float = 1.0) -> list[Projections]:
    """Extract each person's, at this many times the usual size, unless a file with the same content has been seen."""
    kept = cache_folder() / "features" / f"{digest(video)}-{_VERSION}-{zoom:g}.npz"
    fields = Projections._fields
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(kept) as arrays:
        return [Projections(*(arrays[f"{name}{n}"] for name in fields)) for n in range(len(arrays) // len(fields))]
    people = extract(_steady(video), zoom)
    arrays = {f"{name}{n}": array for n, person in enumerate(people) for name, array in person._asdict().items()}
    with suppress(OSError), keeping(kept) as scratch:  # a cache that cannot be written only costs time
        np.savez(scratch, **arrays)
    return people


def extract(pictures: Iterable[Picture], zoom: float = 1.0) -> list[Projections]:
    """The pictures must come at `FPS`. From one stretch to the next, each person is the one who was nearest."""
    stretches: list[dict[int, Projections]] = []
    last_place: dict[int, float] = {}
    first = 0
    for stretch in _stretches(pictures):
        people = _projected(stretch, first, zoom)
        places = [np.median(person.poses[:, 0]) * person.pixel[0] if len(person.poses) else 0.0 for person in people]
        numbers = _continued(places, last_place)
        last_place |= dict(zip(numbers, places, strict=True))
        stretches.append(dict(zip(numbers, people, strict=True)))
        first += len(stretch)
    return sorted((_joined(stretches, number) for number in last_place), key=lambda person: -len(person.dynamics))


def _stretches(pictures: Iterable[Picture]) -> Iterator[list[tuple[Picture, np.ndarray]]]:
    """Grey pictures with their masks. The last of a view joins the one before, if it is short."""
    greys = (
        (picture._replace(image=cv2.cvtColor(picture.image, cv2.COLOR_RGB2GRAY)), mask)
        for picture, mask in with_foreground(pictures)
    )
    for _, of_one_shape in groupby(greys, lambda pair: pair[1].shape):
        view = iter(of_one_shape)
        stretch = list(islice(view, STRETCH))
        while stretch:
            following = list(islice(view, STRETCH))
            if len(following) < STRETCH // 3:
                stretch = stretch + following
                following = []
            yield stretch
            stretch = following


def _continued(places: list[float], last_place: dict[int, float]) -> list[int]:
    newcomers = np.full((len(places), len(places)), 1e6)
    distances = np.abs(np.subtract.outer(places, list(last_place.values())))
    columns = linear_sum_assignment(np.hstack([distances, newcomers]))[1]
    numbers = count(len(last_place))
    return [int(column) if column < len(last_place) else next(numbers) for column in columns]


def _joined(stretches: list[dict[int, Projections]], number: int) -> Projections:
    pieces = []
    for people in stretches:
        other = next(iter(people.values()))
        absent = Projections(other.dynamics[:0], other.flow[:, :0], other.poses[:0], other.gradients[:, :0], *other[4:])
        pieces.append(people.get(number, absent))
    return Projections(*(np.concatenate(column, int(column[0].ndim == 3)) for column in zip(*pieces, strict=True)))


def _projected(stretch: list[tuple[Picture, np.ndarray]], first: int, zoom: float) -> list[Projections]:
    """Each person is seen alone, before the background."""
    pictures = [picture for picture, _ in stretch]
    grey = np.array([picture.image for picture in pictures])
    masks = np.array([mask for _, mask in stretch])
    changed = _changed(grey) if len(grey) >= LEAST_FRAMES else np.zeros_like(grey, bool)
    people = territories(changed)
    if len(people) == 1:
        return [_project(grey, masks, changed, pictures, first, zoom)]
    still = np.median(grey[::6], axis=0).astype(np.uint8)
    projections = []
    for cells in people:
        theirs = np.vstack([cells, cells[-1:]])[:, None]
        alone = np.where(theirs, grey, still)
        projections.append(_project(alone, masks * theirs, changed & cells[:, None], pictures, first, zoom))
    return projections


def _steady(video: PathLike) -> Iterator[Picture]:
    """Pictures at `FPS`, each a blend of the two around its time."""
    before = None
    frame = 0
    for picture in read_video(video, SIZE):
        before = before or picture
        while frame / FPS <= picture.time + 1e-3 and picture.time - before.time < 10:
            share = min(1.0, (frame / FPS - before.time) / max(picture.time - before.time, 1e-9))
            yield picture._replace(image=cv2.addWeighted(picture.image, share, before.image, 1 - share, 0))
            frame += 1
        if picture.time - before.time >= 10:
            raise InputError(f"{video} stops for {picture.time - before.time:.0f} seconds; cut it there")
        before = picture


def _project(
    grey: np.ndarray, masks: np.ndarray, changed: np.ndarray, pictures: list[Picture], first: int, zoom: float
) -> Projections:
    height = _moving_size(changed)
    near = surroundings(masks.max(0), int(0.3 * height)) if height >= LEAST_HEIGHT else None
    scale = 1.0
    if near is None or min(grey[0][near].shape) < LEAST_HEIGHT:
        grey = masks = np.zeros((2, 32, 32), np.uint8)
        corner = np.zeros(2)
    else:
        scale = min(zoom * HEIGHT / height, float(np.sqrt(MOST_PIXELS / grey[0][near].size)))
        size = [max(32, round(scale * size)) for size in grey[0][near].shape[::-1]]
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        grey, masks = (
            np.array([cv2.resize(one[near], size, interpolation=method) for one in stack]) for stack in (grey, masks)
        )
        corner = scale * np.array([near[1].start, near[0].start])
        masks = (masks > 127).view(np.uint8)
    (dynamics, flow) = find_cuboids(grey)
    (poses, gradients) = find_edges(grey, masks)
    origin = (*corner, first)
    pixel = np.array([picture.zoom for picture in pictures]) / scale
    shift = np.array([np.multiply(picture.shift, picture.zoom) for picture in pictures])
    return Projections(
        dynamics + origin, flow.astype(np.float16), poses + origin, gradients.astype(np.float16), pixel, shift
    )


def _moving_size(changed: np.ndarray) -> float:
    """The height that motion sweeps in two seconds or, for outstretched arms, its width, up to twice that."""
    changed = changed & _busy(changed.sum(0))
    spans = np.array_split(changed.sum(2), max(1, len(changed) // (2 * FPS)))
    heights = _extents(np.array([span.sum(0) for span in spans]))
    widths = _extents(changed.sum(1))
    return float(np.clip(np.quantile(widths, 0.8), np.median(heights), 2 * np.median(heights))) if len(heights) else 0.0


def _busy(changes: np.ndarray) -> np.ndarray:
    """The main regions of a (row, column) count, without the specks that compression and a moving camera leave."""
    _, region = cv2.connectedComponents(cv2.dilate((changes > 1).view(np.uint8), np.ones((3, 3), np.uint8)))
    totals = np.bincount(region.ravel(), changes.ravel())
    totals[0] = 0
    return (totals >= LEAST_REGION * totals.max())[region]


def _changed(grey: np.ndarray) -> np.ndarray:
    """Where each frame differs from the next by more than noise, or the camera's shake, would explain.

    The background will not do here, since a body that only sways would come and go against it.
    """
    change = np.array([cv2.medianBlur(cv2.absdiff(one, two), 3) for one, two in pairwise(grey)])
    still = np.median(grey[::6], axis=0).astype(np.uint8)
    contrast = cv2.morphologyEx(still, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).astype(np.float32) + 4
    edges = contrast >= np.quantile(contrast, 0.8)
    noise = max(LEAST_CHANGE, 3.5 * np.median(change[::3, ::2, ::2]))
    return np.array(
        [
            difference > np.maximum(noise, 6 * np.median(difference[edges] / contrast[edges]) * contrast)
            for difference in change
        ]
    )


def _extents(counts: np.ndarray) -> np.ndarray:
    """The length of each well filled histogram, less its outermost."""
    totals = counts.cumsum(1)
    totals = totals[totals[:, -1] > 0.2 * np.quantile(totals[:, -1], 0.9)]
    return ((totals > 0.01 * totals[:, -1:]) & (totals < 0.99 * totals[:, -1:])).sum(1)
