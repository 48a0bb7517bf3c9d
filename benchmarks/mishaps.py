"""What goes wrong in a lab. Each takes (frame, marker, xyz) millimetres, and appends the points that have no name."""

import numpy as np

DROP = 0.5  # millimetres a frame, a frame: gravity at about 140 Hz


def leaving_the_volume(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """High markers are lost first at either end of the walk, and the floor has a dozen reflections."""
    ground = poses[..., :2] - np.nanmean(poses[..., :2], (0, 1))
    distance = np.linalg.norm(ground, axis=2) + 0.4 * poses[..., 2] + rng.normal(0, 60, poses.shape[:2])
    shown = np.where((distance > np.nanquantile(distance, 0.85))[..., None], np.nan, poses)
    floor = rng.uniform(np.nanmin(poses, (0, 1)), np.nanmax(poses, (0, 1)), (12, 3)) * (1, 1, 0)
    return np.hstack([shown, floor + rng.normal(0, 0.3, (len(poses), 12, 3))])


def coming_off(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A marker drops halfway through. Once it is 15 cm from its place, it is no longer that marker."""
    marker = rng.choice(np.flatnonzero(np.isfinite(poses).all((0, 2)) & (np.nanmin(poses[..., 2], 0) > 600)))
    since = (np.arange(len(poses)) - len(poses) // 2).clip(0)
    path = poses[np.arange(len(poses)) - since, marker] - (0, 0, DROP / 2) * since[:, None] ** 2
    path[:, 2] = path[:, 2].clip(10)
    path += rng.normal(0, 0.2, path.shape)
    has_left = (np.linalg.norm(path - poses[:, marker], axis=1) > 150).cumsum()[:, None] > 0
    points = np.hstack([poses, np.where(has_left, path, np.nan)[:, None]])
    points[:, marker] = np.where(has_left, np.nan, path)
    return points


def wearing_a_spare(poses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """It sits 5 cm from a marker that is hidden for most of the trial."""
    marker = rng.choice(np.flatnonzero(np.isfinite(poses).all((0, 2))))
    offsets = poses - poses[:, [marker]]
    lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
    steadiest = np.argsort(lengths[..., 0].std(0))[1]
    points = np.hstack([poses, poses[:, [marker]] + 50 * offsets[:, [steadiest]] / lengths[:, [steadiest]]])
    points[len(poses) // 5 : -len(poses) // 5, marker] = np.nan
    return points


MISHAPS = {"Leaving the volume": leaving_the_volume, "A marker comes off": coming_off, "A spare": wearing_a_spare}
