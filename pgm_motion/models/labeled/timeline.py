"""A picture of when a model's parts are seen."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pgm_motion.posterior.groups import by_individual


def plot_timeline(posterior: xr.DataTree) -> Figure:
    """Draw, against the frame, the log odds of a body and the probability that each part is seen."""
    marginals = by_individual(posterior)
    frames = marginals["frame"].values
    prefixes = [f"{individual}:" * (marginals.sizes["individual"] > 1) for individual in marginals["individual"].values]
    parts = [prefix + part for prefix in prefixes for part in marginals["part"].values]
    step = 1 + len(frames) // 3000  # a long recording has more frames than the picture has pixels
    missing = marginals["missing"].coarsen(frame=step, boundary="pad").mean().transpose("individual", "part", "frame")
    figure = Figure(figsize=(10, 2.4 + 0.16 * len(parts)), layout="constrained")
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=[1.5, 0.3 + 0.16 * len(parts)])
    top.plot(marginals["log_odds"].values.T[::step], ".", ms=3)
    top.axhline(0, color="0.5", lw=0.8)
    top.set_ylabel("log odds")
    image = bottom.imshow(
        1 - missing.values.reshape(len(parts), -1), aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
    )
    bottom.set_yticks(range(len(parts)), parts, fontsize=8, parse_math=False)
    ticks = np.unique(np.linspace(0, len(frames) - 1, 9).astype(int))
    bottom.set(xticks=ticks / step, xticklabels=frames[ticks], xlabel="frame")
    figure.colorbar(image, ax=bottom, label="P(seen)", pad=0.01)
    return figure
