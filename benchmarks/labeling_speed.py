"""The default recipe against stock Pyro's `infer_discrete`, and its memory on 100,000 frames.

Pyro gets the relaxed program with the same phases and graph, the scene, that a body is there, and its true centroid,
scale and speed. We get none of those, and also return marginals and samples.
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from displays import walks
from pyro import poutine
from pyro.infer import infer_discrete
from timing import peak_of

import pgm_motion as pgm

FRAMES, PEER_FRAMES, MANY_FRAMES = 10_000, 8, 100_000


def ours(fitted: pgm.models.FittedBody, scene: pgm.models.Scene) -> float:
    shown = fitted.simulate(FRAMES, scene)
    pgm.infer(fitted, shown.table.head(100))
    start = time.perf_counter()
    pgm.infer(fitted, shown, single_frames=True)
    return (time.perf_counter() - start) / FRAMES


def stock(fitted: pgm.models.FittedBody, scene: pgm.models.Scene) -> float:
    program, seconds = fitted.program(scene, relaxed=True), []
    with poutine.trace() as truth:
        shown = program.simulate(PEER_FRAMES, 0)
    for frame, rows in shown.table.groupby("frame"):
        given = {name: truth.trace.nodes[name]["value"][[frame]] for name in ("present", "centroid", "scale", "speed")}
        observed = program.observe(pgm.read(rows))
        start = time.perf_counter()
        with torch.no_grad():
            infer_discrete(poutine.condition(program, given), temperature=0, first_available_dim=-2)(observed)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def whole_command(fitted: pgm.models.FittedBody, scene: pgm.models.Scene) -> tuple[float, float]:
    """Seconds and peak gigabytes of `label`, with all its outputs."""
    with TemporaryDirectory() as folder:
        fitted.save(Path(folder, "model.nc"))
        fitted.simulate(MANY_FRAMES, scene).table.drop(columns="label").to_csv(
            Path(folder, "in.csv"), index=False, float_format="%.5f"
        )
        line = "label model.nc in.csv -o out.csv --scores scores.csv --posterior posterior.nc --single-frames"
        return peak_of(line, folder)


if __name__ == "__main__":
    training = walks("train")
    scene = pgm.models.Scene(presence=1, detection=0.8, clutter=30)
    for phases in (8, None):
        fitted = pgm.fit(pgm.models.Body(phases=phases), training)
        fast, slow = ours(fitted, scene), stock(fitted, scene)
        print(f"{len(fitted.means)} phases: {1 / fast:,.0f} frames/s on {os.cpu_count()} cores;", end=" ")
        print(f"stock Pyro {1000 * slow:.0f} ms a frame; ratio {slow / fast:,.0f}")
    print("label on {:,} frames: {:.0f} s, {:.2f} GB".format(MANY_FRAMES, *whole_command(fitted, scene)))
