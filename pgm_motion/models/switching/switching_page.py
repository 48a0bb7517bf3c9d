"""What the report says of a switching system."""

from itertools import permutations

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from pgm_motion.models.switching.fitted_switching import FittedSwitching
from pgm_motion.posterior.groups import DOUBT, group
from pgm_motion.posterior.page import Page, Section, as_image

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
            *[f"{agreeing} of {len(fitted.restarts)} restarts of the fit reached its likelihood."] * bool(agreeing),
            *([] if fitted.converged else ["The fit had not converged; give it more iterations."]),
        ],
        pictures=[as_image(plot_regimes(posterior), "The channels, over each regime's probability.")],
        estimates=pd.DataFrame(shares | {"chance of staying": fitted.system.transition.diagonal()}),
        sections=_further(fitted, posterior),
    )


def _further(fitted: FittedSwitching, posterior: xr.DataTree) -> list[Section]:
    """The parameters beyond the system, with intervals where they have draws."""
    drawn = group(posterior, "constant_data") if "constant_data" in posterior.children else xr.Dataset()
    switches = [f"regime {one} to {other}" for one, other in permutations(range(fitted.declaration.regimes), 2)]
    regimes = [f"regime {regime}" for regime in range(fitted.declaration.regimes)]
    rows = []
    for name, values in fitted.further.items():
        labels = (fitted.declaration.covariates, switches) if name == "effects" else (regimes, fitted.observed_names)
        for place in np.ndindex(values.shape):
            of = [str(own[index] if len(own) else index) for own, index in zip((*labels, ()), place, strict=False)]
            interval = np.quantile(drawn[name].values[:, *place], [0.05, 0.95]) if name in drawn else ()
            rows.append((name, ", ".join(of), values[place], " to ".join(f"{end:.3g}" for end in interval)))
    note = "An effect is what one unit of a covariate adds to the log odds of a switch, against staying."
    table = pd.DataFrame(rows, columns=["parameter", "of", "estimate", "90% within"])
    return [Section("Parameters", note * ("effects" in fitted.further), table)] if rows else []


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
