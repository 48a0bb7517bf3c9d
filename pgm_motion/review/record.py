"""The ordered record of a person's answers about one result."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.errors import InputError

Rows = list[dict[str, Any]]


class Change(NamedTuple):
    """To the answer with this number. One that is not there has no rows."""

    number: int
    before: Rows
    after: Rows


class Record:
    """Its file is read before each change and written at once, so no tab holds an answer, and a crash loses none."""

    def __init__(self, path: Path, read: Callable[[Path], pd.DataFrame]) -> None:
        self.path = path
        self._read = read
        self._done: list[Change] = []
        self._undone: list[Change] = []
        self._changing = threading.RLock()

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    @property
    def can_undo(self) -> bool:
        return bool(self._done or self.answers())

    def table(self) -> pd.DataFrame:
        """Rows that were typed without a number are each an answer, after the others."""
        table = self._read(self.path)
        numbers = table["answer"].to_numpy(float, na_value=np.nan, copy=True)
        is_new = np.isnan(numbers)
        numbers[is_new] = numbers[~is_new].max(initial=-1) + 1 + np.arange(is_new.sum())
        return table.assign(answer=numbers.astype(int))

    def answers(self) -> dict[int, Rows]:
        """Each one's rows, by its number."""
        answers: dict[int, Rows] = {}
        for row in records(self.table()):
            answers.setdefault(row["answer"], []).append(row)
        return answers

    def rows_of(self, number: int) -> Rows:
        if not (rows := self.answers().get(number)):
            raise InputError("that answer has already been taken back")
        return rows

    def add(self, rows: Rows, after: int = -1) -> None:
        """As the latest, with a number above `after`."""
        with self._changing:
            self._do(Change(max([after, *self.answers()]) + 1, [], rows))

    def replace(self, number: int, rows: Rows) -> None:
        """It keeps its place in the order. With no rows, it is taken back."""
        with self._changing:
            self._do(Change(number, self.rows_of(number), rows))

    def undo(self) -> None:
        """The last change. Beyond those since the review began, it takes the last answer back."""
        with self._changing:
            if not self.can_undo:
                raise InputError("there is nothing to undo")
            if not self._done:
                number, rows = self.answers().popitem()
                self._done.append(Change(number, [], rows))
            self._write(self._done[-1].number, self._done[-1].before)
            self._undone.append(self._done.pop())

    def redo(self) -> None:
        with self._changing:
            if not self._undone:
                raise InputError("there is nothing to redo")
            self._write(self._undone[-1].number, self._undone[-1].after)
            self._done.append(self._undone.pop())

    def _do(self, change: Change) -> None:
        self._write(change.number, change.after)
        self._done.append(change)
        self._undone.clear()

    def _write(self, number: int, rows: Rows) -> None:
        table = self.table()
        others = records(table[table["answer"] != number])
        ordered = sorted([*others, *(row | {"answer": number} for row in rows)], key=lambda row: row["answer"])
        write_delimited(pd.DataFrame(ordered, columns=table.columns), self.path)


def records(table: pd.DataFrame) -> list[Any]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
