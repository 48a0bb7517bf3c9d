"""Pictures of constellations, and of the actions that they found."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from pgm_motion.errors import InputError
from pgm_motion.models.actions import FittedActions
from pgm_motion.models.constellation import FittedConstellation
from pgm_motion.posterior.actions import confusion
from pgm_motion.posterior.groups import group

MOST_SHOWN = 12


def plot_constellations(fitted: FittedConstellation | FittedActions) -> Figure:
    """Draw each partial model, in order along the last axis, with ellipses of one deviation. A star is a landmark."""
    if not isinstance(fitted, FittedConstellation | FittedActions):
        raise InputError(f"plot_constellations takes a fitted constellation or actions, not a {type(fitted).__name__}")
    video = isinstance(fitted, FittedActions)
    rows = (
        dict(zip(fitted.names, fitted.constellations, strict=True))
        if isinstance(fitted, FittedActions)
        else {"": fitted}
    )
    rows = dict(list(rows.items())[:MOST_SHOWN])
    columns = min(MOST_SHOWN, max(len(set(each.models)) for each in rows.values()))
    figure = Figure(figsize=(10, 0.3 + len(rows) * min(4, 11 / columns)), layout="constrained")
    panels = figure.subplots(len(rows), columns, sharex="row", sharey="row", squeeze=False)
    for (name, each), axes in zip(rows.items(), panels, strict=True):
        first = np.unique(each.models, return_index=True)[1]
        for ax, landmark in zip(axes, [0, *sorted(first[1:], key=lambda n: each.places[n, -1])], strict=False):
            _draw_model(ax, each, landmark, "frames" if video else "in z")
            ax.yaxis.set_inverted(video)
        for ax in axes[len(first) :]:
            ax.set_axis_off()
        axes[0].set_ylabel(name, parse_math=False)
    return figure


def _draw_model(ax: Axes, fitted: FittedConstellation, landmark: int, unit: str) -> None:
    places, own = fitted.places[:, :2], np.flatnonzero(fitted.models == fitted.models[landmark])
    ax.scatter(places[:, 0], places[:, 1], s=5, color="0.8")
    ax.add_collection(LineCollection([places[[n, fitted.parts[n].parent]] for n in own[1:]], colors="0.4", lw=0.6))
    colour = colormaps["tab10"](fitted.parts[landmark].space % 10)
    for number in own[own > 0]:
        size = 2 * np.sqrt(np.nan_to_num(fitted.parts[number].variance[:2], posinf=0))
        ax.add_patch(
            Ellipse(tuple(places[number]), *size, color=colour, alpha=0.6 * fitted.parts[number].detection, lw=0)
        )
    ax.plot(*places[landmark], "k*", ms=8)
    when = f", {fitted.places[landmark, -1]:+.1f} {unit}" * bool(landmark and len(fitted.deviation) == 3)
    ax.set_title(list(fitted.declaration.spaces)[fitted.parts[landmark].space] + when, fontsize=9, parse_math=False)
    ax.set_aspect("equal")
    ax.tick_params(labelsize=7)


def plot_confusion(posterior: xr.DataTree) -> Figure:
    """Draw `confusion`."""
    counts = confusion(posterior)
    figure = Figure(figsize=(2.5 + 0.42 * counts.shape[1], 1.8 + 0.42 * len(counts)), layout="constrained")
    ax, shares = figure.subplots(), counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(shares), strict=True):
        ax.text(
            column,
            row,
            counts.iat[row, column],
            ha="center",
            va="center",
            color="w" if shares[row, column] > 0.5 else "k",
        )
    ax.set_xticks(range(counts.shape[1]), counts.columns, rotation=45, ha="right", parse_math=False)
    ax.set_yticks(range(len(counts)), counts.index, parse_math=False)
    ax.set(xlabel="verdict", ylabel="folder")
    return figure


def plot_actions(posterior: xr.DataTree, clip: int = 0) -> Figure:
    """Draw each action's probability along a clip. Spans that show none of them are blank."""
    spans = group(posterior, "spans")
    spans, names = spans.isel(span=spans["of_clip"].values == clip), spans["action"].values
    figure = Figure(figsize=(10, 1 + 0.22 * len(names)), layout="constrained")
    ax, shown = figure.subplots(), spans["probability"].where(spans["verdict"].isin(names)).values.T
    edges = np.append(spans["start"], spans["stop"][-1]), np.arange(len(names) + 1) - 0.5
    figure.colorbar(ax.pcolormesh(*edges, shown, cmap="Blues", vmin=0, vmax=1), label="probability", pad=0.01)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_xlabel("seconds")
    ax.invert_yaxis()
    return figure
