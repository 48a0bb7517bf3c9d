"""What a layer of behaviours is taught from, and remembers: its labeled bouts, and windows of the motion."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.movemes.stepping import Company, Steps
from pgm_motion.ops.indices import MISSING

WINDOW = 300  # steps
COLUMNS = ["animal", "label", "first", "last"]
Window = tuple[str, int]  # an animal, and the window's number


class Source(NamedTuple):
    """One animal in one recording. It is known as `recording/individual`."""

    steps: int
    read: Callable[[range], Company]

    @classmethod
    def of(cls, company: Company) -> "Source":
        return cls(len(company.own.known), lambda span: company.at(slice(span.start, span.stop)))


class Lesson(NamedTuple):
    bouts: pd.DataFrame  # `COLUMNS`, in steps. None overlap
    windows: dict[Window, Company]

    @classmethod
    def of(cls, bouts: pd.DataFrame, sources: Mapping[str, Source], before: "Lesson | None", most: int) -> "Lesson":
        """A later bout lies over an earlier one, and all over those `before`. It takes `most` windows of each label."""
        remembered = before.windows if before else {}
        flat = flattened(pd.concat([before.bouts, bouts]) if before else bouts)
        readable = {(animal, n) for animal, source in sources.items() for n in range(-(-source.steps // WINDOW))}
        chosen = _chosen(flat, readable | remembered.keys(), most)
        windows = {window: remembered[window] for window in chosen if window not in readable}
        for animal, numbers in _runs(window for window in chosen if window in readable):
            source = sources[animal]
            company = source.read(range(numbers[0] * WINDOW, min((numbers[-1] + 1) * WINDOW, source.steps)))
            windows |= {(animal, n): company.at(slice(k * WINDOW, (k + 1) * WINDOW)) for k, n in enumerate(numbers)}
        return cls(flat, windows)

    @property
    def names(self) -> list[str]:
        return sorted(set(self.bouts["label"]))

    def shortened(self, most: int) -> "Lesson":
        return Lesson(self.bouts, {window: self.windows[window] for window in _chosen(self.bouts, self.windows, most)})

    def excerpts(self) -> Iterable[tuple[str, Company, np.ndarray]]:
        """Each unbroken run of windows: its animal, its steps, and each one's row of `bouts` or MISSING."""
        rows_of = self.bouts.groupby("animal").indices
        for animal, numbers in _runs(self.windows):
            company = _joined([self.windows[animal, number] for number in numbers])
            step = numbers[0] * WINDOW + np.arange(len(company.own.known))
            rows = np.append(MISSING, rows_of.get(animal, [])).astype(int)
            row = rows[self.bouts["first"].to_numpy()[rows[1:]].searchsorted(step, "right")]
            yield animal, company, np.where(step < self.bouts["last"].to_numpy()[row], row, MISSING)

    def to_dataset(self) -> xr.Dataset:
        animal, number = zip(*self.windows, strict=True)
        lengths = [len(company.own.known) for company in self.windows.values()]
        arrays = {f"bout_{name}": ("bout", self.bouts[name].tolist()) for name in COLUMNS}
        arrays |= {
            "animal": ("window", list(animal)),
            "number": ("window", list(number)),
            "length": ("window", lengths),
        }
        for whose, steps in _joined(list(self.windows.values()))._asdict().items():
            for name, values in steps._asdict().items() if steps else ():
                arrays[f"{whose}_{name}"] = ("step", f"{name}_column")[: values.ndim], values  # type: ignore[assignment]
        return xr.Dataset(arrays)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> "Lesson":
        def steps(whose: str) -> Steps:
            return Steps(*(saved[f"{whose}_{name}"].values for name in Steps._fields))

        company = Company(steps("own"), steps("partner") if "partner_known" in saved else None)
        bouts = pd.DataFrame({name: saved[f"bout_{name}"].values.tolist() for name in COLUMNS})
        ends = saved["length"].values.cumsum()
        windows = zip(saved["animal"].values.tolist(), saved["number"].values.tolist(), strict=True)
        pieces = map(company.at, map(slice, ends - saved["length"].values, ends))
        return cls(bouts, dict(zip(windows, pieces, strict=True)))


def flattened(bouts: pd.DataFrame) -> pd.DataFrame:
    """What shows of each bout, where a later one lies on top. Those of one label that touch are one."""
    runs = []
    for animal, own in bouts.groupby("animal"):
        code, names = pd.factorize(own["label"])
        state = np.full(int(own["last"].max()), MISSING)
        for first, last, number in zip(own["first"], own["last"], code, strict=True):
            state[first:last] = number
        edges = np.flatnonzero(np.diff(state, prepend=MISSING, append=MISSING))
        shown = [(first, last) for first, last in pairwise(edges) if state[first] != MISSING]
        runs += [(animal, names[state[first]], first, last) for first, last in shown]
    return pd.DataFrame(runs, columns=COLUMNS)


def _chosen(bouts: pd.DataFrame, available: Iterable[Window], most: int) -> list[Window]:
    """Evenly: of those that hold each label, and of all, which show how common each is."""
    every = sorted(available)
    kinds = [every]
    for _, own in bouts.groupby("label"):
        spans = zip(own["animal"], own["first"] // WINDOW, (own["last"] - 1) // WINDOW + 1, strict=True)
        held = {(animal, number) for animal, first, stop in spans for number in range(first, stop)}
        kinds.append([window for window in every if window in held])
    return sorted({kind[n] for kind in kinds for n in np.linspace(0, len(kind) - 1, min(most, len(kind))).astype(int)})


def _runs(windows: Iterable[Window]) -> list[tuple[str, list[int]]]:
    runs = groupby(enumerate(sorted(windows)), key=lambda item: (item[1][0], item[1][1] - item[0]))
    return [(animal, [number for _, (_, number) in own]) for (animal, _), own in runs]


def _joined(pieces: list[Company]) -> Company:
    partners = [piece.partner for piece in pieces if piece.partner]
    return Company(Steps.joined(piece.own for piece in pieces), Steps.joined(partners) if partners else None)
