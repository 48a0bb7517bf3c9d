"""Pictures of constellations."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from pgm_motion.errors import InputError
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.fitted import Fitted

MOST_SHOWN = 12


def plot_constellations(fitted: Fitted) -> Figure:
    """Draw each partial model, in order along the last axis, with ellipses of one deviation. A star is a landmark."""
    rows = {"": fitted} if isinstance(fitted, FittedConstellation) else getattr(fitted, "by_name", None)
    if rows is None:
        raise InputError(f"plot_constellations takes a fitted constellation or actions, not a {type(fitted).__name__}")
    video = "" not in rows
    rows = dict(list(rows.items())[:MOST_SHOWN])
    columns = min(MOST_SHOWN, max(len(set(constellation.models)) for constellation in rows.values()))
    figure = Figure(figsize=(10, 0.3 + len(rows) * min(4, 11 / columns)), layout="constrained")
    panels = figure.subplots(len(rows), columns, sharex="row", sharey="row", squeeze=False)
    for (name, constellation), axes in zip(rows.items(), panels, strict=True):
        first = np.unique(constellation.models, return_index=True)[1]
        for ax, landmark in zip(axes, [0, *sorted(first[1:], key=lambda n: constellation.places[n, -1])], strict=False):
            _draw_model(ax, constellation, landmark, "frames" if video else "in z")
            ax.yaxis.set_inverted(video)
        for ax in axes[len(first) :]:
            ax.set_axis_off()
        axes[0].set_ylabel(name, parse_math=False)
    return figure


def _draw_model(ax: Axes, fitted: FittedConstellation, landmark: int, unit: str) -> None:
    places = fitted.places[:, :2]
    members = np.flatnonzero(fitted.models == fitted.models[landmark])
    ax.scatter(places[:, 0], places[:, 1], s=5, color="0.8")
    ax.add_collection(LineCollection([places[[n, fitted.parts[n].parent]] for n in members[1:]], colors="0.4", lw=0.6))
    colour = colormaps["tab10"](fitted.parts[landmark].space % 10)
    for number in members[members > 0]:
        size = 2 * np.sqrt(np.nan_to_num(fitted.parts[number].variance[:2], posinf=0))
        ax.add_patch(
            Ellipse(tuple(places[number]), *size, color=colour, alpha=0.6 * fitted.parts[number].detection, lw=0)
        )
    ax.plot(*places[landmark], "k*", ms=8)
    when = f", {fitted.places[landmark, -1]:+.1f} {unit}" * bool(landmark and len(fitted.deviation) == 3)
    ax.set_title(list(fitted.declaration.spaces)[fitted.parts[landmark].space] + when, fontsize=9, parse_math=False)
    ax.set_aspect("equal")
    ax.tick_params(labelsize=7)
