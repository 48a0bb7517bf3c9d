"""What the server needs of one result under review. All frames are the recording's own numbers."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from pgm_motion.commands.outputs import Writer
from pgm_motion.errors import InputError
from pgm_motion.review.answer_log import AnswerLog, Rows

Json = dict[str, Any]
POINTS_REEL = 256  # frames whose points are sent at once


class Reviewable(ABC):
    """An answer is recorded at once. What follows from it is worked out by `state`, which may take a while."""

    kind: str

    def __init__(self, path: Path, record: AnswerLog, frames: range) -> None:
        self.path = path
        self.record = record
        self.frames = frames

    @property
    def name(self) -> str:
        return self.path.stem

    @abstractmethod
    def doubt(self, *, may_infer: bool = False) -> float | None:
        """The share of its verdicts that are expected to be wrong; None if its answers have yet to be applied."""

    @abstractmethod
    def about(self) -> Json:
        """What no answer changes."""

    @abstractmethod
    def state(self, individual: str | None = None) -> Json:
        """What the page shows, given the answers so far."""

    @abstractmethod
    def points(self, frames: range) -> np.ndarray:
        """Rows of frame, x, y, up, name, doubt, tracklet and number, which a filled one lacks; as of `state`."""

    @abstractmethod
    def curves(self, chosen: Any, frames: range, width: int) -> list[Json]:
        """The traces of a marker or an animal, for a timeline that is `width` pixels wide."""

    @abstractmethod
    def answer(self, given: Json) -> None: ...

    @abstractmethod
    def edited(self, rows: Rows, given: Json) -> Rows:
        """An answer with another `label`, `start` or `stop`."""

    @abstractmethod
    def described(self, rows: Rows) -> Json | None:
        """An answer's `text`, and whichever of `label`, `start` and `stop` can be edited. None hides it."""

    @abstractmethod
    def save(self, writer: Writer) -> list[Path]: ...

    def pictures(self, reel: int) -> bytes:
        raise InputError("this result has no video")

    def reel(self, number: int, length: int) -> range:
        return self.frames[number * length : (number + 1) * length]

    def span_in(self, given: Json) -> range:
        """The frames from `start` up to `stop`, as far as the recording goes."""
        span = range(max(int(given["start"]), self.frames.start), min(int(given["stop"]), self.frames.stop))
        if not span:
            raise InputError(f"choose a range within frames {self.frames[0]} to {self.frames[-1]}")
        return span

    def listed(self) -> Json:
        described = {number: self.described(rows) for number, rows in self.record.answers().items()}
        answers = [answer | {"number": number} for number, answer in described.items() if answer]
        can_undo = self.record.has_history or bool(answers)
        return {"answers": answers, "can_undo": can_undo, "can_redo": self.record.can_redo}

    def undo(self) -> None:
        self.record.undo(max((answer["number"] for answer in self.listed()["answers"]), default=None))
