"""One self-contained HTML page about a posterior: the verdict, the doubtful frames, diagnostics and plots."""

from typing import Any

import arviz_plots
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader

from pgm_motion.files import PathLike, replacing
from pgm_motion.posterior.diagnostics import DISAGREEMENT, LEAST_DRAWS, diagnose, indicators
from pgm_motion.posterior.embedding import MOST_ROWS, as_image, as_table
from pgm_motion.posterior.groups import checked, group
from pgm_motion.posterior.pages import PAGES

ENOUGH_DRAWS = 100
MOST_TRACES = 6


def write_report(posterior: xr.DataTree, path: PathLike) -> None:
    """Write the page for a posterior from `infer` or `to_datatree`. It needs no network."""
    with plt.rc_context({"text.parse_math": False}):
        content = PAGES.get(checked(posterior).attrs.get("kind", ""), _general)(posterior)
        content["sampling"] = content.get("sampling") or _sampling(posterior)
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
    with replacing(path) as scratch:
        scratch.write_text(template.render(recipe=posterior.attrs.get("recipe", ""), **content), encoding="utf-8")


def _general(posterior: xr.DataTree) -> dict[str, Any]:
    rows = []
    for name, site in group(posterior, "posterior").data_vars.items():
        values = site.to_numpy().reshape(site.sizes["chain"] * site.sizes["draw"], -1)
        for place, column in zip(np.ndindex(site.shape[2:]), values.T[:MOST_ROWS], strict=False):
            if site.attrs.get("unordered") or np.isin(column, (0, 1)).all():
                shares = pd.Series(column).value_counts(normalize=True).head(4)
                estimate = ", ".join(f"{value:g}: {share:.0%}" for value, share in shares.items())
            else:
                low, high = np.quantile(column.astype(float), [0.05, 0.95])
                estimate = f"mean {column.mean():.3g}, 90% within {low:.3g} to {high:.3g}"
            rows.append((f"{name}{list(place) if place else ''}", estimate))
    return {
        "title": "Posterior of a Pyro model",
        "verdict": [f"The posterior has {len(group(posterior, 'posterior').data_vars)} sites."],
        "estimates": as_table(pd.DataFrame(rows, columns=["site", "posterior"])),
    }


def _sampling(posterior: xr.DataTree) -> dict[str, Any]:
    if "posterior" not in posterior.children or group(posterior, "posterior").sizes["draw"] < LEAST_DRAWS:
        return {"verdict": "There are too few draws for convergence diagnostics.", "trouble": False}
    markov = bool(posterior.attrs.get("markov_chains"))
    table = diagnose(posterior, most=500 if markov else 100)
    stats = group(posterior, "sample_stats") if "sample_stats" in posterior.children else xr.Dataset()
    diverging = int(stats["diverging"].sum()) if "diverging" in stats else 0
    trouble = markov
    if not markov:
        verdict = (
            "The draws are independent, so the diagnostics show only that they are; they cannot vouch for the fit."
        )
    elif group(posterior, "posterior").sizes["chain"] < 2:
        verdict = "There is only one chain, so convergence cannot be judged. Run several."
    elif table["disagreeing"].any():
        where = table["r_hat"].idxmax()
        verdict = (
            f"The chains disagree (R-hat over {DISAGREEMENT}) on {table['disagreeing'].sum():,} quantities, "
            f"most of all {where}[{table['worst'][where]}]. Do not trust those; run longer chains."
        )
    elif diverging:
        verdict = f"The chains agree, but {diverging:,} draws diverged, so the posterior may be biased."
    elif table["ess"].min() < ENOUGH_DRAWS:
        verdict = f"The chains agree, but some estimates rest on only {table['ess'].min():.0f} effective draws."
    else:
        verdict, trouble = "The chains agree with one another, and have mixed well.", False
    return {
        "verdict": verdict,
        "trouble": trouble,
        "table": as_table(table.reset_index()),
        "traces": _traces(posterior, table),
    }


def _traces(posterior: xr.DataTree, table: pd.DataFrame) -> dict[str, str] | None:
    worst = table[table["varying"] > 0].sort_values("r_hat", ascending=False).head(MOST_TRACES)
    if worst.empty:
        return None
    varying = group(indicators(posterior, most=500 if posterior.attrs.get("markov_chains") else 100), "posterior")
    series = {
        f"{name}[{cell}]".replace("/", " "): varying[name].sel({f"{name}_quantity": cell}, drop=True)
        for name, cell in worst["worst"].items()
    }
    size = {"figsize": (10, 2.2 * -(-len(series) // 3)), "layout": "constrained"}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(series)})
    plots = arviz_plots.plot_trace(tree, backend="matplotlib", col_wrap=3, figure_kwargs=size)
    return as_image(plots.viz["figure"].item(), "Each chain's trace of the quantity with the worst R-hat in each site.")
