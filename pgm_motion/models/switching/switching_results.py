"""A sequence's regimes and states as a table."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.posterior.groups import group


def regime_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each step: its likeliest regime with that one's probability, and the state's mean."""
    marginals = group(posterior, "marginals")
    chances = marginals["regime_probability"].values
    columns = {
        "frame": marginals["step"].values,
        "regime": chances.argmax(1),
        "regime_probability": chances.max(1).round(6),
    }
    means = marginals["mean"].values.T if "mean" in marginals else np.empty(0)
    return pd.DataFrame(columns | {f"state_{axis}": mean for axis, mean in enumerate(means)})
