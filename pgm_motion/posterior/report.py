"""One self-contained HTML page about a posterior: what its model says, and how well the chains agree."""

from typing import NamedTuple

import arviz_plots
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader

from pgm_motion.plumbing.files import PathLike, replacing
from pgm_motion.posterior.diagnostics import DISAGREEMENT, LEAST_DRAWS, diagnose, indicators
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.page import Image, Page, as_image

ENOUGH_DRAWS = 100
MOST_TRACES = 6
MOST_QUANTITIES = 500
MOST_TABLE_ROWS = 200


class ChainReport(NamedTuple):
    verdict: str
    trouble: bool = False
    table: pd.DataFrame | None = None
    traces: Image | None = None


def write_page(page: Page, posterior: xr.DataTree, path: PathLike) -> None:
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    environment.filters["cells"] = _cells
    environment.globals["most_rows"] = MOST_TABLE_ROWS
    template = environment.get_template("report.html")
    text = template.render(page=page, recipe=posterior.attrs.get("recipe", ""), sampling=_sampling(posterior))
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _cells(table: pd.DataFrame) -> list[list[str]]:
    def text(cell: object) -> str:
        if isinstance(cell, bool):
            return "yes" if cell else "no"
        if not isinstance(cell, float):
            return str(cell)
        return "" if np.isnan(cell) else f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"

    return [[text(cell) for cell in row] for row in table.head(MOST_TABLE_ROWS).itertuples(index=False)]


def _sampling(posterior: xr.DataTree) -> ChainReport:
    if "posterior" not in posterior.children:
        return ChainReport("")
    if not posterior.attrs.get("markov_chains"):
        return ChainReport("The draws are independent, so R-hat would say nothing of them.")
    if group(posterior, "posterior").sizes["draw"] < LEAST_DRAWS:
        return ChainReport("There are too few draws for convergence diagnostics.")
    table = diagnose(posterior, most=MOST_QUANTITIES)
    trouble = _trouble(posterior, table)
    verdict = trouble or "The chains agree with one another, and have mixed well."
    return ChainReport(verdict, bool(trouble), table.reset_index(), _traces(posterior, table))


def _trouble(posterior: xr.DataTree, table: pd.DataFrame) -> str:
    stats = group(posterior, "sample_stats") if "sample_stats" in posterior.children else xr.Dataset()
    diverging = int(stats["diverging"].sum()) if "diverging" in stats else 0
    if group(posterior, "posterior").sizes["chain"] < 2:
        return "There is only one chain, so convergence cannot be judged. Run several."
    if table["disagreeing"].any():
        site = table["r_hat"].idxmax()
        return (
            f"The chains disagree (R-hat over {DISAGREEMENT}) on {table['disagreeing'].sum():,} quantities, "
            f"most of all {site}[{table['worst'][site]}]. Do not trust those; run longer chains."
        )
    if diverging:
        return f"The chains agree, but {diverging:,} draws diverged, so the posterior may be biased."
    if table["ess"].min() < ENOUGH_DRAWS:
        return f"The chains agree, but some estimates rest on only {table['ess'].min():.0f} effective draws."
    return ""


def _traces(posterior: xr.DataTree, table: pd.DataFrame) -> Image | None:
    worst = table[table["varying"] > 0].sort_values("r_hat", ascending=False).head(MOST_TRACES)
    if worst.empty:
        return None
    varying = group(indicators(posterior, most=MOST_QUANTITIES), "posterior")
    series = {
        f"{name}[{cell}]".replace("/", " "): varying[name].sel({f"{name}_quantity": cell}, drop=True)
        for name, cell in worst["worst"].items()
    }
    size = {"figsize": (10, 2.2 * -(-len(series) // 3)), "layout": "constrained"}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(series)})
    plots = arviz_plots.plot_trace(tree, backend="matplotlib", col_wrap=3, figure_kwargs=size)
    figure = plots.viz["figure"].item()
    plt.close(figure)
    return as_image(figure, "Each chain's trace of the quantity with the worst R-hat in each site.")
