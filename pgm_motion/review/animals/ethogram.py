"""A segmented recording under review."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.commands.outputs import Writer
from pgm_motion.data.spelling import folded
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.body.tracklets.answers import answers_beside
from pgm_motion.models.movemes.markov import Decoded
from pgm_motion.models.movemes.teaching.behaviours import Behaviours
from pgm_motion.models.movemes.teaching.lessons import flattened
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import group
from pgm_motion.review.animals.animal_frames import PAIR, AnimalFrames
from pgm_motion.review.animals.bout_answers import read_bout_answers
from pgm_motion.review.animals.pupil import Pupil
from pgm_motion.review.answer_log import AnswerLog, Rows, records
from pgm_motion.review.item import Json, Reviewable
from pgm_motion.review.lanes import curve_of, runs_of
from pgm_motion.vision.extent import Extent, check_fit
from pgm_motion.vision.seeking import Video

MOST_QUESTIONS = 8
PICTURES_REEL = 32  # frames of video that are sent at once
PICTURE_SIZE = 640  # pixels


class Ethogram(Reviewable):
    kind = "movemes"

    def __init__(self, path: Path, posterior: xr.DataTree, pupil: Pupil) -> None:
        self.tracked = AnimalFrames(posterior, pupil.fitted.encoder)
        super().__init__(path, AnswerLog(answers_beside(path), read_bout_answers), self.tracked.frames)
        self.posterior = posterior
        self.pupil = pupil
        self.video: Video | None = None
        self._decoded: tuple[Behaviours | None, list[dict[str, Decoded]]] = None, []
        pupil.recordings.append(self)

    def show(self, video: Path) -> None:
        reach = np.atleast_1d(self.posterior.attrs.get("reach", []))
        check_fit(video, Extent(self.tracked.source, self.frames[-1], reach))
        self.video = Video(video)

    def doubt(self, *, may_infer: bool = False) -> float:
        return float(1 - group(self.posterior, "segments")["moveme_probability"].mean())

    def about(self) -> Json:
        tracked = self.tracked
        movemes = tracked.steps["moveme_name"].values.tolist()
        video = None
        if self.video:
            height, width = self.video.images(0, 1)[0].shape[:2]
            is_marked = tracked.is_placed and tracked.encoder.axes == 2
            video = {"reel": PICTURES_REEL, "width": width, "height": height, "is_marked": is_marked}
        return {
            "figure": tracked.figure(),
            "fps": float(self.posterior.attrs["fps"]),
            "individuals": tracked.individuals,
            "tiles": [tile | {"moveme": str(name)} for name, tile in zip(movemes, tracked.examples(), strict=True)],
            "video": video,
        }

    def points(self, frames: range) -> np.ndarray:
        rows = self.tracked.points(frames)
        return np.c_[rows, np.zeros(len(rows)), rows[:, -1], np.arange(len(rows))]

    def pictures(self, reel: int) -> bytes:
        """A JPEG with one stretch of the video's frames, one above another."""
        import cv2  # which is slow to load

        first = self.frames.start + reel * PICTURES_REEL
        images = self.video.images(first, PICTURES_REEL, PICTURE_SIZE) if self.video else []
        if not images:
            raise InputError(f"the video has no frame {first}")
        column = np.vstack(images + images[-1:] * (PICTURES_REEL - len(images)))
        return cv2.imencode(".jpg", np.ascontiguousarray(column[..., ::-1]))[1].tobytes()

    def own_answers(self) -> pd.DataFrame:
        """Without the names that were given to another model's movemes."""
        answers = self.record.table()
        return answers[np.array([self._is_own(row) for row in records(answers)], bool)]

    def _is_own(self, row: Json) -> bool:
        is_of_model = row["model"] in (self.pupil.mark, "") and row["moveme"] in self.pupil.fitted.names
        return is_of_model or not row["moveme"]

    def bouts(self) -> pd.DataFrame:
        """Rows of `individual`, `label`, `start` and `stop`. A later answer corrects an earlier one's frames."""
        given = self.record.table().query("moveme == ''").dropna(subset="start")
        ends = (given[["start", "stop"]].to_numpy(int) - self.frames.start).clip(0, len(self.frames))
        animal = given["individual"].map(self._individual)
        shown = flattened(given.assign(animal=animal, first=ends[:, 0], last=ends[:, 1]))
        frames = shown[["first", "last"]].to_numpy(int) + self.frames.start
        return shown[["label"]].assign(individual=shown["animal"], start=frames[:, 0], stop=frames[:, 1])

    def _individual(self, typed: str) -> str:
        individuals = [*self.tracked.individuals, *[PAIR] * (len(self.tracked.individuals) > 1)]
        spelled = {folded(name): name for name in individuals} | {"": individuals[0]}
        if typed not in individuals and folded(typed) not in spelled:
            raise InputError(f"{self.record.path}: there is no individual {typed!r}; {suggest(typed, individuals)}")
        return typed if typed in individuals else spelled[folded(typed)]

    def state(self, individual: str | None = None) -> Json:
        """Of one animal, or of the pair. The answers stay open to correction if they cannot be taught."""
        taught = self.pupil.taught()
        behaviours = (self.pupil.fitted if isinstance(taught, InputError) else taught).behaviours
        if behaviours is not self._decoded[0]:
            self._decoded = (
                behaviours,
                behaviours.infer(self.tracked.encoder, self.tracked.animals) if behaviours else [],
            )
        individual = self.tracked.individuals[0] if individual is None else individual
        number = self._number(individual)
        found = {
            name: self._runs(number, np.where(decoded.verdict == column, 0, MISSING))
            for name, (decoded, column) in self._behaviours(number).items()
        }
        return {
            "trouble": str(taught) if isinstance(taught, InputError) else "",
            "names": self.pupil.names(),
            "movemes": self._runs(number, self.tracked.steps["moveme"].values[number]),
            "found": found,
            "scores": records(behaviours.table()) if behaviours else [],
            "questions": self._questions(individual),
        }

    def listed(self) -> Json:
        return super().listed() | {"keys": self.pupil.keys(), "bouts": records(self.bouts())}

    def _number(self, individual: str) -> int:
        """A pair is shown by its first."""
        individuals = self.tracked.individuals
        if individual not in individuals and (individual != PAIR or len(individuals) < 2):
            raise InputError(f"{self.name} has no individual {individual!r}")
        return individuals.index(individual) if individual in individuals else 0

    def _runs(self, number: int, by_step: np.ndarray) -> dict[str, np.ndarray]:
        known = np.where(self.tracked.animals[number].own.known, by_step, MISSING)
        return runs_of(np.arange(self.frames.start, self.frames.stop), known[self.tracked.nearest_step])

    def _behaviours(self, number: int) -> dict[str, tuple[Decoded, int]]:
        """For each, what its layer found, and its column there. `none` is that of all layers."""
        behaviours, decoded = self._decoded
        if not behaviours:
            return {}
        layers = zip(behaviours.layers, behaviours.columns, strict=True)
        column_of = {name: column for taught, column in layers for name in taught.names} | {"none": "behaviour"}
        return {name: (decoded[number][column_of[name]], place) for place, name in enumerate(behaviours.names)}

    def _questions(self, individual: str) -> list[Json]:
        """The seconds without a label of which the model is least sure."""
        number = self._number(individual)
        behaviours, decoded = self._decoded
        of_movemes = self.tracked.steps["moveme_probability"].values[number].max(1)
        sure = decoded[number]["behaviour"].probability if behaviours else of_movemes
        doubt = ((1 - sure) * self.tracked.animals[number].own.known)[self.tracked.nearest_step]
        for bout in self.bouts().query("individual == @individual").itertuples():
            doubt[bout.start - self.frames.start : bout.stop - self.frames.start] = 0
        length = max(1, round(self.posterior.attrs["fps"]))
        doubt = np.add.reduceat(doubt, np.arange(0, len(doubt), length))
        seconds = [self.reel(second, length) for second in np.argsort(-doubt)[:MOST_QUESTIONS] if doubt[second]]
        return [{"start": frames.start, "stop": frames.stop} for frames in seconds]

    def curves(self, chosen: Any, frames: range, width: int) -> list[Json]:
        """Each behaviour's probability for an individual."""
        number = self._number(chosen)
        frame = np.arange(frames.start, frames.stop)
        step = self.tracked.nearest_step[frame - self.frames.start]
        is_known = self.tracked.animals[number].own.known[step]
        return [
            {"title": name, "seen": curve_of(frame[is_known], decoded.shares[step[is_known], column], frames, width)}
            for name, (decoded, column) in self._behaviours(number).items()
        ]

    def answer(self, given: Json) -> None:
        """A `label` for a `moveme`, or for an `individual` from `start` up to `stop`. Alone, it gets a key."""
        self.record.add(self._rows(given), after=int(max(self.pupil.answers()["answer"], default=-1)))

    def edited(self, rows: Rows, given: Json) -> Rows:
        return self._rows(rows[0] | given)

    def _rows(self, given: Json) -> Rows:
        if not (label := str(given["label"]).strip()):
            raise InputError("type a name first")
        if given.get("moveme"):
            self.pupil.fitted.rename({given["moveme"]: label})  # which refuses one that it does not have
            return [{"moveme": given["moveme"], "label": label, "individual": "", "model": self.pupil.mark}]
        if given.get("start") is None:
            return [{"moveme": "", "label": self.pupil.spelled(label), "individual": "", "model": ""}]
        frames = self.span_in(given)
        individual = given.get("individual") or self.tracked.individuals[0]
        (first,), (last,) = self.tracked.steps_between(np.array([frames.start]), np.array([frames.stop]))
        if not self.tracked.animals[self._number(individual)].own.known[first:last].any():
            raise InputError("choose a range in which the animal is seen")
        bout = {"start": frames.start, "stop": frames.stop, "label": self.pupil.spelled(label)}
        return [bout | {"moveme": "", "individual": individual, "model": ""}]

    def described(self, rows: Rows) -> Json | None:
        row = rows[0]
        if not self._is_own(row):
            return None
        if row["moveme"]:
            return {"text": f"Moveme {row['moveme']} is {row['label']}", "label": row["label"]}
        if row["start"] is None:
            return {"text": f"A key for {row['label']}", "label": row["label"]}
        individual = row["individual"] or self.tracked.individuals[0]
        text = f"{individual}: " * (len(self.tracked.individuals) > 1) + row["label"]
        start, stop = int(row["start"]), int(row["stop"])
        return {
            "text": text,
            "label": row["label"],
            "individual": individual,
            "frame": start,
            "start": start,
            "stop": stop,
        }

    def save(self, writer: Writer) -> list[Path]:
        return self.pupil.save(writer)
