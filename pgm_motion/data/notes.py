"""The tables that people write about their recordings: labeled bouts, groups and answers."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache, wraps
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from pgm_motion.data.delimited import read_delimited
from pgm_motion.data.spelling import folded
from pgm_motion.errors import InputError, NoPoints
from pgm_motion.plumbing.files import PathLike

Sheet: TypeAlias = PathLike | pd.DataFrame
MOST_REMEMBERED = 1000  # files
_ANIMALS = ("animal", "individual", "subject", "participant", "mouse", "rat", "fly", "fish", "track", "identity")
_WHICH_ANIMAL = re.compile(rf"(?:{'|'.join(_ANIMALS)})s?[-.]?(?:id|no\.?|nr\.?|num|number|name|#|tag|code)?")


def remembered(read: Callable[[Path], pd.DataFrame]) -> Callable[[Path], pd.DataFrame]:
    """A reader that parses a file again only when its content has changed."""
    parsed = lru_cache(MOST_REMEMBERED)(lambda path, _: read(path))

    @wraps(read)
    def read_once(path: Path) -> pd.DataFrame:
        return parsed(path, path.read_bytes() if path.is_file() else None).copy()

    return read_once


def read_sheet(sheet: Sheet, columns: Mapping[str, str], numeric: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """The table and its name. `columns` has the name for each heading, whose case and spacing do not matter."""
    names = {folded(heading): name for heading, name in columns.items()}

    def canonical(heading: str) -> str | None:
        return names.get(folded(str(heading)))

    if isinstance(sheet, pd.DataFrame):
        table = sheet.rename(columns=lambda heading: canonical(heading) or heading).reset_index(drop=True)
        name = "the data frame"
    else:
        table = _read_file(Path(sheet), canonical, numeric, list(columns))
        name = str(sheet)
    texts = {column: _as_texts(table[column]) for column in table if column not in numeric}
    table = table.assign(**{column: cells for column, cells in texts.items() if isinstance(column, str)})
    is_blank = table.isna() | (table == "")
    return table[~is_blank.all(axis=1)], name


def _read_file(
    path: Path, canonical: Callable[[str], str | None], numeric: Sequence[str], headings: list[str]
) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return read_delimited(
            path, canonical, lambda names: [n for n in names if n in numeric], lambda lines: lines[-1]
        )
    except NoPoints:
        raise InputError(f"{path}: found no header with the columns {', '.join(headings[:4])}") from None


def _as_texts(cells: pd.Series) -> pd.Series:
    return cells.astype(object).where(cells.notna(), "").map(str).astype(str).str.strip()


def with_columns(table: pd.DataFrame, columns: Sequence[str], texts: Sequence[str]) -> pd.DataFrame:
    """These first, blank where it lacks them, and then its own. Among `texts`, pandas may have saved 1 as 1.0."""
    table = table.assign(**{column: table.get(column, "") for column in texts})
    table = table.assign(
        **{name: table[name].astype(str).str.replace(r"^(\d+)[.,]0$", r"\1", regex=True) for name in texts}
    )
    return table.reindex(columns=[*columns, *table.columns.difference(columns, sort=False)])


def require(table: pd.DataFrame, name: str, columns: Sequence[str]) -> None:
    for column in columns:
        if column not in table:
            raise InputError(f"{name}: no column {column!r} (found {', '.join(map(str, table.columns))})")
        if (is_blank := table[column].isna() | (table[column] == "")).any():
            raise InputError(f"{name}, row {table.index[is_blank.argmax()]}: its {column} is empty")


def animals_in(table: pd.DataFrame, name: str, heading: str) -> pd.Series:
    """The column that says which animal a row is about, under this heading or one that means the same, or blanks."""
    if heading in table:
        return table[heading]
    headings = {folded(str(column)): str(column) for column in table}
    synonyms = [column for spelled, column in headings.items() if _WHICH_ANIMAL.fullmatch(spelled)]
    if len(synonyms) == 1:
        return table[synonyms[0]]
    misspelled = [
        headings[close] for word in (*_ANIMALS[:4], "id") for close in get_close_matches(word, headings, 1, 0.8)
    ]
    if unclear := synonyms or misspelled:
        raise InputError(
            f"{name}: does the column {unclear[0]!r} say which animal it is? "
            f"If so, name it {heading!r}; if not, remove it"
        )
    for column in headings.values():
        if set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower())) & {*_ANIMALS, "id"}:
            warnings.warn(
                f"{name}: the column {column!r} is not used; name it {heading!r} if it says which", stacklevel=2
            )
    return pd.Series("", table.index, dtype=str)
