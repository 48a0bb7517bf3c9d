"""What a table's columns mean, as we and the pose trackers name them."""

import re
from collections.abc import Sequence

from pgm_motion.data.recording import COLUMNS, NUMERIC_COLUMNS

POSE_COLUMN = re.compile(r"(.+)[_ .](v?[xyz]|confidence|likelihood)", re.IGNORECASE)
_SCORE = re.compile(r"(.+)[_ .]score", re.IGNORECASE)
_SECONDS = re.compile(r"time[ _]*[(\[]?(s|secs?|seconds)[)\]]?", re.IGNORECASE)
_FRAME = re.compile(
    r"frame[_ ]?(#|no\.?|number|index|idx)|fnum", re.IGNORECASE
)  # the last two are SLEAP's and Anipose's
MILLISECONDS = re.compile(r"time[ _]*[(\[]?(ms|milliseconds)[)\]]?", re.IGNORECASE)
_ANIPOSE_WORKINGS = re.compile(r".+_(error|ncams)|M_\d\d|center_\d", re.IGNORECASE)


def canonical(cell: str) -> str | None:
    """The usual spelling of a header cell, or None if it is not one of ours."""
    cell = cell.strip()
    if cell.lower() in COLUMNS or cell.lower().startswith("appearance_"):
        return cell.lower()
    match = POSE_COLUMN.fullmatch(cell)
    if not match or re.search(r"[,;\t|]|_v?[xyz] ", cell, re.IGNORECASE):  # a whole line, split at the wrong separator
        return None
    return f"{match[1]}_{match[2].lower().replace('likelihood', 'confidence')}"


def synonyms(columns: Sequence[str]) -> dict[str, str]:
    """Our names for the columns that others call otherwise, among canonical ones that lack them."""
    renamed: dict[str, str] = {}
    for ours, pattern in (("time", MILLISECONDS), ("time", _SECONDS), ("frame", _FRAME)):
        theirs = [column for column in columns if pattern.fullmatch(column)]
        if theirs and ours not in (*columns, *renamed.values()):
            renamed[theirs[0]] = ours
    present = set(columns)
    for column in columns:
        score = _SCORE.fullmatch(column)
        if score and f"{score[1]}_x" in present and f"{score[1]}_confidence" not in present:
            renamed[column] = f"{score[1]}_confidence"
    if is_sleap(columns):
        theirs_and_ours = {"track": "individual", "node": "label", "score": "confidence"}
        wanted = ["track"] if is_poses(columns) else list(theirs_and_ours)
        for column in columns:
            if column.lower() in wanted and theirs_and_ours[column.lower()] not in present:
                renamed[column] = theirs_and_ours[column.lower()]
    return renamed


def workings(columns: Sequence[str]) -> list[str]:
    """Anipose's columns about its triangulation, which would otherwise be repeated for every point."""
    is_anipose = any(column.lower().endswith("_ncams") for column in columns)
    return [column for column in columns if is_anipose and _ANIPOSE_WORKINGS.fullmatch(column)]


def is_sleap(columns: Sequence[str]) -> bool:
    return any(re.fullmatch("frame[_ ]?idx", column.lower()) for column in columns) and "frame" not in columns


def is_poses(columns: Sequence[str]) -> bool:
    return not {"x", "y"} & set(columns) and any(map(POSE_COLUMN.fullmatch, columns))


def numeric_among(columns: list[str]) -> list[str]:
    renamed = synonyms(columns)
    poses = is_poses(columns)

    def is_numeric(name: str) -> bool:
        return (
            name in NUMERIC_COLUMNS or name.startswith("appearance_") or (poses and bool(POSE_COLUMN.fullmatch(name)))
        )

    return [column for column in columns if is_numeric(renamed.get(column, column))]


def tracker_column(*cells: str) -> str:
    """The poses column for DeepLabCut's (individual, part, coordinate), or just the last two."""
    return f"{':'.join(cells[:-1])}_{cells[-1]}"


def stacked_header(lines: list[list[str]]) -> list[str]:
    """DeepLabCut's lines of header as one. Files of marked images have their paths, not frame numbers, in front."""
    names = [tracker_column(*cells) if all(cells) else "" for cells in zip(*lines, strict=True)][1:]
    return ["frame" if any(cell.lower() in ("likelihood", "z") for cell in lines[-1]) else "image", *names]
