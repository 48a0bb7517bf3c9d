"""Pictures of a study. Each animal is a point."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pgm_motion.errors import InputError
from pgm_motion.models.movemes.examples import seen_flat
from pgm_motion.models.movemes.moveme_plots import draw_moveme
from pgm_motion.models.movemes.study.study import PAIR, Study
from pgm_motion.posterior.groups import group

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for any eyes
MORE, LESS = "#b2182b", "#2166ac"
COLUMNS = 4
MOST_PANELS = 24
MOST_PAIRS = 6
ARROWS = 40


def plot_study(study: Study) -> Figure:
    """Draw each animal's usage of each moveme, by group. With time bins, it is the mean over them."""
    shares = 100 * study.usage.pivot_table("usage", ["group", "animal"], "moveme", sort=False)
    shares = shares[shares.mean().sort_values(ascending=False).index]
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    ax = figure.subplots()
    _draw_animals(ax, shares, _groups(study), size=9)
    differing = set(study.differences["moveme"][study.differences["differs"]])
    names = [name + " *" * (name in differing) for name in shares.columns]
    ax.set_xticks(range(len(names)), names, rotation=90)
    ax.set(xlabel="moveme", ylabel="% of the time")
    return _finished(figure, study)


def plot_measures(study: Study, table: str = "behaviours") -> Figure:
    """Draw each animal's measures of the "behaviours" or the "zones". Of very many, those that differ most."""
    differences = getattr(study, table).rename(columns={"behaviour": "name", "zone": "name"})
    if differences.empty:
        raise InputError(f"this study has no {table}")
    panels = differences.groupby(["name", "measure", "unit"], sort=False).agg(
        p=("p_value", "min"), star=("differs", "any")
    )
    panels = panels[panels["p"].fillna(1).rank(method="first") <= MOST_PANELS]
    panels = panels.iloc[np.argsort(pd.factorize(panels.index.get_level_values("name"))[0], kind="stable")]
    values = study.measures[study.measures["table"] == table].groupby(["name", "measure"])
    figure, axes = _grid(len(panels), 5 if table == "zones" else COLUMNS, 2.1)
    for ax, ((name, measure, unit), star) in zip(axes, panels["star"].items(), strict=False):
        _draw_panel(ax, values.get_group((name, measure)), "value", study)
        ax.set_title(f"{name}: {measure}" + " *" * star, fontsize=10)
        ax.set_ylabel(unit, fontsize=9)
    return _finished(figure, study)


def plot_differing(study: Study) -> Figure:
    """Draw each moveme that differs, beside each animal's usage of it."""
    differing = study.differences[study.differences["differs"]].sort_values("p_value")["moveme"].unique()
    has_examples = "examples" in study.posterior.children
    figure, axes = _grid(max(len(differing), 1) * (1 + has_examples), COLUMNS + 2, 2.0)
    panels = iter(axes)
    usage = study.usage.assign(percent=100 * study.usage["usage"])
    for moveme in differing:
        if has_examples:
            examples = group(study.posterior, "examples")
            paths = seen_flat(examples["path"].values, int(examples.attrs["up"]))
            draw_moveme(
                next(panels), paths[list(examples["moveme"].values).index(moveme)], moveme, examples.sizes["axis"]
            )
        _draw_panel(ax := next(panels), usage[usage["moveme"] == moveme], "percent", study)
        ax.set_ylabel(f"{moveme}: % of the time", fontsize=9)
    return _finished(figure, study)


def plot_transitions(study: Study) -> Figure:
    """Draw the commonest transitions in grey, and in colour those that differ, for each pair of groups."""
    pairs = list(study.transition_differences.groupby(PAIR, sort=False))[:MOST_PAIRS]
    figure, axes = _grid(max(len(pairs), 1), min(max(len(pairs), 1), 2), 7 if len(pairs) < 2 else 5)
    usage = study.usage.groupby("moveme", sort=False)["usage"].mean()
    turn = np.exp(2j * np.pi * np.arange(len(usage)) / len(usage))
    places = dict(zip(usage.index, zip(turn.imag, turn.real, strict=True), strict=True))
    for ax, ((first, second), table) in zip(axes, pairs, strict=False):
        rate = (table["first_rate"] + table["second_rate"]) / 2
        is_shown = (rate.rank(ascending=False, method="first") <= ARROWS) | table["differs"]
        for row in table.assign(rate=rate)[is_shown].sort_values("differs").itertuples():
            colour = (MORE if row.difference > 0 else LESS) if row.differs else "0.75"
            style = {
                "arrowstyle": "-|>",
                "connectionstyle": "arc3,rad=0.15",
                "shrinkA": 9,
                "shrinkB": 9,
                "color": colour,
            }
            width = 0.5 + 3 * np.sqrt(row.rate / rate.max())
            ax.annotate("", places[row.next_moveme], places[row.moveme], arrowprops=style | {"lw": width})
        for moveme, place in places.items():
            ax.text(
                *place, moveme, ha="center", va="center", fontsize=8, bbox={"boxstyle": "round", "fc": "w", "ec": "0.5"}
            )
        ax.set_title(f"{second} against {first}")
        ax.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal")
        ax.set_axis_off()
    keys = [Line2D([], [], color=colour) for colour in (MORE, LESS, "0.75")]
    words = ["more often", "less often", "common, and not found to differ"]
    figure.legend(keys, words, frameon=False, loc="outside lower center", ncols=3)
    return _as_text(figure)


def _groups(study: Study) -> list[str]:
    return list(pd.unique(study.overall[PAIR].to_numpy().ravel()))


def _draw_panel(ax: Axes, rows: pd.DataFrame, column: str, study: Study) -> None:
    bins = rows.get("bin", pd.Series(0.0, rows.index)).rename("at")
    values = rows.groupby(["group", "animal", bins])[column].mean().unstack()
    _draw_animals(ax, values, _groups(study), size=14)
    ticks = np.arange(values.shape[1])[:: 1 + values.shape[1] // 5] if "bin" in rows else np.arange(0)
    ax.set_xticks(ticks, [f"{start:g} s" for start in values.columns[ticks]])
    ax.tick_params(labelsize=8)


def _draw_animals(ax: Axes, values: pd.DataFrame, groups: list[str], size: float) -> None:
    """A place for each column, and a point for each (group, animal) row. A bar is the group's mean."""
    width = 0.8 / len(groups)
    for number, name in enumerate(groups):
        own = values.loc[name]
        places = np.arange(own.shape[1]) + width * (number + 0.5) - 0.4
        jitter = np.linspace(-0.25, 0.25, len(own))[:, None] * width
        ax.scatter(places + jitter, own.to_numpy(), s=size, color=COLOURS[number % len(COLOURS)], alpha=0.65, lw=0)
        ax.hlines(own.mean(), places - 0.4 * width, places + 0.4 * width, color="k", lw=1.2)
    ax.set_xlim(-0.6, values.shape[1] - 0.4)
    ax.spines[["top", "right"]].set_visible(False)


def _grid(panels: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    rows = -(-panels // columns)
    figure = Figure(figsize=(10, height * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for ax in axes[panels:]:
        ax.set_axis_off()
    return figure, axes


def _finished(figure: Figure, study: Study) -> Figure:
    groups = _groups(study)
    keys = [Line2D([], [], marker="o", ls="", color=COLOURS[number % len(COLOURS)]) for number in range(len(groups))]
    figure.legend(keys, groups, loc="outside upper center", ncols=6, frameon=False)
    return _as_text(figure)


def _as_text(figure: Figure) -> Figure:
    """A dollar sign in a user's name starts no formula."""
    for text in figure.findobj(lambda artist: hasattr(artist, "set_parse_math")):
        text.set_parse_math(False)  # type: ignore[attr-defined]
    return figure
