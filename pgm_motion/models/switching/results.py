"""A sequence's regimes and states as an ArviZ tree, and as a table."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.channels import Channels
from pgm_motion.models.switching.fitted import FittedSwitching
from pgm_motion.models.switching.paths import first_switches, sweep
from pgm_motion.posterior.groups import (
    CHAINS,
    SAMPLE,
    UNORDERED,
    constant_likelihood,
    group,
    posterior_tree,
    usual_draws,
)
from pgm_motion.workers import in_parallel

WARMUP = 20  # sweeps; chains start from the smoother's answer, so few are needed


def switching_tree(fitted: FittedSwitching, data: Channels, draws: int | None, seed: int) -> xr.DataTree:
    """The marginals are the smoother's. The draws are Markov chains in the program itself, and so check them."""
    steps = {"step": data.first + np.arange(len(data.values))}
    smoothed = fitted.smooth(data.values)
    named = {"channel": data.names} if data.names else {}
    groups: dict[str, xr.Dataset | xr.DataTree] = {
        "marginals": smoothed.drop_vars("log_likelihood").assign_coords(steps),
        "observed_data": xr.Dataset({"observations": (("step", "channel"), data.values)}, steps | named),
        "model": fitted.to_tree(),
    }
    draws = usual_draws(smoothed["mean"].size) if draws is None else draws

    def chain(number: int) -> list[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, number])
        switches = first_switches(smoothed["regime_probability"].values, rng)
        path = []
        for done in range(WARMUP + draws):
            switches, states = sweep(fitted.system, data.values, switches, rng)
            if done >= WARMUP:
                path.append((switches, states))
        return path

    if draws:
        paths = list(in_parallel(chain, range(CHAINS)))
        sites = {
            "switches": ((*SAMPLE, "step"), [[switches for switches, _ in path] for path in paths], UNORDERED),
            "states": ((*SAMPLE, "step", "state"), [[states for _, states in path] for path in paths]),
        }
        groups["posterior"] = xr.Dataset(sites, steps)
        groups["log_likelihood"] = constant_likelihood(
            "observations", smoothed["log_likelihood"].assign_coords(steps), draws
        )
    return posterior_tree(groups, "switching", data.source, "GPB2 and Gibbs sampling", markov_chains=1)


def regime_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each step: its likeliest regime with that one's probability, and the state's mean."""
    marginals = group(posterior, "marginals")
    chances = marginals["regime_probability"].values
    columns = {
        "frame": marginals["step"].values,
        "regime": chances.argmax(1),
        "regime_probability": chances.max(1).round(6),
    }
    return pd.DataFrame(columns | {f"state_{axis}": mean for axis, mean in enumerate(marginals["mean"].values.T)})
