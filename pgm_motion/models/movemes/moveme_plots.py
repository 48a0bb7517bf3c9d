"""Pictures of a recording's movemes. Each shows one individual."""

from typing import IO

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image
from scipy.cluster.hierarchy import dendrogram, linkage
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from pgm_motion.models.movemes.examples import MOMENTS, BoutSteps, seen_flat
from pgm_motion.models.movemes.moveme_results import behaviour_columns
from pgm_motion.models.movemes.teaching.bouts import NONE
from pgm_motion.plumbing.files import PathLike
from pgm_motion.posterior.groups import group

SHOWN = 12  # movemes, the most used
EXAMPLES = 3


def _colours(numbers: np.ndarray) -> np.ndarray:
    return colormaps["tab20"]((numbers % 20 + 0.5) / 20)


def plot_ethogram(posterior: xr.DataTree, individual: int = 0) -> Figure:
    """Draw the actions and movemes through time, over each moveme's probability."""
    runs = BoutSteps(posterior, individual)
    segments = group(posterior, "segments").isel(individual=individual)
    levels = [level for level in (*behaviour_columns(posterior), "activity", "action", "moveme") if level in segments]
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    end = len(runs.labels) / posterior.attrs["rate"]
    *strips, chances = figure.subplots(len(levels) + 1, 1, sharex=True, height_ratios=[*[1] * len(levels), 7])
    for ax, level in zip(strips, levels, strict=True):
        shown = segments[level].where(segments["known"]).values[None, :: 1 + segments.sizes["frame"] // 20_000]
        colours = _colours(shown)
        if level.startswith("behaviour"):
            names = runs.steps["behaviour_name"].values
            palette = _colours(2 * np.arange(len(names)) + np.arange(len(names)) // 10)
            palette[names == NONE] = 0.92, 0.92, 0.92, 1
            colours = palette[np.nan_to_num(shown).astype(int)] * np.isfinite(shown)[..., None]
            if ax is strips[0]:
                keys = [Patch(color=colour) for colour in palette]
                figure.legend(keys, [f" {name}" for name in names], loc="outside upper center", ncols=7, frameon=False)
        ax.imshow(colours, aspect="auto", extent=(0, end, 0, 1), interpolation="nearest")
        ax.set_yticks([0.5], [level])
    probability = (runs.steps["moveme_probability"].values * (runs.labels >= 0)[:, None])[
        :: 1 + len(runs.labels) // 20_000
    ].T
    chances.imshow(
        probability,
        aspect="auto",
        cmap="Greys",
        vmin=0,
        vmax=1,
        extent=(0, end, len(runs.names) - 0.5, -0.5),
        interpolation="nearest",
    )
    chances.set_yticks(range(len(runs.names)), runs.names, fontsize=6, parse_math=False)
    chances.set(xlabel="seconds", ylabel="probability of each moveme")
    return figure


def plot_usage(posterior: xr.DataTree, individual: int = 0) -> Figure:
    """Draw each moveme's usage, the bouts' durations, the commonest transitions, and which movemes are alike."""
    runs = BoutSteps(posterior, individual)
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    (usage, durations), (transitions, tree) = figure.subplots(2, 2)
    usage.bar(range(len(runs.used)), 100 * runs.usage[runs.used], color=_colours(runs.used))
    usage.set_xticks(range(len(runs.used)), runs.names[runs.used], fontsize=7, rotation=90, parse_math=False)
    usage.set(title="Usage", ylabel="% of the time")
    durations.hist(
        runs.seconds[runs.kind >= 0],
        np.arange(0.5, max(np.quantile(np.diff(runs.edges), 0.98), 5) + 1) / posterior.attrs["rate"],
        color="0.5",
    )
    durations.set(
        title=f"Durations: median {np.median(runs.seconds[runs.kind >= 0]):.2g} s", xlabel="seconds", ylabel="bouts"
    )
    pairs = np.column_stack([runs.kind[:-1], runs.kind[1:]])
    pairs, counts = np.unique(pairs[pairs.min(1) >= 0], axis=0, return_counts=True)
    graph = nx.empty_graph(runs.used.tolist(), nx.DiGraph)
    common = np.argsort(-counts, kind="stable")[: 2 * len(runs.used)]
    graph.add_weighted_edges_from((*pairs[n].tolist(), 0.3 + 2.5 * counts[n] / counts.max()) for n in common)
    style = {"node_color": _colours(runs.used), "node_size": 220, "font_size": 7, "edge_color": "0.45"}
    widths = list(nx.get_edge_attributes(graph, "weight").values())
    nx.draw_networkx(
        graph,
        nx.circular_layout(graph),
        ax=transitions,
        labels=dict(zip(graph, runs.names[runs.used], strict=True)),
        width=widths,
        **style,
    )
    transitions.set_title("The commonest transitions")
    transitions.set_axis_off()
    if len(runs.used) > 1:
        means = [runs.steps["features"].values[runs.labels == moveme].mean(0) for moveme in runs.used]
        dendrogram(
            linkage(means, "average"),
            labels=runs.names[runs.used].tolist(),
            ax=tree,
            color_threshold=0,
            leaf_font_size=7,
        )
    tree.set(title="Similar movemes", ylabel="distance")
    return figure


def plot_trajectories(posterior: xr.DataTree, individual: int = 0) -> Figure:
    """Draw the mean trajectory of the most used movemes: each part's path to a dot, or each channel against time."""
    runs = BoutSteps(posterior, individual)
    figure, panels = _panels(runs)
    means = seen_flat(np.array([runs.examples(moveme).mean(0) for moveme in runs.used[:SHOWN]]), runs.up)
    for ax, moveme, paths in zip(panels, runs.used, means, strict=False):
        draw_moveme(ax, paths, runs.names[moveme], runs.posture.shape[2])
    return figure


def draw_moveme(ax: Axes, paths: np.ndarray, name: str, axes: int) -> None:
    """From (moment, part, xy) paths. The shortest tree through a pose's parts stands for its skeleton."""
    ax.plot(paths[..., 0], paths[..., 1], lw=1.5)
    bones = np.argwhere(minimum_spanning_tree(cdist(paths.mean(0), paths.mean(0))).toarray() * (axes > 1))
    for pose, shade in ((paths[0], "0.7"), (paths[-1], "0")):
        ax.plot(*pose.T, ".", color=shade, ms=5)
        for bone in bones:
            ax.plot(*pose[bone].T, color=shade, lw=0.8)
    ax.set_axis_off()
    ax.set_aspect("equal" if axes > 1 else "auto")
    ax.yaxis.set_inverted(axes == 2)  # as in a tracker's video, and in the review
    ax.set_title(f"moveme {name}", fontsize=9, parse_math=False)


def animate_examples(posterior: xr.DataTree, path: PathLike | IO[bytes], individual: int = 0) -> None:
    """Write a GIF in which a few typical bouts of each of the most used movemes play over one another."""
    runs = BoutSteps(posterior, individual)
    figure, panels = _panels(runs)
    examples = [seen_flat(runs.examples(moveme)[:EXAMPLES], runs.up) for moveme in runs.used[:SHOWN]]
    dots = [
        [ax.plot(*bout.reshape(-1, 2).T, "o", ms=3)[0] for bout in bouts]
        for ax, bouts in zip(panels, examples, strict=False)
    ]
    canvas = FigureCanvasAgg(figure)
    images = []
    for moment in range(MOMENTS):
        for lines, bouts in zip(dots, examples, strict=True):
            for line, bout in zip(lines, bouts, strict=True):
                line.set_data(*bout[moment].T)
        canvas.draw()
        figure.set_layout_engine("none")  # once is enough, and it is the slow part
        images.append(Image.fromarray(np.array(canvas.buffer_rgba())))
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=100, loop=0)


def _panels(runs: BoutSteps) -> tuple[Figure, np.ndarray]:
    rows = -(-min(len(runs.used), SHOWN) // 6)
    figure = Figure(figsize=(10, 2.2 * rows), dpi=90, layout="constrained")
    panels = figure.subplots(rows, 6, sharex=True, sharey=True, squeeze=False).ravel()
    for number, ax in enumerate(panels):
        ax.set_axis_off()
        ax.set_aspect("equal" if runs.posture.shape[2] > 1 else "auto")
        ax.yaxis.set_inverted(runs.posture.shape[2] == 2)
        if number < len(runs.used):
            ax.set_title(f"moveme {runs.names[runs.used[number]]}", fontsize=9, parse_math=False)
    return figure, panels
