"""Delimited text as people and spreadsheets save it: any usual separator and decimal mark, under any title."""

import codecs
import csv
import gzip
import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import ftfy
import numpy as np
import pandas as pd

from pgm_motion.errors import InputError, NoPoints

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_WITHIN_LINES = 100
HEAD_BYTES = 2**18
_TEXT_WITHIN_BYTES = 1024
MAX_BYTES = 2 * 2**30
_C_NANS = ("-nan", "-nan(ind)", "-1.#IND", "-1.#IND00", "1.#QNAN", "1.#QNAN0")
BLANKS = ("", "nan", "NaN", "NAN", "NA", "na", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-", *_C_NANS)
_GROUPED = {".": r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?", ",": r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"}
_DIGIT_GAP = r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))"
_FORMULA = r"[=+\-@\t\r]"
NUMBER = r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class _HeaderLine:
    line: int
    separator: str
    cells: list[str]


def read_delimited(
    path: Path,
    canonical: Callable[[str], str | None],
    numeric_among: Callable[[list[str]], list[str]],
    stacked: Callable[[list[list[str]]], list[str]] | None = None,
) -> pd.DataFrame:
    """Read a table, indexed by line number.

    `canonical` gives the usual spelling of a header cell that the caller knows, or None; the line with most such
    cells is the header, unless DeepLabCut's stack of lines is, which `stacked` turns into names. Without `stacked`
    any text can name a column, and the header is the line above the first row of numbers. The columns that
    `numeric_among` picks become floats, and the others stay text.
    """
    content = read_text(path).encode()
    try:
        with io.TextIOWrapper(io.BytesIO(content), "utf-8") as text:
            headers = [
                _HeaderLine(number, separator, split_cells(line.lstrip("#"), separator))
                for number, line in enumerate(islice(text, HEADER_WITHIN_LINES))
                for separator in SEPARATORS
            ]
            header = _known_header(headers, canonical, stacked, path) if stacked else _above_numbers(headers, path)
            names = _column_names(header, canonical, path)
            numeric = numeric_among(names)
            table = _read_rows(text, header, names, numeric)
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(f"{path}: the rows do not fit the header: {cause}") from error
    _check_last_row(content[-100_000:], header, path)
    for name in table.columns.difference(numeric):
        table[name] = table[name].fillna("").str.replace(f"^'(?={_FORMULA})", "", regex=True)
    table[numeric] = as_numbers(table[numeric], header.separator, path)
    blank = table.isna() | (table == "")
    unnamed = [name for name, cell in zip(names, header.cells, strict=True) if not cell and blank[name].all()]
    kept = ~blank.all(axis=1)
    if not {"frame", "time"} & set(names) and not kept.all():
        # Where rows are counted to number the frames, a row of empty cells is a frame in which nothing was seen.
        lines = content.splitlines()
        inner = kept.cummax() & kept[::-1].cummax()
        kept |= inner & np.array([n <= len(lines) and bool(lines[n - 1].strip()) for n in table.index], bool)
    return table[kept].drop(columns=unnamed)


def read_text(path: Path) -> str:
    start = _content(path, _TEXT_WITHIN_BYTES)
    if b"\0" in start and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is binary, and in no format that is read here; save a spreadsheet as CSV")
    return decoded(_content(path))


def read_head(path: Path) -> str:
    """The start of a text file, by which its format is known."""
    return decoded(_content(path, HEAD_BYTES)).lstrip("ï»¿")  # cut within a letter, UTF-8 is taken for Windows-1252


def decoded(content: bytes) -> str:
    """From UTF-8, UTF-16 or Windows-1252."""
    return ftfy.guess_bytes(content)[0].removeprefix("\ufeff")


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return re.sub(f"^'(?={_FORMULA})", "", cell)


def as_text(cell: object) -> object:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and re.match(_FORMULA, cell) and not re.fullmatch(NUMBER, cell)
    return f"'{cell}" if is_formula else cell


def _content(path: Path, most: int = MAX_BYTES + 1) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = b"" if path.stat().st_size > MAX_BYTES else file.read(most)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    if max(path.stat().st_size, len(content)) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES // 2**30} GiB of text, which is the limit; split it")
    return content


def _above_numbers(headers: list[_HeaderLine], path: Path) -> _HeaderLine:
    def is_data(row: _HeaderLine) -> bool:
        return all(cell in BLANKS or re.fullmatch(NUMBER, cell) for cell in row.cells)

    pairs = [
        (above, row)
        for separator in SEPARATORS
        for above, row in pairwise(line for line in headers if line.separator == separator and any(line.cells))
        if len(above.cells) == len(row.cells) and is_data(row) and not is_data(above)
    ]
    if not pairs:
        raise NoPoints(f"{path}: found no header with frame, x and y, with <part>_x and <part>_y, or above numbers")
    return min(pairs, key=lambda pair: (-len(pair[0].cells), pair[0].line))[0]


def _known_header(
    headers: list[_HeaderLine],
    canonical: Callable[[str], str | None],
    stacked: Callable[[list[list[str]]], list[str]],
    path: Path,
) -> _HeaderLine:
    for last in (
        header for header in headers if [cell.lower() for cell in header.cells[:1]] == ["coords"] and header.cells[1:]
    ):
        levels = [
            line.cells
            for line in headers
            if line.separator == last.separator and line.line <= last.line and any(line.cells[:1])
        ]
        stack = [cells for cells in levels if cells[0].lower() in ("individuals", "bodyparts", "coords")]
        if len(stack) in (2, 3) and len({len(cells) for cells in stack}) == 1:
            return _HeaderLine(last.line, last.separator, stacked(stack))
    known = [len({canonical(cell) for cell in header.cells} - {None}) for header in headers]
    if not any(known):
        raise NoPoints(f"{path}: found no header with the columns frame, x and y, or <part>_x and <part>_y")
    return headers[known.index(max(known))]


def split_cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line.rstrip("\r\n")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _column_names(header: _HeaderLine, canonical: Callable[[str], str | None], path: Path) -> list[str]:
    cells = [from_text(cell) for cell in header.cells]
    names = [canonical(cell) or cell or f"column {number}" for number, cell in enumerate(cells, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}: two columns are named {twice[0]!r}")
    return names


def _read_rows(text: io.TextIOWrapper, header: _HeaderLine, names: list[str], numeric: list[str]) -> pd.DataFrame:
    text.seek(0)
    for _ in range(header.line + 1):
        text.readline()
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would drop the cells beyond the header
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `as_numbers` settles columns of mixed types
        table = pd.read_csv(
            text,
            sep=r"\s+" if header.separator == " " else header.separator,
            names=names,
            index_col=False,
            dtype={name: str for name in names if name not in numeric},
            keep_default_na=False,
            na_values=dict.fromkeys(numeric, BLANKS),
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    return table.set_axis(table.index + header.line + 2)


def _check_last_row(tail: bytes, header: _HeaderLine, path: Path) -> None:
    """A file cut short usually ends within a row, which pandas would fill with blanks."""
    last = re.split(r"[\r\n]", tail.decode(errors="ignore"))[-1]
    named = len([cell for cell in header.cells if cell])
    if last.strip() and len(split_cells(last, header.separator)) < named:
        raise InputError(f"{path} seems to be truncated: its last line has fewer cells than the header")


def as_numbers(table: pd.DataFrame, separator: str, path: Path) -> pd.DataFrame:
    """Convert the columns that pandas left as text, all with the one decimal mark that the file shows."""
    texts = {
        name: column.dropna().astype(str).str.strip().str.replace("\u2212", "-").str.replace(_DIGIT_GAP, "", regex=True)
        for name, column in table.select_dtypes(exclude="number").items()
    }
    mark = _decimal_mark(texts, table, separator, path)
    table = table.copy(deep=False)
    for name, cells in texts.items():
        cells = cells[~cells.isin(BLANKS)]
        plain = cells.mask(cells.str.fullmatch(_GROUPED[mark]), cells.str.replace("," if mark == "." else ".", ""))
        plain = plain.str.replace(mark, ".")
        if not (valid := plain.str.fullmatch(NUMBER.replace("[.,]", r"\."))).all():
            line = valid.idxmin()
            raise InputError(f"{path}, line {line}: {name} is {table[name][line]!r}, which is not a number")
        table[name] = plain.astype(float)
    return table.astype(float)


def _decimal_mark(texts: dict[str, pd.Series], table: pd.DataFrame, separator: str, path: Path) -> str:
    commas = [cells[cells.str.fullmatch(r"[+-]?[\d.]*,[\d.,eE+-]+")] for cells in texts.values()]
    if not any(len(cells) for cells in commas):
        return "."
    if not all(cells.str.fullmatch(_GROUPED["."]).all() for cells in commas):
        return ","
    fractions = (table.select_dtypes("number") % 1 > 0).any(axis=None)
    if fractions or any(cells.str.contains(".", regex=False).any() for cells in texts.values()):
        return "."
    if separator == ";":
        return ","
    cells = next(cells for cells in commas if len(cells))
    raise InputError(
        f"{path}, line {cells.index[0]}: the comma in {cells.iloc[0]!r} could mark decimals or thousands; "
        "save the numbers with a decimal point and no grouping"
    )
