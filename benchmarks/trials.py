"""How a whole trial's time grows with its points and parts."""

import warnings

import numpy as np
from displays import data_folder
from markers import XYZ, hidden, recording_of
from timing import milliseconds

import pgm_motion as pgm


def seconds(parts: int, reflections: int) -> float:
    """For 20 s of a chain of four-marker clusters that bends as it moves, among still reflections."""
    rng = np.random.default_rng(0)
    time = np.arange(2400)[:, None] / 120
    turn = np.exp(1j * (0.3 * np.sin(time * rng.uniform(1, 4, parts // 4))).cumsum(1)).repeat(4, 1)
    offsets = rng.normal(0, 60, (3, parts))
    flat = 100 * time + 50 * turn.cumsum(1)[:, ::4].repeat(4, 1) + turn * (offsets[0] + 1j * offsets[1])
    poses = np.stack([flat.real, flat.imag, 1000 + offsets[2] + 0 * time], -1)
    still = np.broadcast_to(rng.uniform(-4000, 4000, (reflections, 3)) * (1, 1, 0), (len(time), reflections, 3))
    names = [f"m{number}" for number in range(parts)]
    points = np.hstack([hidden(poses, rng), still])
    trial = recording_of(points + rng.normal(0, 0.3, points.shape), names + [""] * reflections)
    fitted = pgm.fit(pgm.models.Body(), recording_of(poses[:200] + rng.normal(0, 0.3, (200, parts, 3)), names))
    return milliseconds(lambda: pgm.infer(fitted, trial, draws=0), 5) / 1000


def dancing(reflections: int) -> float:
    fitted = pgm.fit(pgm.models.Body(), data_folder() / "markers/cmu_85_02.c3d")
    rng = np.random.default_rng(0)
    poses = hidden(pgm.read(data_folder() / "markers/cmu_85_12.c3d").poses(fitted.parts, XYZ), rng)
    floor = rng.uniform(-4000, 4000, (reflections, 3)) * (1, 1, 0) + rng.normal(0, 0.3, (len(poses), reflections, 3))
    trial = recording_of(np.hstack([poses, floor]), [*fitted.parts, *[""] * reflections])
    return milliseconds(lambda: pgm.infer(fitted, trial, draws=0), 3) / 1000


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seconds(12, 0)  # which compiles
    print(f"ten times the points in a frame take {seconds(40, 360) / seconds(40, 0):.1f} times the time")
    print(f"on a fast dance, they take {dancing(369) / dancing(0):.1f} times the time")
    print(f"120 parts take {seconds(120, 0) / seconds(12, 0):.1f} times the time of 12")
