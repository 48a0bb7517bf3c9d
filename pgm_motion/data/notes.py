"""The tables that people write about their recordings: labeled bouts, groups and answers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import pandas as pd

from pgm_motion.data.delimited import read_delimited
from pgm_motion.errors import InputError, NoPoints, suggest
from pgm_motion.files import PathLike

Sheet: TypeAlias = PathLike | pd.DataFrame


def read_sheet(sheet: Sheet, columns: Mapping[str, str], numeric: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """The table and its name. `columns` has the name for each heading, in lower case."""

    def canonical(heading: str) -> str | None:
        return columns.get(str(heading).strip().lower())

    if isinstance(sheet, pd.DataFrame):
        table = sheet.rename(columns=lambda heading: canonical(heading) or heading)
        name = "the data frame"
    else:
        try:
            table = read_delimited(
                Path(sheet), canonical, lambda names: [n for n in names if n in numeric], lambda lines: lines[-1]
            )
        except NoPoints:
            raise InputError(f"{sheet}: found no header with the columns {', '.join(list(columns)[:4])}") from None
        name = str(sheet)
    texts = [column for column in table if column in columns.values() and column not in numeric]
    return table.assign(
        **{column: table[column].astype(object).fillna("").map(str).str.strip() for column in texts}
    ), name


def as_first_spelled(names: pd.Series) -> pd.Series:
    """Names that differ only in letter case, or in how an accent is stored, are one."""
    return names.groupby(names.str.normalize("NFKC").str.casefold()).transform("first")


def require(table: pd.DataFrame, name: str, columns: Sequence[str]) -> None:
    for column in columns:
        if column not in table:
            raise InputError(f"{name}: no column {column!r} (found {', '.join(map(str, table.columns))})")
        if (is_blank := table[column].isna() | (table[column] == "")).any():
            raise InputError(f"{name}, row {table.index[is_blank.argmax()]}: its {column} is empty")


def source_named(typed: str, sources: Sequence[str], sheet: str) -> str:
    """The recording that a sheet means: by its path, its file's name, or that of the video that it was tracked from."""
    wanted = PureWindowsPath(typed.casefold())  # which takes either kind of slash
    paths = {source: PureWindowsPath(source.casefold()) for source in sources}
    tracked = re.compile(re.escape(wanted.name.split(".")[0]) + r"(\.|dlc)")
    for matches in (
        [source for source, path in paths.items() if path.parts[-len(wanted.parts) :] == wanted.parts],
        [source for source, path in paths.items() if tracked.match(path.name)],
    ):
        if len(matches) > 1:
            raise InputError(f"{sheet}: {typed!r} could be {matches[0]} or {matches[1]}; give its folder too")
        if matches:
            return matches[0]
    raise InputError(f"{sheet}: {typed!r} is none of the recordings; {suggest(typed, [Path(s).name for s in sources])}")
