"""Pictures of a recording's movemes. Each shows one individual."""

from typing import IO

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy.cluster.hierarchy import dendrogram, linkage

from pgm_motion.files import PathLike
from pgm_motion.posterior.groups import group

SHOWN = 12  # movemes, the most used
MOMENTS = 12  # into which a bout is divided
EXAMPLES = 3


class _Runs:
    """One individual's bouts, in the model's steps."""

    def __init__(self, posterior: xr.DataTree, individual: int) -> None:
        self.steps = group(posterior, "steps").isel(individual=individual)
        self.labels = self.steps["moveme"].where(self.steps.get("known", True), -1).values  # -1 for no verdict
        self.names = self.steps["moveme_name"].values
        self.edges = np.flatnonzero(np.r_[True, np.diff(self.labels) != 0, True])
        self.kind = self.labels[self.edges[:-1]]
        self.seconds = np.diff(self.edges) / posterior.attrs["rate"]
        self.usage = np.bincount(self.labels + 1, minlength=len(self.names) + 1)[1:] / max((self.labels >= 0).sum(), 1)
        self.used = np.argsort(-self.usage, kind="stable")[: np.count_nonzero(self.usage)]
        self.colours = colormaps["tab20"](np.arange(len(self.names)) % 20)
        posture = self.steps["posture"].values
        up = int(posterior.attrs["up"])
        if posture.shape[2] == 3:  # as seen across the direction in which it moves most
            across = max((axis for axis in range(3) if axis != up), key=lambda axis: posture[..., axis].var(0).sum())
            posture = posture[..., [across, up]]
        self.posture = posture

    def examples(self, moveme: int) -> np.ndarray:
        """Its bouts as (bout, moment, part, axis), those of the most typical length first."""
        bouts = np.flatnonzero(self.kind == moveme)
        bouts = bouts[np.abs(self.seconds[bouts] - np.median(self.seconds[bouts])).argsort(kind="stable")[:200]]
        return self.posture[np.linspace(self.edges[bouts], self.edges[bouts + 1] - 1, MOMENTS).T.round().astype(int)]


def plot_ethogram(posterior: xr.DataTree, individual: int = 0) -> Figure:
    """Draw the actions and movemes through time, over each moveme's probability."""
    runs = _Runs(posterior, individual)
    segments = group(posterior, "segments").isel(individual=individual)
    levels = [level for level in ("behaviour", "activity", "action", "moveme") if level in segments]
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    end = len(runs.labels) / posterior.attrs["rate"]
    *strips, chances = figure.subplots(len(levels) + 1, 1, sharex=True, height_ratios=[*[1] * len(levels), 7])
    for ax, level in zip(strips, levels, strict=True):
        shown = segments[level].where(segments["known"]).values[None, :: 1 + segments.sizes["frame"] // 20_000]
        colours = colormaps["tab20"]((shown % 20 + 0.5) / 20)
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
    runs = _Runs(posterior, individual)
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    (usage, durations), (transitions, tree) = figure.subplots(2, 2)
    usage.bar(range(len(runs.used)), 100 * runs.usage[runs.used], color=runs.colours[runs.used])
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
    style = {"node_color": runs.colours[runs.used], "node_size": 220, "font_size": 7, "edge_color": "0.45"}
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
    runs = _Runs(posterior, individual)
    figure, panels = _panels(runs)
    for ax, moveme in zip(panels, runs.used, strict=False):
        paths = _paths(runs.examples(moveme).mean(0))
        ax.plot(paths[..., 0], paths[..., 1], lw=1.5)
        ax.plot(paths[-1, :, 0], paths[-1, :, 1], "k.", ms=4)
    return figure


def animate_examples(posterior: xr.DataTree, path: PathLike | IO[bytes], individual: int = 0) -> None:
    """Write a GIF in which a few typical bouts of each of the most used movemes play over one another."""
    runs = _Runs(posterior, individual)
    figure, panels = _panels(runs)
    examples = [np.array([_paths(bout) for bout in runs.examples(moveme)[:EXAMPLES]]) for moveme in runs.used[:SHOWN]]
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


def _paths(bout: np.ndarray) -> np.ndarray:
    """(moment, part, xy); a channel's x is the moment."""
    return (
        bout
        if bout.shape[2] > 1
        else np.concatenate([np.broadcast_to(np.arange(MOMENTS)[:, None, None], bout.shape), bout], 2)
    )


def _panels(runs: _Runs) -> tuple[Figure, np.ndarray]:
    rows = -(-min(len(runs.used), SHOWN) // 6)
    figure = Figure(figsize=(10, 2.2 * rows), dpi=90, layout="constrained")
    panels = figure.subplots(rows, 6, sharex=True, sharey=True, squeeze=False).ravel()
    for number, ax in enumerate(panels):
        ax.set_axis_off()
        ax.set_aspect("equal" if runs.posture.shape[2] > 1 else "auto")
        if number < len(runs.used):
            ax.set_title(f"moveme {runs.names[runs.used[number]]}", fontsize=9, parse_math=False)
    return figure, panels
