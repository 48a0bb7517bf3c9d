"""From a table of labels to bouts, each on its own recording, individual and rows."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pgm_motion.data import boris
from pgm_motion.data.notes import Sheet, animals_in, read_sheet, require
from pgm_motion.data.recording_names import SourceFinder
from pgm_motion.data.series import Series
from pgm_motion.data.spelling import as_first_spelled, folded
from pgm_motion.errors import InputError

NONE = "none"
COLUMNS = {name: name for name in ("file", "start", "stop", "label", "individual")} | {"behaviour": "label"}
GAP, STATE, POINT = range(3)  # each lies over those before it
_NO_NAME = re.compile(r"|poseestimation|(?:individual|ind|id|track|untracked)\d*")  # as trackers call any animal
_AND = r"[+&]| and "
_PAIR = ("pair", "both", "all", "dyad", "group")  # as the individual of a bout


def read_bouts(labels: Sheet, series: Sequence[Series]) -> tuple[pd.DataFrame, str]:
    """Rows of `series`, `label`, its rows `first` up to `last`, `kind` and `is_of_pair`; and the table's name.

    A later one lies on top. A bout of a pair stands once for each of the recording's animals.
    """
    table, sheet = read_sheet(labels, COLUMNS | boris.COLUMNS, ("start", "stop", *boris.NUMERIC))
    if table.empty:
        raise InputError(f"{sheet} has no bouts")
    matcher = SourceFinder(list(dict.fromkeys(individual.source for individual in series)), sheet)
    is_boris = boris.is_export(table)
    if is_boris:
        table = table.assign(subject=animals_in(table, sheet, "individual" if "individual" in table else "subject"))
        table = boris.events_in(table, labels, sheet, lambda video: bool(matcher.candidates(video)))
    else:
        require(table, sheet, ["file", "label", "start", "stop"])
        table = table.assign(subject=animals_in(table, sheet, "individual"))
    label = as_first_spelled(table["label"])
    table = table.assign(
        source=table["file"].map(matcher.sources_of(table["file"])),
        subject=as_first_spelled(table["subject"]),
        label=label.mask(label.map(folded) == NONE, NONE),
    )
    timed = _by_seconds if is_boris else _by_frames
    whose = _whose(table.reset_index(drop=True), series, sheet, is_boris)
    placed = [timed(own, series[number], sheet).join(own["is_of_pair"]).assign(series=number) for number, own in whose]
    if not any(map(len, placed)):
        raise InputError(f"{sheet}: none of its events is within the time of its recording")
    bouts = pd.concat(placed, ignore_index=True).sort_values(["series", "kind", "first", "last", "label"])
    return bouts, sheet


def _whose(table: pd.DataFrame, series: Sequence[Series], sheet: str, is_boris: bool) -> list[tuple[int, pd.DataFrame]]:
    """The rows of each of the series that has any."""
    animals: dict[str, dict[str, int]] = defaultdict(dict)
    for number, individual in enumerate(series):
        animals[individual.source].setdefault(individual.individual, number)
    every_subject = set(map(folded, table["subject"].unique())) - {""}
    found = []
    for source, rows in table.groupby("source", sort=False):
        is_of_pair = rows["subject"].map(lambda subject, own=animals[str(source)]: _is_pair(subject, own))
        found += [(number, rows[is_of_pair].assign(is_of_pair=True)) for number in animals[str(source)].values()]
        rows = rows[~is_of_pair].assign(is_of_pair=False)
        subjects = [subject for subject in rows["subject"].unique() if subject]
        numbers = _numbers_of(subjects, animals[str(source)], every_subject, f"{sheet}: {source}")
        if len(subjects) < rows["subject"].nunique():
            numbers |= _for_nobody(subjects, animals[str(source)], is_boris, f"{sheet}: {source}")
        found += [(int(number), own) for number, own in rows.groupby(rows["subject"].map(numbers))]
    return [(number, rows) for number, rows in found if len(rows)]


def is_of_all(subject: str) -> bool:
    """Whether an individual's name seems to be that of a pair."""
    return folded(subject) in _PAIR or bool(re.search(_AND, subject))


def _is_pair(subject: str, animals: dict[str, int]) -> bool:
    """By a word such as "pair", or by all of their names, as in "a + b"."""
    names = set(map(folded, animals))
    is_all = folded(subject) in _PAIR or set(map(folded, re.split(_AND, subject))) == names
    return len(animals) > 1 and folded(subject) not in names and is_all


def _numbers_of(subjects: list[str], animals: dict[str, int], every_subject: set[str], where: str) -> dict[str, int]:
    """The only subject of a recording is its only animal, unless that has a name of its own."""
    spelled = {folded(name): number for name, number in animals.items()}
    is_nameless = all(_NO_NAME.fullmatch(name) and name not in every_subject for name in spelled)
    if len(subjects) == len(animals) == 1 and is_nameless:
        return {subjects[0]: min(animals.values())}
    for subject in subjects:
        if folded(subject) in spelled:
            continue
        if list(animals) == [""]:
            raise InputError(
                f"{where} has one animal, but bouts of {' and '.join(map(repr, subjects))}; keep one's rows"
            )
        raise InputError(f"{where} has no individual {subject!r}, only {', '.join(animals)}")
    return {subject: animals.get(subject, spelled[folded(subject)]) for subject in subjects}


def _for_nobody(subjects: list[str], animals: dict[str, int], is_boris: bool, where: str) -> dict[str, int]:
    """A bout with no individual is of a recording's first. Beside named subjects, BORIS's is of none of them."""
    if is_boris and subjects:
        warnings.warn(f"{where}: the events with no focal subject are left out", stacklevel=2)
        return {}
    if is_boris and len(animals) > 1:
        raise InputError(f"{where} has the individuals {', '.join(animals)}; name one as the events' subject")
    return {"": min(animals.values())}


def _by_frames(bouts: pd.DataFrame, series: Series, sheet: str) -> pd.DataFrame:
    frames = bouts[["start", "stop"]].to_numpy(float)
    if len(odd := frames[(np.isinf(frames) | (frames != frames.round())).any(axis=1)]):
        bout = f"{odd[0, 0]:g} to {odd[0, 1]:g}"
        raise InputError(f"{sheet}: the bout {bout} is not in whole frames; use no seconds, and no thousands mark")
    rows = np.append(series.frame_rows, len(series.values))
    first, last = rows[(frames - series.first).clip(0, len(rows) - 1).astype(int)].T
    if len(empty := frames[first >= last]):
        bout = f"{empty[0, 0]:g} to {empty[0, 1]:g}"
        span = f"{series.first} up to {series.first + len(rows) - 1}"
        raise InputError(f"{sheet}: the bout {bout} is empty, or outside {series.source}'s frames {span}")
    return pd.DataFrame({"label": bouts["label"], "first": first, "last": last, "kind": STATE})


def _by_seconds(events: pd.DataFrame, series: Series, sheet: str) -> pd.DataFrame:
    """BORIS lists only what happened, so the time between events is none."""
    first, last = ((events[["from", "to"]].to_numpy(float) - series.start_time) * series.fps).round().T
    is_gap = (events["label"] == "").to_numpy()
    kind = np.select([is_gap, first == last], [GAP, POINT], STATE)
    first, last = np.clip([first, np.maximum(last, first + 1)], 0, len(series.values)).astype(int)
    if outside := np.count_nonzero((first == last) & ~is_gap):
        span = f"{series.start_time:g} to {series.start_time + len(series.values) / series.fps:g} s"
        warnings.warn(
            f"{sheet}: {outside} event(s) lie outside {series.source}'s {span}, and are left out", stacklevel=2
        )
    bouts = pd.DataFrame({"label": events["label"].mask(is_gap, NONE), "first": first, "last": last, "kind": kind})
    return bouts[first < last]
