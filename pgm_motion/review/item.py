"""What the server needs of one result under review."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgm_motion.commands.outputs import Writer
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.errors import InputError


class Item(ABC):
    """Its answers live in a file, which is read before each change and written at once. So no tab holds any."""

    kind: str

    def __init__(self, path: Path, answers_path: Path) -> None:
        self.path = path
        self.answers_path = answers_path
        self.undone: list[list[dict[str, Any]]] = []

    @property
    def name(self) -> str:
        return self.path.stem

    @abstractmethod
    def doubt(self) -> float:
        """The share of its verdicts that are expected to be wrong."""

    @abstractmethod
    def answers(self) -> pd.DataFrame: ...

    def own_answers(self) -> pd.DataFrame:
        """Those that its page lists, where it shares its file."""
        return self.answers()

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What the page shows, given the answers so far."""

    @abstractmethod
    def arrays(self) -> bytes:
        """What no answer changes, and is too large for JSON."""

    @abstractmethod
    def answer(self, given: dict[str, Any]) -> None: ...

    @abstractmethod
    def save(self, writer: Writer) -> list[Path]: ...

    def pictures(self, reel: int) -> bytes:
        raise InputError("this result has no video")

    def undo(self, shown: dict[str, Any]) -> None:
        """Take back the answer that a tab shows, whatever others have added since."""
        answers = self.answers()
        rows = [row for row, answer in enumerate(records(answers)) if answer == shown]
        if not rows:
            raise InputError("that answer has already been taken back")
        is_taken_back = np.arange(len(answers)) == rows[-1]
        if shown.get("answer") is not None:  # one about a span has several rows
            is_taken_back = (answers["answer"] == shown["answer"]).to_numpy()
        write_delimited(answers[~is_taken_back], self.answers_path)
        self.undone.append(records(answers[is_taken_back]))

    def redo(self, _: dict[str, Any]) -> None:
        """Give the last answer that was taken back again, as the latest."""
        if not self.undone:
            raise InputError("no answer has been taken back")
        self.add(*self.undone[-1])
        self.undone.pop()

    def stamp(self) -> dict[str, Any]:
        """What orders the rows of a new answer among all others."""
        numbers = self.answers()["answer"].dropna()
        return {"answer": int(numbers.max()) + 1 if len(numbers) else 0}

    def add(self, *rows: dict[str, Any]) -> None:
        earlier = self.answers()
        stamp = self.stamp()
        rows = tuple(row | stamp for row in rows)
        write_delimited(pd.DataFrame([*records(earlier), *rows], columns=earlier.columns), self.answers_path)


def records(table: pd.DataFrame) -> list[Any]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
