"""The likelihood of other people's walks under hand-made, greedy and MCMC graphs (Fanti 3.4.1)."""

import time
from pathlib import Path

import numpy as np
from displays import walks
from page import header
from scipy.special import logsumexp

import pgm_motion as pgm
from pgm_motion.models.body.frames.gaussian.beliefs import rescore
from pgm_motion.models.scene import CompleteScene


def log_density(fitted: pgm.models.GaussianBody, walk: pgm.Recording) -> np.ndarray:
    """Of each frame's joints under their true labels, with the phase and the globals integrated out."""
    scene = CompleteScene(presence=1, detection=1, centroid_sd=(1, 1), window=(1, 1), clutter=1)
    frames = fitted.frames_of(walk)
    labels = np.tile([walk.parts.index(name) for name in fitted.parts], (len(frames), 1))
    scored = rescore(fitted.families(scene), fitted.displays(frames, scene), np.arange(len(frames)), labels)
    return logsumexp(scored.score.reshape(len(frames), -1), axis=1)


if __name__ == "__main__":
    training, testing = walks("train"), walks("test")
    by_hand = pgm.declare(Path(__file__).parents[1] / "models/song-triangulated.toml").graph
    options = {"No arcs": {"fan_in": 0}, "By hand": {"graph": by_hand}} | {
        f"{structure}, {'decomposable' if decomposable else 'loopy'}": {
            "structure": structure,
            "decomposable": decomposable,
        }
        for decomposable in (True, False)
        for structure in ("greedy", "mcmc")
    }
    print(header("Graph", "Training", "Other people", "Seconds"))
    for name, settings in options.items():
        start, fitted = time.perf_counter(), pgm.fit(pgm.models.Body(**settings), training)
        means = [np.concatenate([log_density(fitted, walk) for walk in each]).mean() for each in (training, testing)]
        print(f"| {name} | {means[0]:.1f} | {means[1]:.1f} | {time.perf_counter() - start:.0f} |", flush=True)
