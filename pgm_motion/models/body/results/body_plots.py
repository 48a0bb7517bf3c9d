"""Pictures of a body model and of its posterior. 3D points are drawn along the two axes that show most."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.animation import PillowWriter
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.restoring import model_of
from pgm_motion.plumbing.files import PathLike, replacing
from pgm_motion.plumbing.progress import steps
from pgm_motion.posterior.groups import by_individual, group

ARROW_SECONDS = 0.08
DOT = 0.015  # radii: the size of a part that has no Gaussian
MOST_ANIMATED = 300
ON_THE_FLOOR = 0.2  # of a body's greatest deviation along an axis


def plot_frame(posterior: xr.DataTree, frame: int | None = None, *, ax: Axes | None = None) -> Figure:
    """Draw a frame's points and velocities, the names given with their probabilities, and the graph between them.

    By default this is the frame that most surely holds a body. Returns the figure.
    """
    frame = int(by_individual(posterior)["log_odds"].clip(0).sum("individual").idxmax()) if frame is None else frame
    ax = ax or Figure(figsize=(7.5, 6), layout="constrained").subplots()
    _draw_frame(ax, posterior, model_of(posterior), frame, names=True)
    return ax.get_figure(root=True)  # type: ignore[return-value]


def plot_phases(fitted: FittedBody) -> Figure:
    """Draw each phase's mean pose and velocities, with ellipses of two deviations and the graph.

    A rigid body has no phases, so one of its training poses is drawn.
    """
    if not isinstance(fitted, FittedBody):
        raise InputError(f"plot_phases takes a fitted body, not a {type(fitted).__name__}")
    view = view_of(fitted)
    colours = _colours(fitted)
    count = len(fitted.typical_poses)
    columns = min(count, 8)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(1.6 * columns + 1.8, 7), 3.2 * rows + 0.4), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for phase, (ax, mean) in enumerate(zip(panels, fitted.typical_poses, strict=False)):
        _draw_graph(ax, fitted, mean[:, view])
        _draw_velocities(ax, mean, view, fitted.dimensions, "0.3")
        covariance = _drawn_covariance(fitted, phase)
        for part, name in enumerate(fitted.parts):
            variances, axes = np.linalg.eigh(covariance[part, :, part][np.ix_(view, view)])
            angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
            centre = tuple(mean[part, view])
            size = 4 * np.sqrt(variances)
            ax.add_patch(Ellipse(centre, *size, angle=angle, color=colours[part], alpha=0.7, lw=0, label=name))
        ax.set_title(f"phase {phase}: {fitted.weights[phase]:.0%}" if fitted.has_globals else "a pose", fontsize=9)
        ax.set_aspect("equal")
        ax.autoscale_view()
    for ax in panels:
        ax.set_axis_off()
        ax.yaxis.set_inverted(fitted.is_from_video)
    legend = figure.legend(
        panels[0].patches, fitted.parts, loc="outside right", fontsize=8, ncols=-(-len(fitted.parts) // (14 * rows))
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _drawn_covariance(fitted: FittedBody, phase: int) -> np.ndarray:
    """(part, feature, part, feature)."""
    if isinstance(fitted, GaussianBody):
        return fitted.pose_covariance(phase)
    pose = fitted.typical_poses[0]
    return (DOT * fitted.radius) ** 2 * np.eye(pose.size).reshape(*pose.shape, *pose.shape)


def animate(posterior: xr.DataTree, path: PathLike, *, frames: Sequence[int] | None = None, fps: float = 20) -> None:
    """Write a GIF of these frames, by default the first 300: the bare points beside the labeled ones."""
    fitted = model_of(posterior)
    frames = group(posterior, "marginals")["frame"].values[:MOST_ANIMATED].tolist() if frames is None else frames
    observed = group(posterior, "observed_data")
    view = view_of(fitted)
    points = observed["points"].values[:, view]
    point_frame = observed["point_frame"].values
    shown = points[np.isin(point_frame, frames)]
    figure = Figure(figsize=(9, 3.8))
    bare, labeled = figure.subplots(1, 2, sharex=True, sharey=True, gridspec_kw={"left": 0.07, "right": 0.98})
    writer = PillowWriter(fps=round(fps))
    with replacing(path) as scratch, writer.saving(figure, scratch, dpi=80):
        for frame in steps(frames, "Animating", len(frames)):
            for artist in (*bare.collections, *labeled.collections, *labeled.texts):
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
    marginals = by_individual(posterior)
    observed = group(posterior, "observed_data")
    labels = group(posterior, "labels")
    if frame not in marginals["frame"]:
        raise InputError(f"{posterior.attrs['source']} has no points in frame {frame}")
    rows = np.flatnonzero(observed["point_frame"].values == frame)
    points = observed["points"].values[rows]
    labels = labels.isel(point=rows)
    colours = _colours(fitted)
    named = labels["label"].values != ""
    view = view_of(fitted, points[named], np.zeros(named.sum())) if names else view_of(fitted)
    _draw_velocities(ax, points, view, fitted.dimensions, "0.75")
    ax.scatter(points[~named, view[0]], points[~named, view[1]], s=12, color="0.6")
    for individual in marginals["individual"].values:
        is_theirs = named & (labels["individual"].values == individual if "individual" in labels else True)
        parts = [fitted.parts.index(label) for label in labels["label"].values[is_theirs]]
        places = np.full((len(colours), 2), np.nan)
        places[parts] = points[is_theirs][:, view]
        _draw_graph(ax, fitted, places)
        ax.scatter(
            places[:, 0],
            places[:, 1],
            s=min(55, 1200 / len(colours)) / (2 - names),
            c=colours,
            edgecolors="k",
            linewidths=0.5,
            zorder=3,
        )
        if names and "individual" not in labels:
            sure = zip(parts, labels["probability"].values[is_theirs], strict=True)
            _draw_names(ax, {part: f"{fitted.parts[part]} {p:.2f}" for part, p in sure}, places, colours)
        elif is_theirs.any() and "individual" in labels:
            ax.annotate(
                f"individual {individual}",
                tuple(places[np.nanargmax(places[:, 1])]),
                (0, 8),
                textcoords="offset points",
                ha="center",
            )
    ax.yaxis.set_inverted(fitted.is_from_video)
    if names:
        ax.set(xlabel=fitted.features[view[0]], ylabel=fitted.features[view[1]])
        ax.set_aspect("equal", "datalim")
    ax.set_title(f"frame {frame}: P(body) = {float(marginals['present'].sel(frame=frame).max()):.2f}", fontsize=10)


def _draw_names(ax: Axes, texts: dict[int, str], places: np.ndarray, colours: np.ndarray) -> None:
    """List the names beside the plot from top to bottom, each with a line to its point, so that none overlap."""
    for rank, part in enumerate(sorted(texts, key=lambda part: places[part, 1], reverse=not ax.yaxis_inverted())):
        ax.annotate(
            texts[part],
            tuple(places[part]),
            (1.03, 1 - (rank + 0.5) / len(texts)),
            textcoords="axes fraction",
            va="center",
            fontsize=min(8, 330 / len(texts)),
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": colours[part], "lw": 0.6, "alpha": 0.7, "relpos": (0, 0.5)},
        )


def _draw_graph(ax: Axes, fitted: FittedBody, places: np.ndarray) -> None:
    edges = [places[[parent, part]] for part, family in enumerate(fitted.bones) for parent in family]
    ax.add_collection(LineCollection([edge for edge in edges if np.isfinite(edge).all()], colors="0.35", lw=0.8))


def _draw_velocities(ax: Axes, points: np.ndarray, view: np.ndarray, dimensions: int, colour: str) -> None:
    if points.shape[1] > dimensions:
        tails = np.stack([points[:, view], points[:, view] + ARROW_SECONDS * points[:, view + dimensions]], 1)
        ax.add_collection(LineCollection(list(tails[np.isfinite(tails).all((1, 2))]), colors=colour, lw=0.6, ls=":"))


def view_of(fitted: FittedBody, positions: np.ndarray | None = None, frame: np.ndarray | None = None) -> np.ndarray:
    """The horizontal and the vertical axis. In 3D, the lowest points keep to a floor at zero.

    Without such a floor, the axis along which a frame's points spread most is upright.
    """
    if fitted.dimensions == 2:
        return np.arange(2)
    if positions is None or frame is None or len(positions) < 2:
        return np.argsort(np.nanvar(fitted.typical_poses[..., :3], axis=(0, 1)))[1:]
    by_frame = pd.DataFrame(positions[:, :3]).groupby(frame)
    spread = by_frame.std().fillna(0).median().to_numpy()
    clearance = by_frame.min().abs().median().to_numpy()
    up = clearance.argmin() if clearance.min() < ON_THE_FLOOR * spread.max() else spread.argmax()
    return np.array([max({0, 1, 2} - {up}, key=spread.__getitem__), up])


def _colours(fitted: FittedBody) -> np.ndarray:
    return colormaps["turbo"](np.linspace(0.05, 0.95, len(fitted.parts)))
