"""One individual of a segmented recording, under review."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.formats.companions import ANSWERS_SUFFIX
from pgm_motion.data.netcdf import checksum
from pgm_motion.data.notes import read_sheet, require
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.movemes.fitted import FittedMovemes
from pgm_motion.models.movemes.inferring import steps_of
from pgm_motion.models.movemes.teaching.bouts import STATE
from pgm_motion.models.movemes.teaching.lessons import Source, flattened
from pgm_motion.models.movemes.teaching.teaching import taught_from
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import group
from pgm_motion.review.item import Item
from pgm_motion.vision.extent import Extent, check_fit
from pgm_motion.vision.seeking import Video

# An answer names a `moveme` of a `model`, or labels frames of an `individual`, by default the first.
COLUMNS = ["moveme", "start", "stop", "label", "individual", "model", "answer"]
BOUT = ["start", "stop", "label"]
MOST_SPANS = 8
REEL = 32  # frames of video that are sent at once
PICTURE_SIZE = 480  # pixels


class Ethogram(Item):
    """All recordings of a `session` that have one model share their names and their teaching."""

    kind = "movemes"

    def __init__(self, path: Path, posterior: xr.DataTree, session: Sequence[Item], number: int) -> None:
        super().__init__(path, path.with_name(path.stem + ANSWERS_SUFFIX))
        if "model" not in posterior.children:
            raise InputError(f"{path} does not hold its model; run `segment --posterior` again")
        self.posterior = posterior
        self.session = session
        self.video: Video | None = None
        self.fitted = FittedMovemes.from_tree(posterior.children["model"])
        self.model = "m" + checksum(posterior.children["model"])[:7]
        self.number = number
        self.own = group(posterior, "steps").isel(individual=number)
        self.individual = str(self.own["individual"].item())
        self.frames = group(posterior, "segments").sizes["frame"]
        encoder = self.fitted.encoder
        self.animals = steps_of(posterior, encoder)
        self.steps = self.animals[number].own
        self.first_frame = int(group(posterior, "segments")["frame"][0])
        self.frames_a_step = posterior.attrs["fps"] / encoder.rate

    @property
    def name(self) -> str:
        return self.path.stem + f": {self.individual}" * (len(self.animals) > 1)

    def stamp(self) -> dict[str, Any]:
        """Milliseconds, which order it among the answers about other recordings too."""
        return {"answer": max(time.time_ns() // 10**6, super().stamp()["answer"])}

    def show(self, video: Path) -> None:
        attrs = self.posterior.attrs
        last = int(group(self.posterior, "segments")["frame"][-1])
        check_fit(video, Extent(attrs["source"], last, np.atleast_1d(attrs.get("reach", []))))
        self.video = Video(video)

    def doubt(self) -> float:
        return float(1 - group(self.posterior, "segments")["moveme_probability"].isel(individual=self.number).mean())

    def answers(self) -> pd.DataFrame:
        if not self.answers_path.is_file():
            return pd.DataFrame(columns=COLUMNS)
        table, name = read_sheet(self.answers_path, {column: column for column in COLUMNS}, ("start", "stop", "answer"))
        table = table.reindex(columns=COLUMNS).fillna({"moveme": "", "individual": "", "model": ""})
        table["moveme"] = table["moveme"].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)  # as pandas saves a number
        require(table, name, ["label"])
        require(table[table["moveme"] == ""], name, ["start", "stop"])
        return table

    def own_answers(self) -> pd.DataFrame:
        answers = self.answers()
        is_own_bout = answers["individual"].isin([self.individual, *[""] * (self.number == 0)])
        is_own_name = answers["model"].isin([self.model, ""]) & answers["moveme"].isin(self.fitted.names)
        return answers[is_own_bout.where(answers["moveme"] == "", is_own_name).astype(bool)]

    def arrays(self) -> bytes:
        """Each step's parts, across and up."""
        posture = self.own["posture"].values
        if posture.shape[2] == 3:
            up = int(self.posterior.attrs["up"])
            across = max({0, 1, 2} - {up}, key=lambda axis: posture[..., axis].var())
            posture = posture[..., [across, up]]
        elif posture.shape[2] == 1:
            posture = np.stack(np.broadcast_arrays(np.linspace(-2, 2, posture.shape[1]), self.steps.posture), -1)
        return (posture / np.quantile(np.abs(posture), 0.995)).astype("<f4").tobytes()

    def pictures(self, reel: int) -> bytes:
        """A JPEG with one stretch of the video's frames, one above another."""
        import cv2  # which is slow to load

        images = self.video.images(self.first_frame + reel * REEL, REEL, PICTURE_SIZE) if self.video else []
        if not images:
            raise InputError(f"the video has no frame {self.first_frame + reel * REEL}")
        column = np.vstack(images + images[-1:] * (REEL - len(images)))
        return cv2.imencode(".jpg", np.ascontiguousarray(column[..., ::-1]))[1].tobytes()

    @property
    def _ethograms(self) -> "list[Ethogram]":
        return [item for item in self.session if isinstance(item, Ethogram)]

    @property
    def _alike(self) -> "list[Ethogram]":
        return [item for item in self._ethograms if item.model == self.model]

    def _bouts(self) -> pd.DataFrame:
        return self.own_answers().query("moveme == ''")

    def _names(self) -> dict[str, str]:
        named = pd.concat([item.own_answers() for item in self._alike]).query("moveme != ''")
        named = named.sort_values("answer", kind="stable", na_position="first")
        return dict(zip(named["moveme"], named["label"], strict=True))

    def _taught(self) -> FittedMovemes:
        """The answers add to the behaviours that the model has."""
        items = {f"review {number}/": item for number, item in enumerate(self._alike)}
        bouts = pd.concat([item._in_steps().assign(animal=animal) for animal, item in items.items()], ignore_index=True)
        bouts = flattened(bouts).assign(kind=STATE, is_of_pair=False)
        if bouts["label"].nunique() < 2:
            return self.fitted
        sources = {animal: Source.of(item.animals[item.number]) for animal, item in items.items()}
        behaviours = taught_from(self.fitted.encoder, bouts, sources, self.fitted.behaviours, "the answers")
        return replace(self.fitted, behaviours=behaviours)

    def _in_steps(self) -> pd.DataFrame:
        bouts = self._bouts()
        return bouts[["label"]].assign(first=bouts["start"].map(self._step), last=bouts["stop"].map(self._step))

    def _step(self, frame: float) -> int:
        return max(0, round((frame - self.first_frame) / self.frames_a_step))

    def state(self) -> dict[str, Any]:
        trouble = fitted = attempt(self._taught)
        fitted = self.fitted if isinstance(fitted, InputError) else fitted  # the answers must stay open to correction
        names = self._names()
        layers = fitted.behaviours.infer(fitted.encoder, self.animals)[self.number] if fitted.behaviours else {}
        taught = layers.get("behaviour")
        sure = taught.probability if taught else self.own["moveme_probability"].values.max(1)
        is_labeled = np.zeros(len(sure), bool)
        for _, first, last in self._in_steps().itertuples(index=False):
            is_labeled[first:last] = True
        length = round(fitted.encoder.rate)
        starts = np.arange(0, len(sure), length)
        doubt = np.add.reduceat((1 - sure) * (self.steps.known & ~is_labeled), starts)
        spans = starts[np.argsort(-doubt)[:MOST_SPANS], None] + [0, length]
        movemes = [str(name) for name in self.own["moveme_name"].values]
        return {
            "parts": len(fitted.encoder.names),
            "video": {"reel": REEL} if self.video else None,
            "trouble": str(trouble) if isinstance(trouble, InputError) else "",
            "fps": float(self.posterior.attrs["fps"]),
            "first_frame": self.first_frame,
            "frames": self.frames,
            "frames_a_step": float(self.frames_a_step),
            "movemes": [{"id": moveme, "name": names.get(moveme, moveme)} for moveme in movemes],
            "moveme": np.where(self.steps.known, self.own["moveme"].values, MISSING),
            "behaviours": fitted.behaviours.names if fitted.behaviours else [],
            "behaviour": np.where(self.steps.known, taught.verdict, MISSING) if taught else [],
            "spans": np.minimum((spans * self.frames_a_step).round().astype(int), self.frames).tolist(),
        }

    def answer(self, given: dict[str, Any]) -> None:
        label = str(given["label"]).strip()
        if not label:
            raise InputError("type a name first")
        if "moveme" in given:
            self.fitted.rename({given["moveme"]: label})  # which refuses one that it does not have
            self.add({"moveme": given["moveme"], "label": label, "model": self.model})
            return
        start, stop = (self.first_frame + int(given[end]) for end in ("start", "stop"))
        is_inside = self.first_frame <= start < stop <= self.first_frame + self.frames
        if not is_inside or not self.steps.known[self._step(start) : self._step(stop)].any():
            raise InputError("choose a span in which the animal is seen")
        self.add({"moveme": "", "start": start, "stop": stop, "label": label, "individual": self.individual})

    def save(self, writer: Writer) -> list[Path]:
        """Where the session has several models, each one's files have its mark."""
        bouts = [
            _without_overlaps(item._bouts()).assign(file=item.posterior.attrs["source"], individual=item.individual)
            for item in self._alike
        ]
        columns = ["file", *BOUT, *["individual"] * any(len(item.animals) > 1 for item in self._alike)]
        table = pd.concat(bouts)[columns].astype({"start": int, "stop": int})
        mark = f"_{self.model}" * (len(self._alike) < len(self._ethograms))
        outputs = {
            "model": self.path.with_name(f"reviewed_model{mark}.nc"),
            "labels": self.path.with_name(f"reviewed_labels{mark}.csv"),
        }
        with writer.writing(Job(list(dict.fromkeys(item.path for item in self._alike)), outputs)) as scratch:
            self._taught().rename(self._names()).save(scratch["model"])  # type: ignore[arg-type]
            write_delimited(table, scratch["labels"])
        return list(outputs.values())


def _without_overlaps(bouts: pd.DataFrame) -> pd.DataFrame:
    """A later answer corrects an earlier one, which keeps only the frames that are left to it."""
    kept: list[tuple[float, float, str]] = []
    for start, stop, label in bouts[BOUT].itertuples(index=False):
        before = [(first, min(last, start), name) for first, last, name in kept if first < start]
        after = [(max(first, stop), last, name) for first, last, name in kept if last > stop]
        kept = [*before, *after, (start, stop, label)]
    return pd.DataFrame(kept, columns=BOUT)
