"""What the report says of a switching system."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from pgm_motion.models.switching.fitted import FittedSwitching
from pgm_motion.posterior.groups import DOUBT, group
from pgm_motion.posterior.page import Page, as_image

MOST_CHANNELS = 8
SAME_OPTIMUM = 3.0  # nats between two restarts


def switching_page(posterior: xr.DataTree) -> Page:
    fitted = FittedSwitching.from_tree(posterior.children["model"])
    chances = group(posterior, "marginals")["regime_probability"].values
    regime = chances.argmax(1)
    agreeing = sum(score > max(fitted.restarts) - SAME_OPTIMUM for score in fitted.restarts)
    shares = {"regime": np.arange(chances.shape[1]), "share of steps": chances.mean(0)}
    return Page(
        title=f"Regimes in {posterior.attrs['source']}",
        verdict=[
            f"{len(set(regime))} regimes are used, with {np.count_nonzero(np.diff(regime)):,} switches.",
            f"{(chances.max(1) < DOUBT).sum():,} of {len(regime):,} steps are under {DOUBT:.0%} sure.",
            f"{agreeing} of {len(fitted.restarts)} restarts of the fit reached its likelihood.",
            *([] if fitted.converged else ["The fit had not converged; give it more iterations."]),
        ],
        pictures=[as_image(plot_regimes(posterior), "The channels, over each regime's probability.")],
        estimates=pd.DataFrame(shares | {"chance of staying": fitted.system.transition.diagonal()}),
    )


def plot_regimes(posterior: xr.DataTree) -> Figure:
    """Draw the first channels against the step, over each regime's probability."""
    chances = group(posterior, "marginals")["regime_probability"]
    steps = chances["step"].values
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=[2, 1])
    top.plot(steps, group(posterior, "observed_data")["observations"].values[:, :MOST_CHANNELS], lw=0.8)
    extent = (steps[0] - 0.5, steps[-1] + 0.5, chances.sizes["regime"] - 0.5, -0.5)
    bottom.imshow(chances.values.T, aspect="auto", cmap="Blues", vmin=0, vmax=1, extent=extent, interpolation="nearest")
    bottom.set(xlabel="step", ylabel="regime", yticks=range(chances.sizes["regime"]))
    return figure
