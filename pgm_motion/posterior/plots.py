"""Pictures of a body model and of its posterior. 3D points are drawn along the two axes that show most."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from pgm_motion.data.files import PathLike, replacing
from pgm_motion.errors import InputError
from pgm_motion.models.fitted import FittedBody
from pgm_motion.posterior.groups import group
from pgm_motion.progress import steps

ARROW_SECONDS = 0.08
MOST_ANIMATED = 300


def plot_frame(posterior: xr.DataTree, frame: int | None = None, *, ax: Axes | None = None) -> Figure:
    """Draw a frame's points and velocities, the names given with their probabilities, and the graph between them.

    By default this is the frame that most surely holds a body. Returns the figure.
    """
    marginals = group(posterior, "marginals")
    frame = int(marginals["log_odds"].idxmax()) if frame is None else frame
    ax = ax or Figure(figsize=(7.5, 6), layout="constrained").subplots()
    _draw_frame(ax, posterior, FittedBody.from_dataset(group(posterior, "model")), frame, names=True)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def plot_phases(fitted: FittedBody) -> Figure:
    """Draw each phase's mean pose and velocities, with ellipses of two deviations and the graph."""
    view, colours, count = _view(fitted), _colours(fitted), len(fitted.means)
    columns = min(count, 8)
    rows = -(-count // columns)
    figure = Figure(figsize=(1.6 * columns + 1.8, 3.2 * rows + 0.4), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for phase, (ax, mean) in enumerate(zip(panels, fitted.means, strict=False)):
        covariance = fitted.mixture.covariance[phase].reshape(*mean.shape, *mean.shape)
        _draw_graph(ax, fitted, mean[:, view])
        _draw_velocities(ax, mean, view, fitted.dimensions, "0.3")
        for part, name in enumerate(fitted.parts):
            variances, axes = np.linalg.eigh(covariance[part, :, part][np.ix_(view, view)])
            angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
            centre, size = tuple(mean[part, view]), 4 * np.sqrt(variances)
            ax.add_patch(Ellipse(centre, *size, angle=angle, color=colours[part], alpha=0.7, lw=0, label=name))
        ax.set_title(f"phase {phase}: {fitted.mixture.weight[phase]:.0%}", fontsize=9)
        ax.set_aspect("equal")
        ax.autoscale_view()
    for ax in panels:
        ax.set_axis_off()
    legend = figure.legend(
        panels[0].patches, fitted.parts, loc="outside right", fontsize=8, ncols=-(-len(fitted.parts) // (14 * rows))
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_timeline(posterior: xr.DataTree) -> Figure:
    """Draw, against the frame, the log odds of a body and the probability that each part is seen."""
    marginals = group(posterior, "marginals")
    frames, parts = marginals["frame"].values, marginals["part"].values
    figure = Figure(figsize=(10, 2.4 + 0.16 * len(parts)), layout="constrained")
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=[1.5, 0.3 + 0.16 * len(parts)])
    top.plot(marginals["log_odds"].values, ".", ms=3)
    top.axhline(0, color="0.5", lw=0.8)
    top.set_ylabel("log odds")
    image = bottom.imshow(
        1 - marginals["missing"].values.T, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
    )
    bottom.set_yticks(range(len(parts)), parts, fontsize=8, parse_math=False)
    ticks = np.unique(np.linspace(0, len(frames) - 1, 9).astype(int))
    bottom.set(xticks=ticks, xticklabels=frames[ticks], xlabel="frame")
    figure.colorbar(image, ax=bottom, label="P(seen)", pad=0.01)
    return figure


def animate(posterior: xr.DataTree, path: PathLike, *, frames: Sequence[int] | None = None, fps: float = 20) -> None:
    """Write a GIF of these frames, by default the first 300: the bare points beside the labeled ones."""
    fitted = FittedBody.from_dataset(group(posterior, "model"))
    frames = group(posterior, "marginals")["frame"].values[:MOST_ANIMATED].tolist() if frames is None else frames
    observed, view = group(posterior, "observed_data"), _view(fitted)
    points, point_frame = observed["points"].values[:, view], observed["point_frame"].values
    shown = points[np.isin(point_frame, frames)]
    figure = Figure(figsize=(9, 3.8))
    bare, labeled = figure.subplots(1, 2, sharex=True, sharey=True, gridspec_kw={"left": 0.07, "right": 0.98})
    writer = PillowWriter(fps=round(fps))
    with replacing(path) as scratch, writer.saving(figure, scratch, dpi=80):
        for frame in steps(frames, "Animating", len(frames)):
            for artist in (*bare.collections, *labeled.collections):
                artist.remove()
            bare.scatter(*points[point_frame == frame].T, s=14, color="0.2")
            _draw_frame(labeled, posterior, fitted, frame, names=False)
            for ax in (bare, labeled):
                ax.update_datalim(shown[~np.isnan(shown).any(1)])
                ax.set_aspect("equal", "box")
                ax.autoscale_view()
            bare.set_title("what was seen", fontsize=10)
            writer.grab_frame()


def _draw_frame(ax: Axes, posterior: xr.DataTree, fitted: FittedBody, frame: int, *, names: bool) -> None:
    if frame not in group(posterior, "marginals")["frame"]:
        raise InputError(f"{posterior.attrs['source']} has no points in frame {frame}")
    rows = np.flatnonzero(group(posterior, "observed_data")["point_frame"].values == frame)
    points, view, colours = group(posterior, "observed_data")["points"].values[rows], _view(fitted), _colours(fitted)
    labels, probabilities = (group(posterior, "labels")[name].values[rows] for name in ("label", "probability"))
    parts = [fitted.parts.index(label) for label in labels if label]
    places = np.full((len(fitted.parts), 2), np.nan)
    places[parts] = points[labels != ""][:, view]
    _draw_graph(ax, fitted, places)
    _draw_velocities(ax, points, view, fitted.dimensions, "0.75")
    ax.scatter(points[labels == "", view[0]], points[labels == "", view[1]], s=12, color="0.6")
    ax.scatter(places[:, 0], places[:, 1], s=55 if names else 28, c=colours, edgecolors="k", linewidths=0.5, zorder=3)
    if names:
        texts = {
            part: f"{fitted.parts[part]} {p:.2f}" for part, p in zip(parts, probabilities[labels != ""], strict=True)
        }
        _draw_names(ax, texts, places, colours)
        ax.set(xlabel=fitted.features[view[0]], ylabel=fitted.features[view[1]])
        ax.set_aspect("equal", "datalim")
    present = float(group(posterior, "marginals")["present"].sel(frame=frame))
    ax.set_title(f"frame {frame}: P(body) = {present:.2f}", fontsize=10)


def _draw_names(ax: Axes, texts: dict[int, str], places: np.ndarray, colours: np.ndarray) -> None:
    """List the names beside the plot from top to bottom, each with a line to its point, so that none overlap."""
    for rank, part in enumerate(sorted(texts, key=lambda part: -places[part, 1])):
        ax.annotate(
            texts[part],
            tuple(places[part]),
            (1.03, 1 - (rank + 0.5) / len(texts)),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": colours[part], "lw": 0.6, "alpha": 0.7, "relpos": (0, 0.5)},
        )


def _draw_graph(ax: Axes, fitted: FittedBody, places: np.ndarray) -> None:
    edges = [places[[parent, part]] for part, family in enumerate(fitted.parents) for parent in family]
    ax.add_collection(LineCollection([edge for edge in edges if np.isfinite(edge).all()], colors="0.35", lw=0.8))


def _draw_velocities(ax: Axes, points: np.ndarray, view: np.ndarray, dimensions: int, colour: str) -> None:
    if points.shape[1] > dimensions:
        tails = np.stack([points[:, view], points[:, view] + ARROW_SECONDS * points[:, view + dimensions]], 1)
        ax.add_collection(LineCollection(list(tails[np.isfinite(tails).all((1, 2))]), colors=colour, lw=0.6, ls=":"))


def _view(fitted: FittedBody) -> np.ndarray:
    """The horizontal and the vertical axis. In 3D, the body's longest is upright."""
    return np.argsort(fitted.spread[:3])[1:] if fitted.dimensions == 3 else np.arange(2)


def _colours(fitted: FittedBody) -> np.ndarray:
    return colormaps["turbo"](np.linspace(0.05, 0.95, len(fitted.parts)))
