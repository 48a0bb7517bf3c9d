"""The sheet of a study: each recording's group, animal and covariates, and which groups to compare."""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth

from pgm_motion.data.delimited import NUMBER
from pgm_motion.data.notes import Sheet, animals_in, read_sheet, require
from pgm_motion.data.recording_names import SourceFinder
from pgm_motion.data.sheet import as_number
from pgm_motion.data.spelling import as_first_spelled, folded
from pgm_motion.errors import InputError, suggest

OWN_COLUMNS = ("file", "group", "animal", "reference", "seconds")
LEAST_ANIMALS = 2  # in a group
MOST_CONFOUNDED = 0.5  # of a column's variance that the groups may explain, unless it is asked for
_NO = ("", "0", "0.0", "no", "n", "false")
_MISSING = ("", "na", "n/a", "nan", "?", "-")


class StudyPlan(NamedTuple):
    """Each table has a row for each recording, in the order of their sources."""

    recordings: pd.DataFrame  # file, group, animal, and the covariates as they were typed
    covariates: pd.DataFrame  # as numbers, under (covariate, level); the level of an amount is empty
    pairs: list[tuple[str, str]]  # of groups
    seconds: np.ndarray | None  # each recording's length, if the sheet gives it

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(name for pair in self.pairs for name in pair))


def read_plan(
    groups: Sheet, sources: Sequence[str], reference: str | None, covariates: Sequence[str] | None, advice: str = ""
) -> StudyPlan:
    """Without `covariates`, every further column is one if it can be. `advice` is for a file that is no source."""
    table, name = read_sheet(groups, {column: column for column in OWN_COLUMNS}, ("seconds",))
    require(table, name, ["file", "group", *table.columns.intersection(["seconds"])])
    animal = animals_in(table, name, "animal")
    further = [str(column) for column in table if column not in (*OWN_COLUMNS, animal.name)]
    table = table.assign(animal=as_first_spelled(animal).mask(animal == "", table["file"]))
    table = _in_order_of(sources, table, name, advice)
    table["group"] = _groups(table, name)
    numbers = _covariates(table, further, [covariates] if isinstance(covariates, str) else covariates, name)
    seconds = table["seconds"].to_numpy(float) if "seconds" in table else None
    if seconds is not None and not (np.isfinite(seconds) & (seconds > 0)).all():
        raise InputError(f"{name}: the seconds of each recording must be a positive number")
    shown = ["file", "group", "animal", *numbers.columns.unique(0)]
    return StudyPlan(table[shown], numbers, _pairs(table, reference, name), seconds)


def _in_order_of(sources: Sequence[str], table: pd.DataFrame, name: str, advice: str) -> pd.DataFrame:
    try:
        table = table.set_axis(table["file"].map(SourceFinder(sources, name).sources_of(table["file"])).to_numpy())
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
    if table.index.has_duplicates:
        raise InputError(f"{name}: {table['file'][table.index.duplicated()].iloc[0]} stands twice")
    if absent := [source for source in sources if source not in table.index]:
        raise InputError(f"{name} has no row for {absent[0]}")
    return table.loc[list(sources)].reset_index(drop=True)


def _groups(table: pd.DataFrame, name: str) -> pd.Series:
    group = as_first_spelled(table["group"])
    for typed, taken in sorted(set(zip(table["group"], group, strict=True))):
        if typed != taken:  # as a slip of the hand is, and a genotype is not
            warnings.warn(
                f"{name}: the group {typed!r} is taken for {taken!r}; if it is another, rename it", stacklevel=2
            )
    sizes = table["animal"].groupby(group).nunique()
    if len(sizes) < 2 or sizes.min() < LEAST_ANIMALS:
        listed_sizes = ", ".join(f"{size} in {own!r}" for own, size in sizes.items())
        raise InputError(
            f"{name}: it takes two groups of at least {LEAST_ANIMALS} animals each, and has {listed_sizes}"
        )
    return group


def _pairs(table: pd.DataFrame, reference: str | None, name: str) -> list[tuple[str, str]]:
    """The column `reference` marks that group's rows, or names it."""
    groups = {folded(group): group for group in sorted(set(table["group"]))}
    if reference is None and "reference" in table:
        cells = table["reference"].map(folded)
        marked = cells.map(groups).fillna(table["group"])[~cells.isin(_NO)].unique()
        if len(marked) > 1:
            raise InputError(f"{name}: both {marked[0]!r} and {marked[1]!r} are marked as the reference")
        reference = marked[0] if len(marked) else None
    if reference is None:
        return list(combinations(groups.values(), 2))
    if (key := folded(str(reference))) not in groups:
        raise InputError(f"{name} has no group {reference!r}; {suggest(str(reference), groups.values())}")
    return [(groups[key], other) for other in groups.values() if other != groups[key]]


def _covariates(table: pd.DataFrame, further: list[str], wanted: Sequence[str] | None, name: str) -> pd.DataFrame:
    headings = {folded(column): column for column in further}
    if unknown := [column for column in wanted or () if folded(column) not in headings]:
        raise InputError(f"{name} has no further column {unknown[0]!r}; {suggest(unknown[0], further)}")
    accepted = pd.DataFrame(index=table.index, columns=pd.MultiIndex.from_arrays([[], []]), dtype=float)
    for column in further if wanted is None else [headings[folded(column)] for column in wanted]:
        numbers = pd.concat({column: _as_numbers(table[column])}, axis=1)
        cause = _why_not(table[column], numbers, accepted, table)
        if not (cause := cause or (_why_unwise(table[column], numbers, table) if wanted is None else "")):
            accepted = pd.concat([accepted, numbers], axis=1)
        elif wanted is not None:
            raise InputError(f"{name}: the column {column!r} cannot be a covariate, as {cause}")
        elif (table[column] != "").any():
            warnings.warn(f"{name}: the column {column!r} is not adjusted for, as {cause}", stacklevel=2)
    return accepted


def _as_numbers(cells: pd.Series) -> pd.DataFrame:
    """An amount is one column. A factor has one for each level but its first."""
    if cells.str.fullmatch(NUMBER).all():
        return cells.map(as_number).to_frame("")
    return pd.get_dummies(as_first_spelled(cells), drop_first=True, dtype=float)


def _why_not(cells: pd.Series, numbers: pd.DataFrame, accepted: pd.DataFrame, table: pd.DataFrame) -> str:
    if (is_blank := cells.map(folded).isin(_MISSING)).any():
        return f"{table['file'][is_blank.argmax()]} has no value in it"
    columns = np.column_stack([pd.get_dummies(table["group"], dtype=float), accepted, numbers])
    if numbers.empty or np.linalg.matrix_rank(columns / (np.abs(columns).max(0) + 1e-12)) < columns.shape[1]:
        return "it cannot be told apart from the groups and the other columns"
    if numbers.shape[1] >= len(table) / 2 or columns.shape[1] + LEAST_ANIMALS > table["animal"].nunique():
        return "there are too few animals for it"
    return ""


def _why_unwise(cells: pd.Series, numbers: pd.DataFrame, table: pd.DataFrame) -> str:
    """Such a column is most likely a date, a cage or a note, and adjusting for it would hide what the groups do."""
    members = pd.get_dummies(table["group"], dtype=float)
    shared = np.linalg.svd(orth(members - members.mean()).T @ orth(numbers - numbers.mean()), compute_uv=False)
    if shared.max() ** 2 > MOST_CONFOUNDED:
        return "it nearly repeats the groups; name it in --covariates if you mean it"
    if numbers.columns[0][1] and table["animal"].groupby(cells.map(folded)).nunique().min() < LEAST_ANIMALS:
        return "one of its values has a single animal; name it in --covariates if you mean it"
    return ""
