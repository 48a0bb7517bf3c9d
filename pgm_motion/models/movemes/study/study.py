"""From the bouts of a study's recordings to its tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import false_discovery_control

from pgm_motion.models.movemes.study.measures import Comparison
from pgm_motion.models.movemes.study.overall import NULL_DRAWS, overall
from pgm_motion.models.movemes.study.plan import StudyPlan
from pgm_motion.models.movemes.study.tallies import WHERE, Tally
from pgm_motion.posterior.groups import posterior_tree

LEVEL = 0.05  # of false findings
DIGITS = 9
PAIR = ["first_group", "second_group"]
# Each measure's column in a tally, its factor and its unit.
OF_BOUTS = {
    "time": ("usage", 100, "% of the time"),
    "bouts": ("per_minute", 1, "bouts a minute"),
    "length": ("length", 1, "s"),
    "latency": ("latency", 1, "s"),
}


class Bouts(NamedTuple):
    """As `Tally` takes them."""

    spans: pd.DataFrame
    labels: Sequence[str]


class Scored(NamedTuple):
    """What is known of the recordings."""

    watched: pd.DataFrame  # the spans in which a bout could have been seen
    movemes: Bouts
    behaviours: Bouts | None = None
    visits: Bouts | None = None  # to zones
    paths: pd.DataFrame | None = None  # spans with the `distance` gone in each zone, and its `unit`
    examples: xr.Dataset | None = None  # how the movemes look


class Study(NamedTuple):
    """Tidy tables, and the posterior behind them. With time bins, most have the column `bin`, for its first second.

    A `difference` is the second group's mean less the first's. It has a 95% interval from `low` to `high`, an
    `effect_size` in deviations between animals, and a `p_value` that is adjusted for the rest of its table.

    Attributes:
        differences: A row for each moveme and pair of groups, about its share of the time.
        usage: A row for each recording and moveme: its share of the time, its bouts, and their median length.
        transitions: A row for each recording and pair of movemes that follow one another in it.
        overall: A row for each pair of groups: whether they differ at all, in usage and transitions together.
        transition_differences: As `differences`, for how often a minute one moveme follows another.
        behaviours: Likewise for each taught behaviour's `measure`: its time, bouts, length and latency.
        zones: Likewise for each zone's time, entries, length of a visit, latency and distance.
        covariates: The difference that each covariate makes to all but transitions: by level, or for each unit.
        measures: A row for each recording and measure of a behaviour or zone, with its `value`.
    """

    differences: pd.DataFrame
    usage: pd.DataFrame
    transitions: pd.DataFrame
    posterior: xr.DataTree
    overall: pd.DataFrame
    transition_differences: pd.DataFrame
    behaviours: pd.DataFrame
    zones: pd.DataFrame
    covariates: pd.DataFrame
    measures: pd.DataFrame


def study_of(scored: Scored, plan: StudyPlan, bin_seconds: float | None, seed: int) -> Study:
    tally = Tally(scored.watched, bin_seconds)
    usage = tally.of_labels(*scored.movemes)
    transitions = tally.of_transitions(scored.movemes.spans)
    moves = transitions.rename(columns={"moveme": "label", "next_moveme": "next_name"})
    tidy = pd.concat(
        [
            _tidy(usage, "usage", "usage", usage["usage"], "of the time"),
            _tidy(moves, "transitions", "rate", moves["per_minute"], "a minute"),
            *_of_behaviours_and_zones(scored, tally),
        ],
        ignore_index=True,
    )
    comparison = Comparison(plan, tidy, seed)
    between, along = comparison.tables()
    verdicts = _overall(comparison)
    groups = {"posterior": comparison.draws(["usage", "behaviours", "zones"])}
    if scored.examples is not None:
        groups["examples"] = scored.examples
    unused = ["bin"] * (bin_seconds is None)

    def by_recording(table: pd.DataFrame) -> pd.DataFrame:
        rows = plan.recordings.merge(table, left_index=True, right_on="recording", suffixes=("_covariate", ""))
        return rows.drop(columns=["recording", *unused], errors="ignore").reset_index(drop=True)

    def judged(table: str, names: dict[str, str], dropped: list[str], gate: pd.DataFrame | None) -> pd.DataFrame:
        rows = _judged(between[between["table"] == table], gate)
        return rows.drop(columns=["table", *dropped, *unused], errors="ignore").rename(columns=names)

    of_usage = {"name": "moveme", "first": "first_usage", "second": "second_usage"}
    of_moves = {"name": "moveme", "next_name": "next_moveme", "first": "first_rate", "second": "second_rate"}
    means = {"first": "first_mean", "second": "second_mean"}
    kept = [*WHERE, "moveme", "usage", "bouts", "median_seconds"]
    return Study(
        differences=judged("usage", of_usage, ["measure", "unit", "next_name"], verdicts),
        usage=by_recording(usage.rename(columns={"label": "moveme"})[kept]),
        transitions=by_recording(transitions),
        posterior=posterior_tree(groups, "study", "", "sample-propagation", markov_chains=1),
        overall=verdicts,
        transition_differences=judged("transitions", of_moves, ["measure", "unit", "bin"], verdicts),
        behaviours=judged("behaviours", means | {"name": "behaviour"}, ["next_name"], None),
        zones=judged("zones", means | {"name": "zone"}, ["next_name"], None),
        covariates=_judged(along[along["table"] != "transitions"], None).drop(columns=["next_name", *unused]),
        measures=by_recording(tidy[tidy["table"].isin(["behaviours", "zones"])].drop(columns="next_name")),
    )


def _tidy(rows: pd.DataFrame, table: str, measure: str, value: pd.Series, unit: str) -> pd.DataFrame:
    keys = {"name": rows["label"], "next_name": rows.get("next_name", ""), "bin": rows.get("bin", 0.0)}
    return rows[["recording"]].assign(table=table, **keys, measure=measure, unit=unit, value=value)


def _of_behaviours_and_zones(scored: Scored, tally: Tally) -> list[pd.DataFrame]:
    tables = []
    for table, bouts in (("behaviours", scored.behaviours), ("zones", scored.visits)):
        if bouts is None or not len(bouts.labels):
            continue
        rows = tally.of_labels(*bouts)
        for measure, (column, factor, unit) in OF_BOUTS.items():
            if table == "zones":
                measure, unit = (words.replace("bouts", "entries") for words in (measure, unit))
            tables.append(_tidy(rows, table, measure, factor * rows[column], unit))
    if scored.paths is not None:
        rows = tally.of_distances(scored.paths).reset_index().join(tally.watched, on=WHERE)
        unit = f"{scored.paths['unit'].iloc[0]} a minute"
        tables.append(_tidy(rows, "zones", "distance", 60 * rows["distance"] / rows["watched"], unit))
    return tables


def _overall(comparison: Comparison) -> pd.DataFrame:
    shuffles = comparison.design.shuffles(NULL_DRAWS, comparison.rng)
    rows = []
    for pair in comparison.plan.pairs:
        contrast = comparison.contrast(*pair)
        usage, transitions = (comparison.profile(table, contrast, shuffles) for table in ("usage", "transitions"))
        rows.append((*pair, *overall(usage, transitions, comparison.rng)))
    table = pd.DataFrame(rows, columns=[*PAIR, "probability", "p_value"])
    table["p_value"] = false_discovery_control(table["p_value"])
    return table.assign(differs=table["p_value"] < LEVEL).round(DIGITS)


def _judged(rows: pd.DataFrame, gate: pd.DataFrame | None) -> pd.DataFrame:
    """Benjamini and Hochberg's adjustment. Where the groups differ is asked only if they do."""
    rows = rows.reset_index(drop=True)
    if (is_known := rows["p_value"].notna()).any():
        rows.loc[is_known, "p_value"] = false_discovery_control(rows["p_value"][is_known])
    is_asked = True if gate is None else rows[PAIR].merge(gate, how="left")["differs"]
    differs = (rows["p_value"] < LEVEL) & (np.sign(rows["low"]) == np.sign(rows["high"])) & is_asked
    first = ["table", "name", "next_name"]
    return (
        rows[[*first, *rows.columns.drop(first)]].assign(differs=differs).round(DIGITS).assign(p_value=rows["p_value"])
    )
