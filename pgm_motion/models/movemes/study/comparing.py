"""From recordings and a sheet of groups to each moveme's difference between the groups."""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.matching import Matcher
from pgm_motion.data.notes import Sheet, animals_in, read_sheet, require
from pgm_motion.data.recording import Recording
from pgm_motion.data.series import Series
from pgm_motion.data.spelling import as_first_spelled
from pgm_motion.errors import InputError
from pgm_motion.models.family import family_of, listed
from pgm_motion.models.movemes.fitted import FittedMovemes
from pgm_motion.models.movemes.results import bouts, segment_tree
from pgm_motion.models.movemes.study.model import Design, sample
from pgm_motion.posterior.groups import CHAINS, SAMPLE, posterior_tree
from pgm_motion.progress import steps

DRAWS = 1000
INTERVAL = (0.025, 0.975)
LEAST_ANIMALS = 2  # in a group


class Study(NamedTuple):
    """Tidy tables, and the posterior behind `differences`.

    Attributes:
        differences: A row for each moveme and pair of groups. `difference` is the second's usage less the first's.
        usage: A row for each recording and moveme: its share of the time, its bouts, and their median length.
        transitions: A row for each recording and pair of movemes that follow one another in it.
    """

    differences: pd.DataFrame
    usage: pd.DataFrame
    transitions: pd.DataFrame
    posterior: xr.DataTree


def compare(fitted: FittedMovemes, recordings: Any, groups: Sheet, *, fps: float | None = None, seed: int = 0) -> Study:
    """Segment each recording, and say which movemes are used more by one group than by another.

    `groups` has the columns `file` and `group`, and `animal` if one was recorded more than once.
    """
    if not isinstance(fitted, FittedMovemes):
        raise InputError(f"compare takes fitted movemes, not a {type(fitted).__name__}")
    every = listed(recordings)
    family = family_of(fitted.declaration)
    sheet = _groups(groups, [_source_of(recording) for recording in every])
    runs = [_bouts(fitted, family.read(recording, fps)) for recording in steps(every, "Segmenting", len(every))]
    table = pd.concat([run.assign(**row) for run, row in zip(runs, sheet.to_dict("records"), strict=True)])
    movemes = list(dict.fromkeys(fitted.names))
    usage = _usage(table, sheet, movemes)
    differences, posterior = group_differences(usage, seed)
    follows = (table["start"].shift(-1) == table["stop"]).to_numpy()
    pairs = table.assign(next_moveme=table["moveme"].shift(-1))[follows]
    transitions = pairs.groupby([*sheet.columns, "moveme", "next_moveme"]).size().reset_index(name="count")
    return Study(differences, usage, transitions, posterior)


def group_differences(usage: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, xr.DataTree]:
    """Usages are compared as the arcsines of their roots, on which rare and common movemes vary alike."""
    shares = usage.pivot_table("usage", ["group", "animal"], "moveme", sort=False)
    group, names = pd.factorize(shares.index.get_level_values("group"), sort=True)
    design = Design.of(group, pd.factorize(shares.index.get_level_values("animal"))[0])
    angles = np.arcsin(np.sqrt(shares.to_numpy()))
    drawn = sample(design, angles.T @ design.contrasts.T, CHAINS * DRAWS, np.random.default_rng(seed))
    level = angles.mean(0) - drawn.effect[..., group].mean(-1)
    expected = np.sin((level[..., None] + drawn.effect).clip(0, np.pi / 2)) ** 2
    means = shares.groupby(group).mean().to_numpy()
    tables = []
    for first, second in combinations(range(len(names)), 2):
        difference = expected[..., second] - expected[..., first]
        low, high = np.quantile(difference, INTERVAL, axis=0)
        columns = {"moveme": shares.columns, "first_group": names[first], "second_group": names[second]}
        columns |= {"first_usage": means[first], "second_usage": means[second], "difference": difference.mean(0)}
        tables.append(pd.DataFrame(columns | {"low": low, "high": high, "differs": (low > 0) | (high < 0)}))
    sites = {
        "share": (SAMPLE, drawn.share),
        "effect_size": (SAMPLE, drawn.effect_size),
        "differs": ((*SAMPLE, "moveme"), drawn.differs.astype(np.int8)),
        "usage": ((*SAMPLE, "moveme", "group"), expected),
    }
    draws = {name: (dims, values.reshape(CHAINS, DRAWS, *values.shape[1:])) for name, (dims, values) in sites.items()}
    posterior = xr.Dataset(draws, {"moveme": list(shares.columns), "group": list(names)})
    return pd.concat(tables, ignore_index=True).round(6), posterior_tree({"posterior": posterior}, "study", "", "exact")


def _source_of(recording: Any) -> str:
    first = recording[0] if isinstance(recording, list) else recording
    if isinstance(first, Series):
        return first.source
    return first.name if isinstance(first, Recording) else str(first)


def _groups(groups: Sheet, sources: Sequence[str]) -> pd.DataFrame:
    """A row of `file`, `group` and `animal` for each source, in their order."""
    table, name = read_sheet(groups, {column: column for column in ("file", "group", "animal")}, ())
    require(table, name, ["file", "group"])
    animal = as_first_spelled(animals_in(table, name, "animal"))
    table = table.assign(animal=animal.mask(animal == "", table["file"]))
    table = table.set_axis(table["file"].map(Matcher(sources, name).sources_of(table["file"])).to_numpy())
    if table.index.has_duplicates:
        raise InputError(f"{name}: {table['file'][table.index.duplicated()].iloc[0]} stands twice")
    if absent := [source for source in sources if source not in table.index]:
        raise InputError(f"{name} has no row for {absent[0]}")
    table = table.loc[list(sources), ["file", "group", "animal"]].reset_index(drop=True)
    group = as_first_spelled(table["group"])
    for typed, taken in sorted(set(zip(table["group"], group, strict=True))):
        if typed != taken:  # as a slip of the hand is, and a genotype is not
            warnings.warn(
                f"{name}: the group {typed!r} is taken for {taken!r}; if it is another, rename it", stacklevel=2
            )
    table["group"] = group
    sizes = table.groupby("group")["animal"].nunique()
    if len(sizes) < 2 or sizes.min() < LEAST_ANIMALS:
        listed_sizes = ", ".join(f"{size} in {group!r}" for group, size in sizes.items())
        raise InputError(
            f"{name}: it takes two groups of at least {LEAST_ANIMALS} animals each, and has {listed_sizes}"
        )
    return table


def _bouts(fitted: FittedMovemes, individuals: list[Series]) -> pd.DataFrame:
    """Animals that share a recording influence each other, so together they are one unit."""
    runs = bouts(segment_tree(fitted, individuals, 0, 0))
    if runs.empty:
        raise InputError(f"{individuals[0].source}: no frame shows the model's animal; take it out of the study")
    return runs[["moveme", "start", "stop", "seconds"]]


def _usage(table: pd.DataFrame, sheet: pd.DataFrame, movemes: list[str]) -> pd.DataFrame:
    sums = table.groupby(["file", "moveme"])["seconds"].agg(usage="sum", bouts="size", median_seconds="median")
    usage = sheet.merge(pd.Series(movemes, name="moveme"), how="cross").join(sums, on=["file", "moveme"])
    usage = usage.fillna({"usage": 0, "bouts": 0}).astype({"bouts": int})
    return usage.assign(usage=usage["usage"] / usage.groupby("file")["usage"].transform("sum"))
