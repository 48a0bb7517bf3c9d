"""Writing tables as delimited text. orjson spells the numbers, many times as fast as pandas does."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from pgm_motion.data.delimited import as_text
from pgm_motion.plumbing.files import PathLike, replacing

ROWS_AT_ONCE = 50_000


def write_delimited(tables: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write a table, or its pieces in turn, as CSV (TSV or gzipped, by the name), atomically.

    Text that a spreadsheet would run gains an apostrophe.
    """
    suffixes = Path(str(path).lower()).suffixes
    opener: Any = gzip.open if suffixes[-1:] == [".gz"] else open
    separator = b"\t" if ".tsv" in suffixes else b","
    with replacing(path) as scratch, opener(scratch, "wb") as file:
        for table in [tables] if isinstance(tables, pd.DataFrame) else tables:
            if not file.tell():
                file.write(separator.join(_text_cell(name, separator) for name in table) + b"\n")
            for first in range(0, len(table), ROWS_AT_ONCE):
                rows = table.iloc[first : first + ROWS_AT_ONCE]
                columns = [_cells(column, separator) for _, column in rows.items()]
                file.write(b"\n".join(map(separator.join, zip(*columns, strict=True))) + b"\n")


def _cells(column: pd.Series, separator: bytes) -> list[bytes]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return _number_cells(np.ascontiguousarray(column))
    codes, values = pd.factorize(column)
    texts = [_text_cell(value, separator) for value in values]
    return np.array([*texts, b""], object)[codes].tolist()


def _number_cells(values: np.ndarray) -> list[bytes]:
    """Each with the fewest digits that read back to it."""
    cells = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b"").split(b",")
    for row in np.flatnonzero(np.isinf(values)):
        cells[row] = str(values[row]).encode()
    return cells


def _text_cell(value: object, separator: bytes) -> bytes:
    text = str(as_text(value)).encode(errors="backslashreplace")
    needs_quotes = any(mark in text for mark in (separator, b'"', b"\n", b"\r"))
    return b'"' + text.replace(b'"', b'""') + b'"' if needs_quotes else text
