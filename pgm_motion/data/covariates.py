"""A table of what changed during a recording, such as a stimulus, as a person or a logger writes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from pgm_motion.data.delimited import BLANKS, as_numbers, read_delimited
from pgm_motion.data.table_columns import synonyms
from pgm_motion.data.tables import with_synonyms
from pgm_motion.errors import InputError, NoPoints

KEYS = ("frame", "time")
WORDS = {"true": "1", "on": "1", "yes": "1", "false": "0", "off": "0", "no": "0"}
CLOCK = r"^(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)$"


@dataclass(frozen=True, eq=False)
class CovariateTable:
    """Its cells are judged only when their column is asked for, so it may hold notes too."""

    cells: pd.DataFrame
    name: str

    @classmethod
    def read(cls, source: Any) -> Self:
        if not isinstance(source, str | os.PathLike):
            table = pd.DataFrame(source).rename(columns=lambda heading: _as_key(str(heading)) or str(heading))
            return cls(table, "the covariates")
        try:
            return cls(read_delimited(Path(source), _as_key, lambda _: [], lambda lines: lines[-1]), str(source))
        except NoPoints:
            raise InputError(f"{source}: found no header with a column frame or time") from None

    @property
    def names(self) -> list[str]:
        return [heading for heading in self.cells if not _as_key(heading)]

    def at(self, name: str, frames: np.ndarray, times: np.ndarray, span: range) -> np.ndarray:
        """Each value holds from its row until the next. `span` has the recording's frames."""
        keys = with_synonyms(self._numbers([heading for heading in self.cells if _as_key(heading)]))
        keys = keys.filter(KEYS).dropna(axis=1, how="all")
        if keys.columns.empty:
            if len(keys) != len(span):
                raise InputError(
                    f"{self.name}: {len(keys):,} rows for {len(span):,} frames; add a column frame or time"
                )
            keys = keys.assign(frame=span)
        key = keys.columns[0]
        wanted = frames if key == "frame" else times
        start = np.floor(wanted[0])
        rows = pd.DataFrame({"key": keys[key], "value": self._numbers([name])[name]})
        if (is_unplaced := rows["key"].isna() & rows["value"].notna()).any():
            raise InputError(f"{self.name}, row {is_unplaced.idxmax()}: its {key} is empty")
        rows = rows.dropna().sort_values("key", kind="stable")
        latest = rows["key"].searchsorted(wanted, "right") - 1
        if (latest[:2] < 0).all():  # its first may be one late, as when frames count from one
            raise InputError(f"{self.name} has no {name!r} at the recording's start; add a row for {key} {start:g}")
        if len(rows) > 1 and rows["key"].iloc[-1] < wanted[0]:
            raise InputError(f"{self.name} ends before the recording starts, at {key} {start:g}")
        return rows["value"].to_numpy()[latest.clip(0)]

    def _numbers(self, headings: list[str]) -> pd.DataFrame:
        texts = pd.DataFrame({heading: _as_digits(self.cells[heading]) for heading in headings}, self.cells.index)
        numbers = as_numbers(texts, ";", Path(self.name)).astype(float)
        if np.isinf(numbers).any(axis=None):
            raise InputError(f"{self.name}: its {numbers.columns[np.isinf(numbers).any().argmax()]} is infinite")
        return numbers


def _as_key(heading: str) -> str | None:
    if heading.lower() in KEYS:
        return heading.lower()
    return heading if synonyms([heading]).get(heading) in KEYS else None


def _as_digits(cells: pd.Series) -> pd.Series:
    """A word such as "on" becomes a number, and a clock's time its seconds."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float)
    texts = cells.astype(str).str.strip()
    texts = texts.str.lower().map(WORDS).fillna(texts).mask(cells.isna() | texts.isin(BLANKS))
    clock = texts.str.replace(",", ".").str.extract(CLOCK).astype(float)
    seconds = 3600 * clock[0].fillna(0) + 60 * clock[1] + clock[2]
    return texts.mask(seconds.notna(), seconds.astype(str))
