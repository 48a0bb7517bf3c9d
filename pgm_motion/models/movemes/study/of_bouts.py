"""A study of any program's or person's bouts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pgm_motion.data import boris
from pgm_motion.data.notes import Sheet, animals_in, read_sheet, require
from pgm_motion.data.spelling import as_first_spelled, folded, in_order
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.study.plan import read_plan
from pgm_motion.models.movemes.study.study import Bouts, Scored, Study, study_of
from pgm_motion.models.movemes.teaching.bouts import COLUMNS, NONE, is_of_all

MOST_LABELS = 200
SEGMENTED = 0.9  # of the time: bouts that cover more have gaps only where nothing was seen
NO_BOUTS = f". If that animal did nothing, give it a bout from 0 to 0 with the label {NONE!r}"
WHOSE = ["recording", "individual"]


def compare_bouts(
    bouts: Sheet,
    groups: Sheet,
    *,
    fps: float | None = None,
    reference: str | None = None,
    covariates: Sequence[str] | None = None,
    bin_seconds: float | None = None,
    seed: int = 0,
) -> Study:
    """The study of `compare`, from a table of bouts. It needs no model. Each label counts as a moveme and a behaviour.

    Args:
        bouts: Rows of `file`, `start`, `stop` and `label`, in frames; or an export of BORIS.
        groups: The sheet, as for `compare`. Its column `seconds` may give each recording's length.
        fps: Frames a second. BORIS's times need none.
    """
    table, name = _read(bouts, fps)
    sources = list(table["file"].unique())
    plan = read_plan(groups, sources, reference, covariates, NO_BOUTS)
    table = table.assign(recording=pd.Index(sources).get_indexer(table["file"]))
    if plan.seconds is not None:
        if (is_late := table["start"] > plan.seconds[table["recording"]] + 1).any():
            raise InputError(
                f"{name}, row {is_late.idxmax()}: it starts after the recording's seconds; is --fps right?"
            )
        table = table.assign(stop=np.minimum(table["stop"], plan.seconds[table["recording"]])).query("start <= stop")
    spans, animals = _for_each_animal(_united(table[table["label"] != ""], [*WHOSE, "label"]))
    labels = in_order(spans["label"])
    if not 0 < len(labels) <= MOST_LABELS:
        raise InputError(f"{name} has {len(labels)} labels, and a study takes 1 to {MOST_LABELS}")
    behaviours = Bouts(spans, [label for label in labels if folded(label) != NONE])
    watched = _watched(spans, plan.seconds, animals)
    return study_of(Scored(watched, Bouts(spans, labels), behaviours), plan, bin_seconds, seed)


def _read(bouts: Sheet, fps: float | None) -> tuple[pd.DataFrame, str]:
    """Rows of `file`, `individual`, `label`, and `start` and `stop` in seconds."""
    headings = COLUMNS | boris.COLUMNS | {"moveme": "label"}
    table, name = read_sheet(bouts, headings, ("start", "stop", *boris.NUMERIC))
    if table.empty:
        raise InputError(f"{name} has no bouts")
    individual = as_first_spelled(animals_in(table, name, "subject" if "subject" in table else "individual"))
    if boris.is_export(table):
        events = boris.events_in(table.assign(subject=individual), bouts, name, lambda _: True)
        table = events.rename(columns={"from": "start", "to": "stop", "subject": "individual"}).reset_index(drop=True)
    else:
        require(table, name, ["file", "label", "start", "stop"])
        if fps is None or not 0 < fps < np.inf:
            raise InputError(f"{name} is in frames; give their rate with --fps, or 1 if it is in seconds")
        times = table[["start", "stop"]].apply(pd.to_numeric, errors="coerce") / fps
        if not (is_span := (times["start"] >= 0) & (times["start"] <= times["stop"]) & (times["stop"] < np.inf)).all():
            raise InputError(f"{name}, row {is_span.idxmin()}: it must start at a frame from 0, and stop no earlier")
        if fps != 1 and (is_odd := ((times * fps - (times * fps).round()).abs() > 1e-6).any(axis=1)).any():
            raise InputError(
                f"{name}, row {is_odd.idxmax()}: not whole frames; use no thousands mark, or --fps 1 for seconds"
            )
        table = table.assign(**dict(times), individual=individual)
    return table.assign(label=as_first_spelled(table["label"])), name


def _united(spans: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Spans with the same keys become one where they overlap or touch."""
    spans = spans.assign(key=spans.groupby(keys).ngroup()).sort_values(["key", "start"], ignore_index=True)
    reached = spans.groupby("key")["stop"].cummax().groupby(spans["key"]).shift(fill_value=-np.inf)
    is_new = spans["start"] > reached + 1e-9
    stops = spans["stop"].groupby(is_new.cumsum()).max()
    return spans.loc[is_new, [*keys, "start"]].assign(stop=stops.to_numpy())


def _watched(spans: pd.DataFrame, seconds: np.ndarray | None, animals: int) -> pd.DataFrame:
    """A person lists only what happened, so the last bout is not a recording's end. All are then equally long."""
    own = spans[~spans["individual"].map(is_of_all)]
    covered = _united(own, WHOSE)
    extents = own.groupby(WHOSE).agg(start=("start", "min"), stop=("stop", "max"), labels=("label", "nunique"))
    lengths = extents["stop"] - extents["start"] if seconds is None else seconds[extents.index.get_level_values(0)]
    is_whole = (covered["stop"] - covered["start"]).sum() > SEGMENTED * lengths.sum()
    if is_whole and extents["labels"].median() > 1 and own["recording"].nunique() == spans["recording"].nunique():
        return covered
    recording = spans["recording"].unique().repeat(animals)
    stop = spans["stop"].max() if seconds is None else seconds[recording]
    return pd.DataFrame({"recording": recording, "start": 0.0, "stop": stop})


def _for_each_animal(spans: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """A bout of a pair counts for both. Every recording is taken to have as many animals as the fullest names."""
    is_shared = spans["individual"].map(is_of_all)
    animals = max(spans[~is_shared].groupby("recording")["individual"].nunique(), default=1)
    copies = [spans[is_shared].assign(individual=f"+{number}") for number in range(animals)]
    return pd.concat([spans[~is_shared], *copies], ignore_index=True), animals
