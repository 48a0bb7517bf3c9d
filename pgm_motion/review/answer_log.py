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
    """To some answers, by their numbers. One that is not there has no rows."""

    before: dict[int, Rows]
    after: dict[int, Rows]


class AnswerLog:
    """Its file is read before each change and written at once, so no tab holds an answer, and a crash loses none."""

    def __init__(self, path: Path, read: Callable[[Path], pd.DataFrame]) -> None:
        self.path = path
        self._read = read
        self._done: list[Change] = []
        self._undone: list[Change] = []
        self._highest = -1  # no number is given twice, since another tab may still list it
        self._changing = threading.RLock()

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    @property
    def has_history(self) -> bool:
        return bool(self._done)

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

    def add(self, rows: Rows, *, after: int = -1, superseded: Rows | None = None) -> None:
        """As the latest, with a number above `after`. The `superseded` rows of earlier answers go with it."""
        with self._changing:
            answers = self.answers()
            gone = superseded or []
            left = {row["answer"]: [own for own in answers[row["answer"]] if own not in gone] for row in gone}
            self._do(left | {max([after, self._highest, *answers]) + 1: rows})

    def replace(self, number: int, rows: Rows) -> None:
        """It keeps its place in the order. With no rows, it is taken back."""
        with self._changing:
            self.rows_of(number)
            self._do({number: rows})

    def undo(self, last: int | None) -> None:
        """The last change. Beyond those since the review began, it takes the answer `last` back."""
        with self._changing:
            if not self._done and last is None:
                raise InputError("there is nothing to undo")
            if not self._done and last is not None:
                self._done.append(Change({last: []}, {last: self.rows_of(last)}))
            self._write(self._done[-1].before)
            self._undone.append(self._done.pop())

    def redo(self) -> None:
        with self._changing:
            if not self._undone:
                raise InputError("there is nothing to redo")
            self._write(self._undone[-1].after)
            self._done.append(self._undone.pop())

    def _do(self, after: dict[int, Rows]) -> None:
        answers = self.answers()
        self._write(after)
        self._done.append(Change({number: answers.get(number, []) for number in after}, after))
        self._undone.clear()

    def _write(self, changed: dict[int, Rows]) -> None:
        answers = self.answers() | changed
        self._highest = max(self._highest, *answers)
        rows = [row | {"answer": number} for number in sorted(answers) for row in answers[number]]
        write_delimited(pd.DataFrame(rows, columns=self.table().columns), self.path)


def records(table: pd.DataFrame) -> list[Any]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
