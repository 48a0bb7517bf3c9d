"""Learn three parts that recur among clutter, each with a look of its own, and find them again."""

import numpy as np
import pandas as pd

import pgm_motion as pgm

rng = np.random.default_rng(0)
parts = np.array([[0, 0, -2], [6, 1, 0], [2, 7, 2]])  # x, y and shade
frames = []
for frame in range(30):
    placed = parts + np.array([*rng.uniform(0, 40, 2), 0]) + rng.normal(0, [0.5, 0.5, 0.1], parts.shape)
    clutter = rng.uniform([0, 0, -4], [45, 45, 4], (5, 3))
    frames.append(
        pd.DataFrame(np.vstack([placed, clutter]), columns=["x", "y", "appearance_shade"]).assign(frame=frame)
    )
examples = pd.concat(frames)

fitted = pgm.fit(pgm.models.Constellation(spaces={"picture": pgm.models.Space(parts=3)}), examples)
posterior = pgm.infer(fitted, examples)
print(pgm.posterior.labeled_points(posterior).head(8))
pgm.posterior.write_report(posterior, "report.html")
