"""The files that lie among recordings and are none: our own side files, a study's sheets, and second copies."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from pgm_motion.data.delimited import HEADER_WITHIN_LINES, SEPARATORS, read_head, split_cells
from pgm_motion.data.spelling import folded
from pgm_motion.errors import InputError
from pgm_motion.plumbing.folders import stem_of

FILLED_SUFFIX = ".filled.csv"  # of the list of modelled points beside a trial
ANSWERS_SUFFIX = ".answers.csv"
COVARIATES_SUFFIX = ".covariates.csv"
_TABLES = (".csv", ".tsv")
_HEADINGS = (  # a table that has all of one line's, as `folded` spells them, is no recording
    {"frame", "logodds", "phase"},  # scores
    {"start", "stop", "label"},  # labeled bouts, and audits
    {"start", "stop", "behaviour"},
    {"start", "stop", "behavior"},
    {"start", "stop", "moveme"},  # bouts
    {"start", "stop", "guess"},  # spans to label
    {"start", "stop", "action"},  # timelines
    {"frame", "moveme", "movemeprobability"},
    {"moveme", "firstgroup"},  # differences between groups
    {"behavior", "start(s)"},  # BORIS
    {"behavior", "behaviortype"},
    {"behavior", "status"},
)
_ABOUT_FILES = ({"file", "group"}, {"file", "action"})  # likewise, unless it has frames or times


def is_companion(path: Path) -> bool:
    """By its name or its headings. What is wrong with a damaged file is said when it is read."""
    if path.name.endswith((FILLED_SUFFIX, ANSWERS_SUFFIX, COVARIATES_SUFFIX)):
        return True
    if path.suffix.lower() not in _TABLES or not path.is_file():
        return False
    try:
        lines = read_head(path).splitlines()
    except (InputError, OSError):
        return False
    worded = (line for line in islice(lines, HEADER_WITHIN_LINES) if not line[:1].isdigit())
    return any(_heads_a_sheet(split_cells(line, separator)) for line in worded for separator in SEPARATORS[:-1])


def covariates_beside(recording: Path) -> Path:
    return recording.parent / (stem_of(recording) + COVARIATES_SUFFIX)


def _heads_a_sheet(cells: list[str]) -> bool:
    headings = set(map(folded, cells))
    is_timed = not headings.isdisjoint({"frame", "time"})
    return any(map(headings.issuperset, _HEADINGS if is_timed else _HEADINGS + _ABOUT_FILES))


def second_copies(paths: Iterable[Path]) -> set[Path]:
    """DeepLabCut and SLEAP save the same tracks as `.csv` and as `.h5`. The table is read, as people edit it."""
    known = set(paths)
    return {path for path in known if path.suffix == ".h5" and path.with_suffix(".csv") in known}
