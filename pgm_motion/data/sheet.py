"""A vendor's text export: lines of settings and names above rows of numbers, perhaps saved again by a spreadsheet."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from pgm_motion.data.delimited import BLANKS, NUMBER, SEPARATORS, as_numbers, read_head, read_text, split_cells
from pgm_motion.errors import InputError

_PADDING = "".join(SEPARATORS) + '"'
_SECTION_TITLE_LINES = 3  # its name, its rate and its columns' names, which may look like rows


def starts_a_line(pattern: str) -> re.Pattern[str]:
    """In any letter case, and quoted or not."""
    return re.compile(rf'(?:^|(?<=\r))[ "]*{pattern}', re.IGNORECASE | re.MULTILINE)


def head_has(path: Path, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(read_head(path)))


def as_number(cell: str) -> float:
    """A setting's value, with either decimal mark. NaN if it is none."""
    return float(cell.replace(",", ".")) if re.fullmatch(NUMBER, cell) else np.nan


def axis_columns(header: Sequence[str]) -> list[int]:
    """The first column of each three that are headed X, Y and Z, alone or after a name."""
    axes = [cell.upper().rpartition(" ")[2] for cell in header]
    return [column for column in range(len(axes)) if axes[column : column + 3] == ["X", "Y", "Z"]]


@dataclass(frozen=True)
class Sheet:
    """`lines` has those that are not blank, and `numbers` says where in the file each is."""

    path: Path
    lines: list[str]
    numbers: list[int]
    is_ended: bool  # by a line break, as a file that was cut short seldom is

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(path)
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        filled = {number: line for number, line in lines if line.strip(_PADDING)}
        return cls(path, list(filled.values()), list(filled), text.endswith(("\n", "\r")))

    def find(self, pattern: re.Pattern[str], start: int = 0) -> int | None:
        """The first line from `start` that begins so."""
        return next((row for row in range(start, len(self.lines)) if pattern.match(self.lines[row])), None)

    def separator(self, row: int) -> str:
        """That of a line whose first cell holds none: a tab if there is one, or else the first that is no space."""
        line = self.lines[row]
        if "\t" in line:
            return "\t"
        marks = [mark for mark in line if mark in SEPARATORS and mark != " "]
        return marks[0] if marks else " "

    def cells(self, row: int, separator: str, width: int = 0) -> list[str]:
        """At least `width` of them."""
        cells = split_cells(self.lines[row], separator) if 0 <= row < len(self.lines) else []
        return cells + [""] * (width - len(cells))

    def rows_from(self, start: int) -> range:
        """The unbroken run of lines that begin with a number, from the first such line at or after `start`."""
        is_row = re.compile(r'[ "\t,;]*[+\-\u2212]?[.,]?\d|[ "]*(nan|null)\b', re.IGNORECASE).match
        first = next((row for row in range(start, len(self.lines)) if is_row(self.lines[row])), len(self.lines))
        stop = next((row for row in range(first, len(self.lines)) if not is_row(self.lines[row])), len(self.lines))
        return range(first, stop)

    def width(self, rows: range, separator: str) -> int:
        """At least as many cells as the longest of these rows has."""
        if separator == " ":
            return max(len(self.lines[row].split()) for row in rows)
        return 1 + max(self.lines[row].count(separator) for row in rows)

    def values(self, rows: range, separator: str, columns: Sequence[int]) -> np.ndarray:
        """These columns as (row, column) numbers, with NaN for a blank cell and beyond the end of a short row."""
        names = [f"column {number + 1}" for number in range(max(self.width(rows, separator), max(columns) + 1))]
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                table = pd.read_csv(
                    io.BytesIO("\n".join(self.lines[rows.start : rows.stop]).encode()),
                    sep=r"\s+" if separator == " " else separator,
                    names=names,
                    index_col=False,
                    keep_default_na=False,
                    na_values=BLANKS,
                    skipinitialspace=True,
                )
            table.index = self.numbers[rows.start : rows.stop]
        except ValueError as error:
            raise InputError(f"{self.path}: its rows cannot be told apart: {error}") from error
        # Programs do not group their digits, so where the separator allows, a comma marks decimals.
        return as_numbers(table.iloc[:, list(columns)], "," if separator == "," else ";", self.path).to_numpy()

    def check_whole(self, rows: range, separator: str, width: int) -> None:
        """Refuse a file that has no rows, or that ends within one."""
        if not rows:
            raise InputError(f"{self.path} is truncated, or has no frames")
        if rows.stop == len(self.lines) and not self.is_ended and len(self.cells(rows[-1], separator)) < width:
            raise InputError(f"{self.path} seems to be truncated: its last line has fewer cells than the header")

    def check_unbroken(self, rows: range, next_header: int | None = None) -> None:
        """Refuse a file whose rows stop at a line that is none, and go on before any `next_header`."""
        further = self.rows_from(rows.stop + (0 if next_header is None else _SECTION_TITLE_LINES))
        if further and (next_header is None or further.start < next_header):
            raise InputError(f"{self.path}, line {self.numbers[rows.stop]}: this is not a row of numbers")

    def check_count(self, rows: range, frames: int, stated: float) -> None:
        """Refuse a file whose rows are broken, or span fewer `frames` than it has `stated`."""
        self.check_unbroken(rows)
        if frames < stated:
            raise InputError(
                f"{self.path} holds {frames:,} of the {stated:,.0f} frames that its header states; "
                "it is truncated, or if you removed rows, correct that number"
            )
