"""Writing tables as delimited text, through Polars, which does it twenty times as fast as pandas."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from pgm_motion.data.delimited import as_text
from pgm_motion.data.files import PathLike, replacing

ROWS_AT_ONCE = 250_000


def write_delimited(tables: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write a table, or its pieces in turn, as CSV (TSV or gzipped, by the name), atomically.

    Text that a spreadsheet would run gains an apostrophe.
    """
    suffixes = Path(str(path).lower()).suffixes
    opener: Any = gzip.open if suffixes[-1:] == [".gz"] else open
    with replacing(path) as scratch, opener(scratch, "wb") as file:
        for table in [tables] if isinstance(tables, pd.DataFrame) else tables:
            for first in range(0, max(len(table), 1), ROWS_AT_ONCE):
                columns = [_series(*each) for each in table.iloc[first : first + ROWS_AT_ONCE].items()]
                options = {"separator": "\t" if ".tsv" in suffixes else ",", "include_header": not file.tell()}
                file.write(pl.DataFrame(columns).write_csv(**options).encode())  # type: ignore[call-overload]


def _series(name: object, column: pd.Series) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return pl.Series(str(as_text(name)), column.to_numpy(), nan_to_null=True)
    codes, cells = pd.factorize(column)
    texts = pl.Series(str(as_text(name)), [str(as_text(cell)) or None for cell in cells] + [None], pl.String)
    return texts.gather(codes)
