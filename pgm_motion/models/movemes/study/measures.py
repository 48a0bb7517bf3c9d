"""A study's measures as one matrix, and their differences as one table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.movemes.study.design import Design, GroupProfile, LeastSquares
from pgm_motion.models.movemes.study.effects import DRAWS, Effects, effects_given, pooled_draws
from pgm_motion.models.movemes.study.plan import StudyPlan
from pgm_motion.posterior.groups import CHAINS, SAMPLE

INTERVAL = (0.025, 0.975)
AT_ONCE = 400  # measures, which bounds the memory
KEYS = ["table", "measure", "unit", "name", "next_name", "bin"]


class Measures(NamedTuple):
    keys: pd.DataFrame  # a row of `KEYS` for each
    values: np.ndarray  # (row of the design, measure)
    scale: np.ndarray  # (measure,): about its deviation
    kind: np.ndarray  # (measure,): those of one table and one `measure` share a number

    @classmethod
    def of(cls, tidy: pd.DataFrame, row: np.ndarray) -> "Measures":
        """From rows of `KEYS`, `recording` and `value`. One that is not listed is zero, and NaN is undefined.

        A count varies as the root of its mean. The least value stands for one event, which bounds that from below.
        """
        column = tidy.groupby(KEYS, sort=False).ngroup().to_numpy()
        keys = tidy[KEYS].drop_duplicates(ignore_index=True)
        by_recording = np.zeros((len(row), len(keys)))
        by_recording[tidy["recording"], column] = tidy["value"]
        values = pd.DataFrame(by_recording).groupby(row).mean()
        kind = keys.groupby(KEYS[:2], sort=False).ngroup().to_numpy()
        least = values.where(values > 0).min().groupby(kind).transform("min").fillna(1)
        root = np.sqrt(values.mean().fillna(0) + least)
        usual = np.sqrt((values / root).var().groupby(kind).transform("mean"))
        return cls(keys, values.to_numpy(), (root * usual.where(usual > 1e-9, 1)).to_numpy(), kind)


class Comparison:
    """The posterior of all measures. `contrasts` are over the design's predictors."""

    def __init__(self, plan: StudyPlan, tidy: pd.DataFrame, seed: int) -> None:
        self.plan = plan
        self.design, row = Design.of(plan)
        self.measures = Measures.of(tidy, row)
        self.fits = self.design.fits(self.measures.values / self.measures.scale)
        self.pooled = pooled_draws(self.fits, self.measures.kind, seed)
        self.rng = np.random.default_rng(seed)
        self.axes = np.eye(self.design.predictors.shape[1])

    def contrast(self, first: str, second: str) -> np.ndarray:
        return self.axes[self.plan.groups.index(second)] - self.axes[self.plan.groups.index(first)]

    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A row for each measure and pair of groups, and one for each measure and covariate."""
        between = []
        along = []
        for first in range(0, len(self.measures.keys), AT_ONCE):
            columns = np.arange(len(self.measures.keys))[first : first + AT_ONCE]
            effects = self._effects(columns)
            means = effects.centre.mean(0) * self.measures.scale[columns, None]
            mean_of = dict(zip(self.plan.groups, means.T, strict=False))
            for one, other in self.plan.pairs:
                pair = {"first_group": one, "second_group": other, "first": mean_of[one], "second": mean_of[other]}
                between.append(self._rows(columns, effects, self.contrast(one, other), pair))
            for axis, (covariate, level) in zip(self.axes[len(mean_of) :], self.plan.covariates, strict=True):
                along.append(self._rows(columns, effects, axis, {"covariate": covariate, "level": level}))
        none = between[0][:0].drop(columns=["first", "second"])
        none = none.rename(columns={"first_group": "covariate", "second_group": "level"})
        return pd.concat(between, ignore_index=True), pd.concat(along or [none], ignore_index=True)

    def profile(self, table: str, contrast: np.ndarray, shuffles: np.ndarray) -> GroupProfile:
        """Of the table's measures that every row has."""
        values = self.measures.values / self.measures.scale
        is_taken = (self.measures.keys["table"] == table) & np.isfinite(values).all(0)
        return self.design.profile(values[:, is_taken], contrast, shuffles)

    def draws(self, tables: Sequence[str]) -> xr.Dataset:
        """The pooled sites, and each group's mean of the measures in these tables. `usage` is by moveme."""
        keys = self.measures.keys
        kinds = keys.drop_duplicates(KEYS[:2])
        sites: dict[str, tuple[Sequence[str], np.ndarray]]
        sites = {name: (("kind",), values) for name, values in self.pooled._asdict().items() if values is not None}
        coordinates = {"kind": list(kinds["table"] + " " + kinds["measure"]), "group": self.plan.groups}
        for table in keys["table"][keys["table"].isin(tables)].unique():
            own = keys[keys["table"] == table]
            dimension = "moveme" if table == "usage" else f"{table}_measure"
            means = self._effects(own.index.to_numpy()).drawn(self.rng)[0][..., : len(self.plan.groups)]
            sites[table] = (dimension, "group"), (means * self.measures.scale[own.index, None]).astype(np.float32)
            varying = [key for key in ("measure", "bin") if own[key].nunique() > 1]
            coordinates[dimension] = list(own[["name", *varying]].astype(str).agg(", ".join, axis=1))
        shaped = {
            name: ((*SAMPLE, *dims), values.reshape(CHAINS, DRAWS, *values.shape[1:]))
            for name, (dims, values) in sites.items()
        }
        return xr.Dataset(shaped, coordinates)

    def _effects(self, columns: np.ndarray) -> Effects:
        fits = LeastSquares(*(values[columns] for values in self.fits))
        return effects_given(self.pooled, fits, self.measures.kind[columns], self.rng)

    def _rows(self, columns: np.ndarray, effects: Effects, contrast: np.ndarray, labels: dict) -> pd.DataFrame:
        """The effect size is the difference in deviations between animals."""
        scale = self.measures.scale[columns]
        student = effects.student(contrast)
        centre = effects.centre @ contrast
        below = student.below(0.0)
        return self.measures.keys.iloc[columns].assign(
            **labels,
            difference=centre.mean(0) * scale,
            low=student.quantile(INTERVAL[0]) * scale,
            high=student.quantile(INTERVAL[1]) * scale,
            effect_size=(centre * np.sqrt(effects.shape / effects.rate)).mean(0),
            p_value=2 * np.minimum(below, 1 - below),
        )
