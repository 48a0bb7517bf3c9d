"""Pictures of the actions that were found."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from pgm_motion.models.actions.action_results import confusion, people_of
from pgm_motion.posterior.groups import group


def plot_confusion(posterior: xr.DataTree) -> Figure:
    """Draw `confusion`."""
    counts = confusion(posterior)
    figure = Figure(figsize=(2.5 + 0.42 * counts.shape[1], 1.8 + 0.42 * len(counts)), layout="constrained")
    ax = figure.subplots()
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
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


def plot_actions(posterior: xr.DataTree, clip: int = 0, person: int = 0) -> Figure:
    """Draw each action's probability along a clip. Spans that show none of them are blank."""
    spans = group(posterior, "spans")
    spans = spans.isel(span=(spans["of_clip"].values == clip) & (people_of(spans) == person))
    names = spans["action"].values
    figure = Figure(figsize=(10, 1 + 0.22 * len(names)), layout="constrained")
    ax = figure.subplots()
    shown = spans["probability"].where(spans["verdict"].isin(names)).values.T
    edges = np.append(spans["start"], spans["stop"][-1]), np.arange(len(names) + 1) - 0.5
    figure.colorbar(ax.pcolormesh(*edges, shown, cmap="Blues", vmin=0, vmax=1), label="probability", pad=0.01)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_xlabel("seconds")
    ax.invert_yaxis()
    return figure
