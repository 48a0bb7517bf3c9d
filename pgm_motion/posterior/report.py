"""One self-contained HTML page about a posterior: the verdict, the doubtful frames, diagnostics and plots."""

import base64
import io
import json
from typing import Any

import arviz_plots
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from pgm_motion.data.files import PathLike, replacing
from pgm_motion.models.declarations import restore
from pgm_motion.models.gaussian import GaussianBody
from pgm_motion.posterior.diagnostics import DISAGREEMENT, LEAST_DRAWS, diagnose, indicators
from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.moveme_plots import animate_examples, plot_ethogram, plot_trajectories, plot_usage
from pgm_motion.posterior.player import motion_of
from pgm_motion.posterior.plots import plot_frame, plot_phases, plot_timeline
from pgm_motion.posterior.segments import bouts
from pgm_motion.posterior.tables import DOUBT, doubtful_frames, doubtful_spans

ENOUGH_DRAWS = 100
AGREEMENT = 0.5  # between restarts, below which a fit is in doubt
MOST_INDIVIDUALS = 4
MOST_ROWS = 25
MOST_TRACES = 6


def write_report(posterior: xr.DataTree, path: PathLike) -> None:
    """Write the page for a posterior from `infer` or `to_datatree`. It needs no network."""
    with plt.rc_context({"text.parse_math": False}):
        if "segments" in posterior.children:
            content = _movemes(posterior)
        else:
            content = _body(posterior) if "labels" in posterior.children else _general(posterior)
            content["sampling"] = _sampling(posterior)
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
    with replacing(path) as scratch:
        scratch.write_text(template.render(recipe=posterior.attrs.get("recipe", ""), **content), encoding="utf-8")


def _image(figure: Figure, caption: str) -> dict[str, str]:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    plt.close(figure)
    return _embedded(buffer, "png", caption)


def _embedded(buffer: io.BytesIO, kind: str, caption: str) -> dict[str, str]:
    return {"kind": kind, "data": base64.b64encode(buffer.getvalue()).decode(), "caption": caption}


def _table(table: pd.DataFrame) -> dict[str, Any]:
    def text(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return "" if np.isnan(cell) else f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.3g}"

    rows = [[text(cell) for cell in row] for row in table.head(MOST_ROWS * 8).itertuples(index=False)]
    return {"columns": [str(name).replace("_", " ") for name in table], "rows": rows}


def _body(posterior: xr.DataTree) -> dict[str, Any]:
    fitted, marginals = restore(group(posterior, "model")), by_individual(posterior)
    labels = group(posterior, "labels")
    probability, named = labels["probability"].values, labels["label"].values != ""
    present, doubtful = marginals["present"].values.max(0), doubtful_frames(posterior)
    scene = json.loads(posterior.attrs["scene"])
    verdict = [f"A body is probably there in {(present > 0.5).sum():,} of {len(present):,} frames."]
    if named.any():
        verdict.append(
            f"{named.sum():,} of {len(named):,} points got a name. "
            f"If the model suits this recording, about {probability[named].mean():.1%} of those names are right."
        )
    else:
        verdict.append("No point got a name. Check that the model is of this kind of body, seen from the same side.")
    verdict.append(f"{len(doubtful):,} frames have a verdict that is under {DOUBT:.0%} sure.")
    if unsettled := int((~marginals["converged"].values.astype(bool)).sum()):
        verdict.append(f"Loopy propagation did not converge in {unsettled:,} frames.")
    if scene["bodies"] != 1:
        verdict.append(f"There are {scene['bodies']} individuals.")
    if scene["unit"] != 1:
        verdict.append(f"The recording's lengths were taken as {scene['unit']:g} times the model's.")
    pictures = [_image(plot_timeline(posterior), "The evidence for a body, and each part's chance of being seen.")]
    pictures.append(_image(plot_frame(posterior), "The frame that most surely holds a body."))
    seen = (1 - marginals["missing"].values).sum((0, 1), float) / max(float(marginals["present"].sum()), 1e-9)
    linked = marginals.sizes["tracklet"] < (labels["tracklet"].values >= 0).sum()
    return {
        "title": f"Labels for {posterior.attrs['source']}",
        "verdict": verdict,
        "pictures": pictures,
        "doubtful": _table(doubtful.head(MOST_ROWS)),
        "doubtful_pictures": [
            _image(plot_frame(posterior, frame), f"Frame {frame}.") for frame in doubtful["frame"][:2]
        ],
        "spans": _table(doubtful_spans(posterior).head(4 * MOST_ROWS)) if linked else None,
        "motion": motion_of(posterior, fitted) if fitted.dimensions == 3 else None,
        "phases": isinstance(fitted, GaussianBody)
        and _image(plot_phases(fitted), "Each phase, with ellipses of two deviations."),
        "clutter": scene["clutter"],
        "estimates": _table(pd.DataFrame({"part": fitted.parts, "share of bodies in which it is seen": seen})),
    }


def _movemes(posterior: xr.DataTree) -> dict[str, Any]:
    segments, runs, actions = group(posterior, "segments"), bouts(posterior), bouts(posterior, "action")
    verdict = [
        f"{runs['moveme'].nunique()} movemes recur in {len(runs):,} bouts.",
        f"A bout typically lasts {runs['seconds'].median():.2g} s.",
        f"The movemes make up {actions['action'].nunique()} actions.",
    ]
    if unknown := 1 - float(segments["known"].mean()):
        verdict.append(f"{unknown:.1%} of the frames lie in long gaps, where the labels are guesses.")
    agreement, pictures = float(posterior.attrs["agreement"]), []
    judgement = "only roughly; trust the movemes less" if agreement < AGREEMENT else "well"
    restarts = f"Restarts of the fit agree {judgement} (adjusted mutual information {agreement:.2f})."
    for number, individual in enumerate(segments["individual"].values[:MOST_INDIVIDUALS]):
        whose, animation = f"{individual}: " * (segments.sizes["individual"] > 1), io.BytesIO()
        animate_examples(posterior, animation, number)
        pictures += [
            _image(plot_ethogram(posterior, number), f"{whose}The ethogram."),
            _image(
                plot_trajectories(posterior, number),
                f"{whose}The mean trajectories of the most used movemes, each ending in dots.",
            ),
            _embedded(animation, "gif", f"{whose}Typical examples of each, overlaid."),
            _image(plot_usage(posterior, number), f"{whose}Usage, durations, transitions and similarity."),
        ]
    return {
        "title": f"Movemes in {posterior.attrs['source']}",
        "verdict": verdict,
        "sampling": {
            "verdict": "There was one fit, so no restarts to compare." if np.isnan(agreement) else restarts,
            "trouble": agreement < AGREEMENT,
        },
        "pictures": pictures,
        "estimates": _table(actions),
    }


def _general(posterior: xr.DataTree) -> dict[str, Any]:
    rows = []
    for name, site in group(posterior, "posterior").data_vars.items():
        values = site.to_numpy().reshape(site.sizes["chain"] * site.sizes["draw"], -1)
        for place, column in zip(np.ndindex(site.shape[2:]), values.T[:MOST_ROWS], strict=False):
            if site.attrs.get("unordered"):
                shares = pd.Series(column).value_counts(normalize=True).head(4)
                estimate = ", ".join(f"{value}: {share:.0%}" for value, share in shares.items())
            else:
                low, high = np.quantile(column.astype(float), [0.05, 0.95])
                estimate = f"mean {column.mean():.3g}, 90% within {low:.3g} to {high:.3g}"
            rows.append((f"{name}{list(place) if place else ''}", estimate))
    return {
        "title": "Posterior of a Pyro model",
        "verdict": [f"The posterior has {len(group(posterior, 'posterior').data_vars)} sites."],
        "estimates": _table(pd.DataFrame(rows, columns=["site", "posterior"])),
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
        "table": _table(table.reset_index()),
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
    return _image(plots.viz["figure"].item(), "Each chain's trace of the quantity with the worst R-hat in each site.")
