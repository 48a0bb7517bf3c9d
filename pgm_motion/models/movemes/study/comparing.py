"""A study of recordings, by a model's movemes, behaviours and zones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.notes import Sheet
from pgm_motion.data.recording import Recording
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.family import family_of, listed
from pgm_motion.models.movemes.examples import mean_bouts
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.moveme_inference import moveme_names, segment_tree
from pgm_motion.models.movemes.moveme_results import bouts
from pgm_motion.models.movemes.study.plan import read_plan
from pgm_motion.models.movemes.study.study import Bouts, Scored, Study, study_of
from pgm_motion.models.movemes.teaching.bouts import NONE
from pgm_motion.models.movemes.zones import paths, visits
from pgm_motion.plumbing.progress import steps


class _Found(NamedTuple):
    """In one recording. The spans are as `Tally` takes them."""

    movemes: pd.DataFrame
    behaviours: pd.DataFrame | None
    visits: pd.DataFrame | None
    paths: pd.DataFrame | None
    examples: xr.Dataset


def compare(
    fitted: FittedMovemes,
    recordings: Any,
    groups: Sheet,
    *,
    fps: float | None = None,
    reference: str | None = None,
    covariates: Sequence[str] | None = None,
    bin_seconds: float | None = None,
    seed: int = 0,
) -> Study:
    """Segment each recording, and say whether groups of animals differ, and where.

    Args:
        groups: A sheet with the columns `file` and `group`, and `animal` if one was recorded more than once.
        reference: The group to compare each other one with. By default all pairs are compared.
        covariates: The sheet's columns to adjust for, such as sex or age. By default all further ones.
        bin_seconds: Cut each recording into time bins this long, and compare each.
    """
    if not isinstance(fitted, FittedMovemes):
        raise InputError(f"compare takes fitted movemes, not a {type(fitted).__name__}")
    every = listed(recordings)
    plan = read_plan(groups, [_source_of(recording) for recording in every], reference, covariates)
    family = family_of(fitted.declaration)
    found = [_found_in(fitted, family.read(recording, fps)) for recording in steps(every, "Segmenting", len(every))]

    def gathered(field: str) -> pd.DataFrame:
        return pd.concat([getattr(own, field).assign(recording=n) for n, own in enumerate(found)], ignore_index=True)

    movemes = gathered("movemes")
    scored = Scored(movemes, Bouts(movemes, moveme_names(fitted)), examples=_mean([own.examples for own in found]))
    if fitted.behaviours:
        names = [name for name in fitted.behaviours.names if name != NONE]
        scored = scored._replace(behaviours=Bouts(gathered("behaviours"), names))
    if arena := fitted.encoder.arena:
        scored = scored._replace(visits=Bouts(gathered("visits"), list(arena.zones)), paths=gathered("paths"))
    return study_of(scored, plan, bin_seconds, seed)


def _source_of(recording: Any) -> str:
    first = recording[0] if isinstance(recording, list) else recording
    if isinstance(first, Series):
        return first.source
    return first.name if isinstance(first, Recording) else str(first)


def _found_in(fitted: FittedMovemes, individuals: list[Series]) -> _Found:
    first = individuals[0]
    posterior = segment_tree(fitted, individuals, 0, 0)
    rows = np.append(first.frame_rows, len(first.values))

    def timed(level: str) -> pd.DataFrame:
        runs = bouts(posterior, level)
        start = rows[runs["start"] - first.first] / first.fps
        columns = {"individual": runs.get("individual", ""), "label": runs[level].astype(str)}
        return pd.DataFrame(columns | {"start": start, "stop": start + runs["seconds"]})

    if (movemes := timed("moveme")).empty:
        raise InputError(f"{first.source}: no frame shows the model's animal; take it out of the study")
    return _Found(
        movemes,
        pd.concat(map(timed, fitted.behaviours.columns)) if fitted.behaviours else None,
        visits(posterior) if fitted.encoder.arena else None,
        paths(posterior) if fitted.encoder.arena else None,
        mean_bouts(posterior),
    )


def _mean(examples: list[xr.Dataset]) -> xr.Dataset:
    count = sum(own["bouts"] for own in examples)
    total = sum(own["path"] * own["bouts"] for own in examples)
    return examples[0].assign(path=total / np.maximum(count, 1), bouts=count)
