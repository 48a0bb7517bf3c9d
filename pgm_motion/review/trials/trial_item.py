"""A labeled trial under review."""

import os
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pgm_motion.commands.outputs import Job, Writer
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.formats.registry import format_to_write
from pgm_motion.data.readers import read
from pgm_motion.data.recording import POSITIONS
from pgm_motion.data.writers import write
from pgm_motion.errors import InputError, attempt, suggest
from pgm_motion.models.body.results.filling import (
    EVERY_PART,
    FillRequest,
    filled,
    modelled_points,
    wishes_in,
    with_filled_list,
)
from pgm_motion.models.body.results.named_points import NamedPoints
from pgm_motion.models.body.results.questions import questions
from pgm_motion.models.body.results.staging import Staging
from pgm_motion.models.body.reviewed import Reviewed, relabeled, verdicts_of
from pgm_motion.models.body.tracklets.answers import answers_beside, edited, kept_among, row_of
from pgm_motion.models.labeled.labels import NO_PART, findings
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import DOUBT, group
from pgm_motion.review.answer_log import AnswerLog, Rows, records
from pgm_motion.review.item import Json, Reviewable
from pgm_motion.review.lanes import curve_of, runs_of
from pgm_motion.review.trials.filled_points import FilledPoints
from pgm_motion.review.trials.renaming import Renaming, contradicts, reach_of, renamings

PREPARED_POINTS = 2_000_000  # a longer trial is inferred again only once an answer needs it
UNTIMED_FPS = 30.0


class TrialItem(Reviewable):
    kind = "markers"

    def __init__(self, reviewed: Reviewed) -> None:
        first, last = reviewed.first.attrs["frame_span"]
        super().__init__(
            reviewed.path,
            AnswerLog(answers_beside(reviewed.path), lambda _: reviewed.answers()),
            range(first, last + 1),
        )
        self.reviewed = reviewed
        self.fps = reviewed.recording.rate()
        self.places = group(reviewed.first, "observed_data")["points"].values[:, : reviewed.fitted.dimensions]
        self._shown: tuple[NamedPoints, FilledPoints] | None = None

    def posterior(self) -> xr.DataTree:
        return self.reviewed.posterior()

    def doubt(self, *, may_infer: bool = False) -> float | None:
        if self._shown:
            return float(self._shown[0].doubt.mean())
        if self.record.path.is_file() and not may_infer:
            return None
        return float(1 - group(self.posterior() if may_infer else self.reviewed.first, "labels")["probability"].mean())

    @cached_property
    def _staging(self) -> Staging:
        return Staging.of(self.reviewed.first, self.reviewed.fitted)

    def about(self) -> Json:
        if len(self.places) <= PREPARED_POINTS:
            threading.Thread(target=attempt, args=[self.reviewed.prepare], daemon=True).start()
        return {"figure": self._staging.figure, "fps": self.fps or UNTIMED_FPS, "can_fill": bool(self.fps)}

    def state(self, individual: str | None = None) -> Json:
        """Its `changes` are those since it was last shown or labeled, also by an answer in another trial."""
        posterior = self.posterior()
        before = self._shown[0] if self._shown else NamedPoints.of(self.reviewed.first)
        named = before if before.posterior is posterior else NamedPoints.of(posterior)
        added = FilledPoints(named, self.places, self._wishes(), self.fps or UNTIMED_FPS)
        self._shown = named, added
        asked = questions(posterior)
        point = np.empty(len(self.places), int)
        point[named.rows] = np.arange(len(named.rows))
        markers = [
            {"title": title, "runs": _runs(named, name), "filled": [gap.start for gap in added.gaps[name]]}
            for name, title in enumerate(named.titles[:-1])
        ]
        return {
            "markers": markers,
            "questions": records(asked.assign(point=point[asked["row"]], name=named.name[point[asked["row"]]])),
            "changes": records(named.changes_since(before)),
            "summary": findings(posterior),
        }

    @property
    def _latest(self) -> tuple[NamedPoints, FilledPoints]:
        if not self._shown:
            self.state()
        assert self._shown
        return self._shown

    def _wishes(self) -> list[FillRequest]:
        return wishes_in(self.reviewed.answers(), self.reviewed.first.attrs.get("filled_seconds", 0))

    def points(self, frames: range) -> np.ndarray:
        named, added = self._latest
        own = named.within(frames)
        places = self._staging.upright(self.places[named.rows[own]])
        numbers = np.arange(own.start, own.stop)
        rows = [np.c_[named.frame[own], places, named.name[own], named.doubt[own], named.tracklet[own], numbers]]
        for name in range(len(added.gaps)):
            for gap, places in added.of(name, frames):
                rest = np.tile([name, 0, MISSING, MISSING], (len(gap), 1))
                rows.append(np.c_[gap, self._staging.upright(places), rest])
        return np.vstack(rows)

    def curves(self, chosen: Any, frames: range, width: int) -> list[Json]:
        """Each axis of the marker with the `name`, or else of a `tracklet`."""
        named, added = self._latest
        name = chosen["name"]
        points = named.by_name[name] if name != MISSING else np.flatnonzero(named.tracklet == chosen["tracklet"])
        seen = named.frame[points], self.places[named.rows[points]]
        gaps = list(added.of(name, frames)) if name != MISSING else []
        filled_frames = np.concatenate([seen[0][:0], *(gap for gap, _ in gaps)])
        filled_places = np.vstack([self.places[:0], *(places for _, places in gaps)])
        return [
            {
                "title": POSITIONS[axis],
                "seen": curve_of(seen[0], seen[1][:, axis], frames, width),
                "filled": curve_of(filled_frames, filled_places[:, axis], frames, width),
            }
            for axis in range(self.places.shape[1])
        ]

    def answer(self, given: Json) -> None:
        """A `label` for a `point`, perhaps as a `swap`; or seconds to `fill`. Either may have a `start` and `stop`."""
        named = self._latest[0]
        if "fill" in given:
            self.record.add(self._wish(given))
        elif 0 <= given["point"] < len(named.rows):
            changes = self._renamings(named, given["point"], given)
            self.record.add(self._rows(named, changes), superseded=self._superseded(named, changes))
        else:
            raise InputError("there is no such point")

    def edited(self, rows: Rows, given: Json) -> Rows:
        """It is given anew, about the points as they are named without it."""
        first = rows[0]
        if first["fill"] is not None:
            return self._wish(first | given)
        answers = self.record.table()
        others = answers[answers["answer"] < first["answer"]]
        named = NamedPoints.of(edited(self.reviewed.reasoned(), self.reviewed.recording, others))
        if first["until"] is None and _is_swap(rows):
            raise InputError("take a swap of the whole trial back, and give another")
        again = {"label": self._title(first), "swap": _is_swap(rows)} | given
        changes = self._renamings(named, self._point_of(named, first), again)
        return (
            self._rows(named, changes) if "start" in given else [self._rows(named, changes)[0] | {"was": first["was"]}]
        )

    def _point_of(self, named: NamedPoints, row: Json) -> int:
        return int(np.flatnonzero(named.rows == row_of(row, self.reviewed.recording, self.record.path.name))[0])

    def _superseded(self, named: NamedPoints, changes: list[Renaming]) -> Rows:
        """The earlier answers about which a person has changed their mind."""
        later = [change for change in changes if change.until is None]
        gone = []
        for row in records(kept_among(self.record.table())) if later else ():
            earlier = Renaming(self._point_of(named, row), _name_of(named, self._title(row)))
            gone += [row] * any(contradicts(named, change, earlier) for change in later)
        return gone

    def described(self, rows: Rows) -> Json:
        first = rows[0]
        titles = list(dict.fromkeys(map(self._title, rows)))
        frames = {"frame": first["frame"]}
        if first["until"] is not None:
            frames |= {"start": min(row["frame"] for row in rows), "stop": int(max(row["until"] for row in rows)) + 1}
        if first["fill"] is not None:
            what = f"all gaps up to {first['fill']:g} s" if first["label"] == EVERY_PART else titles[0]
            return {"text": f"Fill {what}"} | frames
        if _is_swap(rows):
            return {"text": f"Swap {' and '.join(titles)}"} | frames
        return {
            "text": f"{first['was']} → " * (first["was"] not in ("", titles[0])) + titles[0],
            "label": titles[0],
        } | frames

    def _title(self, row: Json) -> str:
        return f"{row['individual']}:{row['label']}" if row["individual"] else row["label"]

    def _wish(self, given: Json) -> Rows:
        if not self.fps:
            raise InputError("this trial has no times; label it with --fps to fill gaps")
        if not given["fill"] > 0:
            raise InputError("give the longest gap to fill, in seconds")
        frames = self.span_in(given) if "start" in given else self.frames
        whose = {"label": given.get("label", EVERY_PART), "individual": str(given.get("individual", ""))}
        return [{"frame": frames[0], "until": frames[-1], "fill": given["fill"], "was": ""} | whose]

    def _renamings(self, named: NamedPoints, point: int, given: Json) -> list[Renaming]:
        name = _name_of(named, given["label"])
        if "start" in given:
            return renamings(named, point, name, self.span_in(given), swaps=bool(given.get("swap")))
        reasoned = self.reviewed.reasoned()
        frames = reach_of(named, named if named.posterior is reasoned else NamedPoints.of(reasoned), point, name)
        return renamings(named, point, name, frames, swaps=bool(given.get("swap")))

    def _rows(self, named: NamedPoints, changes: list[Renaming]) -> Rows:
        rows = []
        for renaming in changes:
            individual, part = divmod(renaming.name, len(named.parts))
            is_part = renaming.name != MISSING
            place = self.places[named.rows[renaming.point]].tolist()
            rows.append(
                dict(zip(POSITIONS, place, strict=False))
                | {"frame": int(named.frame[renaming.point]), "until": renaming.until}
                | {"label": named.parts[part] if is_part else NO_PART, "was": named.titles[named.name[renaming.point]]}
                | {"individual": str(individual) if is_part and named.individuals > 1 else ""}
            )
        return rows

    def save(self, writer: Writer) -> list[Path]:
        """Beside the labeled trial, with all that it held; or as a table, if that cannot be found."""
        attrs = self.reviewed.first.attrs
        labeled = Path(os.path.normpath(self.path.parent / attrs.get("labeled", Path(attrs["source"]).name)))
        is_written = labeled.is_file() and not isinstance(attempt(format_to_write, labeled), InputError)
        found = read(labeled) if is_written else None
        points = verdicts_of(self.posterior())
        beside = self.path.with_suffix(".csv")
        if found and "label" in found.table:  # format 2 does not say where it is, so this may be the input
            points = relabeled(found, points, labeled)
            beside = labeled
        if wishes := self._wishes():
            points = filled(points.at_rate(None if points.rate() else self.fps), wishes)
        job = Job([self.path], {"points": beside.with_name(f"{self.path.stem}.reviewed{beside.suffix}")})
        job = with_filled_list(job, is_filled=bool(wishes))
        with writer.writing(job, [labeled]) as scratch:
            write(points, scratch["points"])
            if "filled" in scratch:
                write_delimited(modelled_points(points), scratch["filled"])
        return list(job.outputs.values())


def _name_of(named: NamedPoints, title: str) -> int:
    if title not in named.titles:
        raise InputError(f"the model has no marker {title!r}; {suggest(title, named.titles)}")
    return MISSING if title == NO_PART else named.titles.index(title)


def _runs(named: NamedPoints, name: int) -> dict[str, np.ndarray]:
    """Where it is seen, of the kind 1 if it is in doubt."""
    points = named.by_name[name]
    return runs_of(named.frame[points], (named.doubt[points] > 1 - DOUBT).astype(np.int8))


def _is_swap(rows: Rows) -> bool:
    return len({(row["individual"], row["label"]) for row in rows}) > 1
