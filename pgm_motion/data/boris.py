"""The events that BORIS exports, tabular or aggregated, as spans of seconds within each video."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from pgm_motion.data.delimited import HEADER_WITHIN_LINES, NUMBER, SEPARATORS, as_numbers, read_head, split_cells
from pgm_motion.data.notes import Sheet, require
from pgm_motion.data.sheet import as_number
from pgm_motion.data.spelling import as_first_spelled, folded
from pgm_motion.errors import InputError

COLUMNS = {
    "behavior": "label",
    "start (s)": "from",
    "stop (s)": "to",
    "time": "time",
    "behavior type": "type",
    "status": "status",
    "subject": "subject",
    "observation id": "observation",
    "source": "source",
    "media file": "file",
    "media file name": "file",
    "media file path": "file",
    "media duration (s)": "durations",
    "time offset (s)": "offset",
}
NUMERIC = ("from", "to", "offset")  # and the time, but other tables may have a time of day
_NOBODY = folded("No focal subject")
_NO_MEDIA = ("", "NA", "Not found", "LIVE")
_PLAYER = r"(?:^|\|)\s*player #\d+:"
_SHARED = ["observation", "source", "durations", "offset"]  # by all events of an observation


def is_export(table: pd.DataFrame) -> bool:
    return "from" in table or ("time" in table and "start" not in table and not {"type", "status"}.isdisjoint(table))


def events_in(table: pd.DataFrame, sheet: Sheet, name: str, is_tracked: Callable[[str], bool]) -> pd.DataFrame:
    """Rows of `file`, `subject`, `label`, `from` and `to`. A point event ends where it starts.

    Each subject also gets a row with no label, for the time that was scored: from its first event to its last.
    """
    if "from" not in table:  # BORIS 7 calls the type a status
        times = as_numbers(table[["time"]], ";", Path(name))["time"]
        table = table.assign(time=times, status=table["type" if "type" in table else "status"])
    require(table, name, ["label", *(("from", "to") if "from" in table else ("time", "status"))])
    if "source" not in table:
        require(table, name, ["file"])
    blanks = dict.fromkeys(["observation", "source", "durations", "subject", "file"], "")
    defaults = blanks | {"offset": 0.0} | _settings_above_header(sheet)
    table = table.assign(**{column: value for column, value in defaults.items() if column not in table})
    subject = as_first_spelled(table["subject"])
    table = table.assign(subject=subject.mask(subject.map(folded) == _NOBODY, ""), offset=table["offset"].fillna(0))
    observations = table.groupby(_SHARED, sort=False)
    return pd.concat([rows for _, events in observations for rows in _of_observation(events, name, is_tracked)])


def _settings_above_header(sheet: Sheet) -> dict[str, str | float]:
    """The tabular export of BORIS 7 lists the videos and the offset there."""
    lines = [] if isinstance(sheet, pd.DataFrame) else read_head(Path(sheet)).splitlines()
    settings: dict[str, str | float] = {}
    videos = []
    for line in islice(lines, HEADER_WITHIN_LINES):
        for separator in SEPARATORS[:3]:
            key, value, *_ = [*split_cells(line, separator), "", ""]
            if folded(key) == "player#1":
                videos.append(value)
            elif folded(key) == "timeoffset(s)" and re.fullmatch(NUMBER, value):
                settings["offset"] = as_number(value)
    return settings | ({"source": ";".join(videos)} if videos else {})


def _of_observation(events: pd.DataFrame, name: str, is_tracked: Callable[[str], bool]) -> Iterator[pd.DataFrame]:
    """Its clock is that of the videos, played one after another, plus the offset."""
    observation, source, durations, offset = events[_SHARED].iloc[0]
    where = f"{name}, observation {observation!r}" if observation else name
    videos, lengths = _playlist(source, durations, is_tracked)
    if not videos:
        if events["file"].isin(_NO_MEDIA).any():
            raise InputError(f"{where} names no video, as a live one does; give its recording under 'Media file name'")
        if observation and events["file"].nunique() > 1:
            raise _no_lengths(where)
        for video, own in events.groupby("file", sort=False):
            yield _within(_spans(own, where), str(video), offset, np.inf)
        return
    if len(videos) > 1 and len(lengths) != len(videos):
        raise _no_lengths(where)
    spans = _spans(events, where)
    starts = offset + np.cumsum([0, *lengths[: len(videos) - 1]])
    for video, start, stop in zip(videos, starts, [*starts[1:], np.inf], strict=True):
        yield _within(spans, video, start, stop)


def _no_lengths(where: str) -> InputError:
    return InputError(
        f"{where} has several videos, and not the 'Media duration (s)' of each; export it from BORIS 8 or later"
    )


def _playlist(source: str, durations: str, is_tracked: Callable[[str], bool]) -> tuple[list[str], list[float]]:
    """The videos and their seconds, of the first player that shows a recording's."""
    players = [
        [video.strip() for video in listed.split(";")]
        for listed in re.split(_PLAYER, source)
        if listed not in _NO_MEDIA
    ]
    if not players:
        return [], []
    number = next((number for number, videos in enumerate(players) if any(map(is_tracked, videos))), 0)
    of_player = "".join(durations.split("|")[number : number + 1])
    return players[number], [as_number(length) for length in re.findall(NUMBER, of_player)]


def _spans(events: pd.DataFrame, where: str) -> pd.DataFrame:
    spans = events if "from" in events else _paired(events, where)
    if (is_backward := spans["to"] < spans["from"]).any():
        raise InputError(f"{where}, row {spans.index[is_backward.argmax()]}: it stops before it starts")
    scored = spans.groupby("subject", as_index=False).agg({"from": "min", "to": "max"}).assign(label="")
    return pd.concat([scored, spans[scored.columns]], ignore_index=True)


def _paired(events: pd.DataFrame, where: str) -> pd.DataFrame:
    """Each START with its STOP. A behaviour may run twice at once, with different modifiers."""
    status = events["status"].str.upper()
    if not (is_known := status.isin(["START", "STOP", "POINT"])).all():
        raise InputError(f"{where}, row {is_known.idxmin()}: {status[is_known.idxmin()]!r} is not START, STOP or POINT")
    spans = [events[status == "POINT"].assign(**{"from": events["time"], "to": events["time"]})]
    states = events[status != "POINT"].sort_values("time")
    for _, own in states.groupby(["subject", states["label"].map(folded)]):
        is_start = status[own.index] == "START"
        starts = own[is_start]
        stops = own["time"][~is_start].to_numpy()
        if len(starts) != len(stops):
            counts = f"starts {len(starts)} time(s) and stops {len(stops)}"
            raise InputError(f"{where}: {own['label'].iloc[0]!r} {counts}; fix the unpaired events in BORIS")
        spans.append(starts.assign(**{"from": starts["time"], "to": stops}))
    return pd.concat(spans).dropna(subset="label")


def _within(spans: pd.DataFrame, video: str, start: float, stop: float) -> pd.DataFrame:
    """The parts of the spans that fall into a video, on its own clock."""
    is_inside = (spans["from"] < stop) & ((spans["to"] > start) | (spans["from"] >= start))
    times = spans.loc[is_inside, ["from", "to"]].clip(start, stop) - start
    return spans[is_inside].assign(file=video, **dict(times))
