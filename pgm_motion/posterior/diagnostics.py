"""ArviZ's convergence diagnostics, made safe for labels.

A label's index has no order, so its mean and R-hat mean nothing; whether it takes a given value does. And a quantity
that never changes, as a confident label does not, has no R-hat, and breaks some of ArviZ's plots.
"""

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.posterior.groups import SAMPLE, group

MOST_QUANTITIES = 2000
DISAGREEMENT = 1.1  # the R-hat above which chains have not mixed
MOST_DIVERGING = 0.01
HEAVY_TAIL = 0.7  # the Pareto shape above which importance weights show a guide to be poor
LEAST_DRAWS = 4  # for split R-hat


def indicators(posterior: xr.DataTree, *, most: int = MOST_QUANTITIES) -> xr.DataTree:
    """Return a tree of the quantities that vary, on which every ArviZ diagnostic and plot works.

    Each site becomes (chain, draw, `<site>_quantity`). An unordered one gives an indicator for each value that it
    took. A site with over `most` quantities keeps those on which the chains differ most.
    """
    sites = {name: _varying(site, most) for name, site in group(posterior, "posterior").data_vars.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset({name: site for name, site in sites.items() if site.size})})


def diagnose(posterior: xr.DataTree, *, most: int = MOST_QUANTITIES) -> pd.DataFrame:
    """For each site: how many quantities vary, their worst split R-hat and effective sample size, and where.

    R-hat is infinite where chains never left different values. It is NaN where nothing varies, there is one chain, or
    the draws are independent, as a guide's are however wrong it is.
    """
    varying = group(indicators(posterior, most=most), "posterior")
    rows = {}
    for name in group(posterior, "posterior").data_vars:
        rows[name] = {"varying": 0, "disagreeing": 0, "r_hat": np.nan, "ess": np.nan, "worst": ""}
        if name in varying and varying.sizes["draw"] >= LEAST_DRAWS:
            site = varying[name]
            with np.errstate(all="ignore"):
                ess = arviz_stats.ess(site, method="mean", sample_dims=SAMPLE).to_numpy()
                r_hat = arviz_stats.rhat(site, method="split", sample_dims=SAMPLE).to_numpy()
            if site.sizes["chain"] > 1:
                r_hat = np.where(np.isnan(r_hat) | (r_hat > 1e6), np.inf, r_hat)
            if not posterior.attrs.get("markov_chains", True):
                r_hat = np.full_like(r_hat, np.nan)
            worst = str(site[site.dims[-1]].values[r_hat.argmax()])
            counts = {"varying": len(ess), "disagreeing": int((r_hat > DISAGREEMENT).sum())}
            rows[name] = counts | {"r_hat": r_hat.max(), "ess": np.nanmin(ess), "worst": worst}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("site")


def doubts_about(posterior: xr.DataTree) -> list[str]:
    """Sentences that say why not to trust the posterior of a fit's parameters."""
    doubts = []
    table = diagnose(posterior)
    if (table["r_hat"] > DISAGREEMENT).any():
        worst = f"{table['r_hat'].idxmax()} has an R-hat of {table['r_hat'].max():.2f}"
        doubts.append(f"the chains disagree ({worst}); the model may have more to learn than the data can tell apart")
    statistics = group(posterior, "sample_stats")
    if "diverging" in statistics and (share := float(statistics["diverging"].mean())) > MOST_DIVERGING:
        doubts.append(f"{share:.0%} of the draws diverged; raise target_accept_prob, or narrow the priors")
    if (shape := posterior.attrs.get("pareto_k", 0)) > HEAVY_TAIL:
        doubts.append(
            f"the posterior is not Gaussian (Pareto k is {shape:.1f}), so its intervals may be short; use nuts"
        )
    return doubts


def _varying(site: xr.DataArray, most: int) -> xr.DataArray:
    site = site.transpose(*SAMPLE, ...)
    values = site.to_numpy().reshape(*site.shape[:2], -1)
    cells = np.flatnonzero((values != values[:1, :1]).any((0, 1)))
    suffixes = None
    if site.attrs.get("unordered"):
        cells = _most_different(values[..., cells] == values[:1, :1, cells], cells, most)
        pairs = [(cell, value) for cell in cells for value in np.unique(values[..., cell])]
        cells, taken = np.array(pairs, int).reshape(-1, 2).T
        series = values[..., cells] == taken
        suffixes = [f"={value}" for value in taken]
    else:
        series = values[..., cells]
    kept = _most_different(series, np.arange(len(cells)), most)
    places = np.unravel_index(cells, site.shape[2:] or (1,))
    axes = [site[dim].to_numpy()[index] for dim, index in zip(site.dims[2:], places, strict=False)]
    names = [", ".join(str(axis[n]) for axis in axes) + (suffixes[n] if suffixes else "") for n in kept]
    dim = f"{site.name}_quantity"
    coords = {dim: np.array(names, str)} | {name: site[name] for name in SAMPLE}
    return xr.DataArray(series[..., kept].astype(float), coords, (*SAMPLE, dim))


def _most_different(series: np.ndarray, names: np.ndarray, most: int) -> np.ndarray:
    """The names of at most `most` (chain, draw, name) series, by the share of their variance between chains."""
    if len(names) <= most:
        return names
    between = series.mean(1).var(0) / series.var((0, 1))
    return np.sort(names[np.argsort(-between)[:most]])
