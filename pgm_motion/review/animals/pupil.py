"""One model under review. All of its recordings share their movemes' names and their teaching."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pandas as pd

from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.spelling import folded
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.teaching.bouts import NONE, STATE
from pgm_motion.models.movemes.teaching.lessons import Source
from pgm_motion.models.movemes.teaching.teaching import like_labeled, taught_from
from pgm_motion.review.animals.animal_frames import PAIR, AnimalFrames
from pgm_motion.review.animals.bout_answers import COLUMNS


class Answered(Protocol):
    path: Path
    tracked: AnimalFrames

    def own_answers(self) -> pd.DataFrame: ...

    def bouts(self) -> pd.DataFrame: ...


class Pupil:
    """`mark` tells its answers from those about another model. `suffix` is added to the names of its files."""

    def __init__(self, fitted: FittedMovemes, mark: str) -> None:
        self.fitted = fitted
        self.mark = mark
        self.suffix = ""
        self.recordings: list[Answered] = []
        self._taught_keys = [NONE, *(fitted.behaviours.names if fitted.behaviours else ())]
        self._keys: list[str] = []
        self._taught: tuple[str, FittedMovemes | InputError] | None = None

    def answers(self) -> pd.DataFrame:
        """Of all its recordings, in the order given. What is wrong with a file is said when it is to be taught."""
        every = [attempt(own.own_answers) for own in self.recordings]
        readable = [answers for answers in every if not isinstance(answers, InputError)]
        return pd.concat(readable or [pd.DataFrame(columns=COLUMNS)]).sort_values("answer", kind="stable")

    def keys(self) -> list[str]:
        """The behaviours, each in the place that it first had. A new one takes the place of one that is gone."""
        answers = self.answers()
        used = dict.fromkeys([*self._taught_keys, *answers["label"][answers["moveme"] == ""]])
        new = [label for label in used if label not in self._keys]
        self._keys = [new.pop(0) if new and key not in used else key for key in self._keys] + new
        while self._keys[-1] not in used:
            self._keys.pop()
        return self._keys

    def spelled(self, label: str) -> str:
        return next((key for key in self.keys() if folded(key) == folded(label)), label)

    def names(self) -> dict[str, str]:
        named = self.answers().query("moveme != ''")
        return dict(zip(named["moveme"], named["label"], strict=True))

    def taught(self) -> FittedMovemes | InputError:
        """The model, with the bouts added to the behaviours that it has."""
        bouts = attempt(lambda: [own.bouts() for own in self.recordings])
        if isinstance(bouts, InputError):
            return bouts
        lesson = "".join(own.to_csv() for own in bouts)
        if self._taught is None or self._taught[0] != lesson:
            self._taught = lesson, attempt(self._teach, bouts)
        return self._taught[1]

    def _teach(self, bouts: list[pd.DataFrame]) -> FittedMovemes:
        if pd.concat(bouts)["label"].nunique() < 2:
            return self.fitted
        animals = [
            (number, own.tracked, place)
            for number, own in enumerate(self.recordings)
            for place in range(len(own.tracked.individuals))
        ]
        names = [f"review {number}/{place}" for number, _, place in animals]
        spans = []
        for name, (number, tracked, place) in zip(names, animals, strict=True):
            own = bouts[number][bouts[number]["individual"].isin([tracked.individuals[place], PAIR])]
            first, last = tracked.steps_between(own["start"].to_numpy(), own["stop"].to_numpy())
            spans.append(own.assign(animal=name, first=first, last=last, kind=STATE))
        labeled = {animal for animal, own in enumerate(spans) if len(own)}
        sources = {}
        for animal in like_labeled([str(number) for number, _, _ in animals], labeled):
            _, tracked, place = animals[animal]
            sources[names[animal]] = Source.of(tracked.animals[place])
        table = pd.concat([spans[animal] for animal in sorted(labeled)], ignore_index=True)
        table["is_of_pair"] = table["individual"] == PAIR
        behaviours = taught_from(self.fitted.encoder, table, sources, self.fitted.behaviours, "the answers")
        return replace(self.fitted, behaviours=behaviours)

    def save(self, writer: Writer) -> list[Path]:
        """Beside its first recording."""
        if isinstance(taught := self.taught(), InputError):
            raise taught
        labels = pd.concat([own.bouts().assign(file=own.tracked.source) for own in self.recordings])
        has_company = any(len(own.tracked.individuals) > 1 for own in self.recordings)
        beside = self.recordings[0].path
        outputs = {
            "model": beside.with_name(f"reviewed_model{self.suffix}.nc"),
            "labels": beside.with_name(f"reviewed_labels{self.suffix}.csv"),
        }
        with writer.writing(Job([own.path for own in self.recordings], outputs)) as scratch:
            taught.rename(self.names()).save(scratch["model"])  # type: ignore[arg-type]
            write_delimited(
                labels[["file", "start", "stop", "label", *["individual"] * has_company]], scratch["labels"]
            )
        return list(outputs.values())
