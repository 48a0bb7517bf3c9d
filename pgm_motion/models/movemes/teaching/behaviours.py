"""Behaviours that a person has taught. Those that can happen at once are in different layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count, takewhile
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.markov import Decoded, Seed
from pgm_motion.models.movemes.stepping import Company
from pgm_motion.models.movemes.teaching.bouts import NONE
from pgm_motion.models.movemes.teaching.descriptors import described
from pgm_motion.models.movemes.teaching.layer import Layer
from pgm_motion.models.movemes.teaching.lessons import Lesson
from pgm_motion.models.movemes.teaching.trees import Trees, scores

FIGURES = ("bouts", "precision", "recall")
ENOUGH_BOUTS = 10
GOOD_ENOUGH = 0.6  # of precision and of recall


class LayerScores(NamedTuple):
    layer: Layer
    scores: np.ndarray  # (step, state)
    seen: np.ndarray


@dataclass(frozen=True, eq=False)
class Taught:
    """One layer, with what gives its scores and what it was taught from."""

    names: list[str]  # of its states
    trees: Trees
    layer: Layer
    figures: np.ndarray  # (state, `FIGURES`), on what was held out; NaN in format 2
    held_out: str = ""  # "recordings" or "bouts"
    is_of_pair: bool = False
    zones: tuple[str, ...] = ()
    lesson: Lesson | None = None

    def to_dataset(self) -> xr.Dataset:
        arrays = {name: (("tree", "node")[: array.ndim], array) for name, array in self.trees._asdict().items()}
        arrays |= {"names": ("state", self.names), "figures": (("state", "figure"), self.figures)}  # type: ignore[dict-item]
        facts = {"held_out": self.held_out, "is_of_pair": int(self.is_of_pair), "zones": "/".join(self.zones)}
        return self.layer.to_dataset().assign(arrays).assign_attrs(facts)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset, lesson: xr.Dataset | None) -> Self:
        """Format 2 has no confusion and no bias."""
        states = np.ones(saved.sizes["state"])
        neutral = {
            "confusion": (("state", "next_state"), np.diag(states)),
            "prevalence": saved["initial"],
            "bias": ("state", 0 * states),
        }
        return cls(
            [str(name) for name in saved["names"].values],
            Trees(*(saved[name].values for name in Trees._fields)),
            Layer.from_dataset(saved if "confusion" in saved else saved.assign(neutral)),
            saved["figures"].values if "figures" in saved else np.full((len(states), len(FIGURES)), np.nan),
            str(saved.attrs.get("held_out", "")),
            bool(saved.attrs.get("is_of_pair", 0)),
            tuple(filter(None, str(saved.attrs.get("zones", "")).split("/"))),
            None if lesson is None else Lesson.from_dataset(lesson),
        )


@dataclass(frozen=True, eq=False)
class Behaviours:
    """A frame's `behaviour` is that of the first layer which has one. Of several, each has its own column too."""

    layers: list[Taught]

    @property
    def names(self) -> list[str]:
        return sorted({name for taught in self.layers for name in taught.names})

    @property
    def zones(self) -> list[str]:
        return list(dict.fromkeys(zone for taught in self.layers for zone in taught.zones))

    @property
    def columns(self) -> list[str]:
        return (
            [f"behaviour_{number}" for number in range(1, len(self.layers) + 1)] if self.layers[1:] else ["behaviour"]
        )

    def table(self) -> pd.DataFrame:
        """A row for each behaviour: its labeled `bouts`, its `share` of the time, and its held-out figures."""
        tables = [
            pd.DataFrame(taught.figures, columns=list(FIGURES)).assign(
                behaviour=taught.names, share=taught.layer.prevalence, held_out=taught.held_out, column=column
            )
            for taught, column in zip(self.layers, self.columns, strict=True)
        ]
        table = pd.concat(tables).query("behaviour != @NONE").reset_index(drop=True)
        is_short = (table["bouts"] < ENOUGH_BOUTS) | (table[["precision", "recall"]].min(axis=1) < GOOD_ENOUGH)
        return table[["behaviour", "column", "share", *FIGURES, "held_out"]].assign(needs_more_labels=is_short)

    def summary(self) -> str:
        lines = []
        for row in self.table().dropna(subset="bouts").itertuples():
            figures = f"precision {row.precision:.2f} and recall {row.recall:.2f} on held-out {row.held_out}"
            found = f"{figures}, from {row.bouts:.0f} bouts." if row.bouts > 1 else "one bout, so none was held out."
            advice = " Label more of it, and of what it is taken for." * row.needs_more_labels
            lines.append(f"{row.behaviour}: {found}{advice}")
        return "\n".join(lines)

    def evidence(self, encoder: Encoder, animals: Sequence[Company]) -> list[dict[str, LayerScores]]:
        """For each animal of a recording, and each layer. What a pair does is scored from both sides."""
        by_animal = [self._scores(encoder, company) for company in animals]
        evidence: list[dict[str, LayerScores]] = [{} for _ in animals]
        known = np.array([company.own.known for company in animals])
        for number, (column, taught) in enumerate(zip(self.columns, self.layers, strict=True)):
            own = [
                LayerScores(taught.layer, scored[number], seen) for scored, seen in zip(by_animal, known, strict=True)
            ]
            if taught.is_of_pair:
                total = sum(each.scores * each.seen[:, None] for each in own)
                own = [LayerScores(taught.layer, total / known.sum(0).clip(1)[:, None], known.sum(0) > 0)] * len(
                    animals
                )
            for whole, each in zip(evidence, own, strict=True):
                whole[column] = each
        return evidence

    def _scores(self, encoder: Encoder, company: Company) -> list[np.ndarray]:
        def of_piece(values: np.ndarray) -> list[np.ndarray]:
            for taught in self.layers:
                taught.trees.check(values.shape[1], len(taught.names))
            return [scores(taught.trees, values, len(taught.names)) for taught in self.layers]

        pieces = described(encoder, company, of_piece)
        return [np.concatenate(own) for own in zip(*pieces, strict=True)]

    def infer(
        self, encoder: Encoder, animals: Sequence[Company], draws: int = 0, seed: Seed = 0
    ) -> list[dict[str, Decoded]]:
        """For each animal and column, over `names`."""
        rng = np.random.default_rng(seed)
        decoded: list[dict[str, Decoded]] = []
        for evidence in self.evidence(encoder, animals):
            own = {}
            for taught, (column, (layer, scored, seen)) in zip(self.layers, evidence.items(), strict=True):
                is_shared = taught.is_of_pair and decoded
                own[column] = (
                    decoded[0][column] if is_shared else self._named(taught, layer.infer(scored, seen, draws, rng))
                )
            decoded.append({"behaviour": reduce(self._over, own.values())} | own)
        return decoded

    def _named(self, taught: Taught, decoded: Decoded) -> Decoded:
        number = np.array([self.names.index(name) for name in taught.names], np.int8)
        return decoded.renumbered(number, len(self.names))

    def _over(self, upper: Decoded, lower: Decoded) -> Decoded:
        if NONE not in self.names:
            return upper
        none = self.names.index(NONE)
        shares = upper.shares * (np.arange(len(self.names)) != none) + upper.shares[:, [none]] * lower.shares
        verdict = np.where(upper.verdict == none, lower.verdict, upper.verdict)
        return Decoded(verdict, shares, np.where(upper.draws == none, lower.draws, upper.draws), upper.log_likelihood)

    def without_lessons(self) -> "Behaviours":
        return Behaviours([replace(taught, lesson=None) for taught in self.layers])

    def to_datasets(self) -> dict[str, xr.Dataset]:
        groups = {_group(number): taught.to_dataset() for number, taught in enumerate(self.layers)}
        lessons = {number: taught.lesson for number, taught in enumerate(self.layers) if taught.lesson}
        return groups | {f"lesson_{number}": lesson.to_dataset() for number, lesson in lessons.items()}

    @classmethod
    def from_datasets(cls, groups: dict[str, xr.Dataset]) -> Self:
        numbers = takewhile(lambda number: _group(number) in groups, count())
        return cls([Taught.from_dataset(groups[_group(number)], groups.get(f"lesson_{number}")) for number in numbers])


def _group(number: int) -> str:
    return f"behaviours_{number}" if number else "behaviours"
