"""What each part of a body looks like (Fanti 4.2.1): an isotropic Gaussian, against a mixture for clutter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from pgm_motion.data.measurements import measurements, usual_measurements
from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.ops.looks import LEAST_VARIANCE, Looks, log_normal

SIZE = 8  # principal components of the measurements
KINDS = 4  # Gaussians in the mixture for clutter
PRIOR_POINTS = 2  # that look like anything, which each part is taken to have had
LEAST_CLUTTER = 50  # unlabeled points, below which all points show what clutter looks like


@dataclass(frozen=True, eq=False)
class Appearance:
    """`mean` is (part, look) and `variance` is (part,)."""

    columns: list[str]
    looks: Looks
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def blank(cls, body: Body, recordings: Sequence[Recording], rng: np.random.Generator) -> Self | None:
        """The whitening and the clutter, with no part yet; or None, if the body is to have no appearance."""
        if not body.appearance:
            return None
        columns = usual_measurements(recordings) if body.appearance is True else list(body.appearance)
        if not columns:
            raise InputError(f"{recordings[0].name}: not every training file has the same appearance_* columns")
        values = np.vstack([measurements(recording, columns) for recording in recordings])
        known = ~np.isnan(values).any(1) & np.concatenate([recording.table["x"].notna() for recording in recordings])
        if not known.any():
            return None
        clutter = np.concatenate([recording.labels == "" for recording in recordings])[known]
        looks = Looks.learn(values[known], SIZE, KINDS, rng, clutter if clutter.sum() >= LEAST_CLUTTER else None)
        return cls(columns, looks, np.empty((0, looks.basis.shape[1])), np.empty(0))

    def with_parts(self, looks: np.ndarray, part: np.ndarray, parts: int) -> Self:
        """Learn from (point, look) looks and each point's part, which is negative for none."""
        looks, part = (values[(part >= 0) & ~np.isnan(looks).any(1)] for values in (looks, part))
        counts = np.bincount(part, minlength=parts) + PRIOR_POINTS
        mean = np.stack([np.bincount(part, column, parts) / counts for column in looks.T], 1)
        variance = (np.bincount(part, ((looks - mean[part]) ** 2).mean(1), parts) + PRIOR_POINTS) / counts
        return replace(self, mean=mean, variance=np.maximum(variance, LEAST_VARIANCE))

    def encode(self, recording: Recording) -> np.ndarray | None:
        """Each row's looks, NaN where they are unknown; or None, if the recording has none of the columns."""
        if recording.table.columns.intersection(self.columns).empty:
            return None
        return self.looks.encode(measurements(recording, self.columns)).astype(np.float32)

    def log_ratio(self, looks: np.ndarray, likeness: float = 1.0) -> np.ndarray:
        """(point, part), against clutter. A part looks as it did in training with the chance `likeness`."""
        log_part = log_normal(looks.astype(float), self.mean, self.variance[:, None] * np.ones_like(self.mean))
        ratio = np.nan_to_num(log_part - self.looks.log_clutter(looks.astype(float))[:, None])
        with np.errstate(divide="ignore"):
            return np.logaddexp(np.log(likeness) + ratio, np.log1p(-likeness))

    def variables(self) -> dict[str, Any]:
        learned = {"look_mean": (("part", "look"), self.mean), "look_variance": ("part", self.variance)}
        return self.looks.variables() | learned | {"look_columns": ("column", self.columns)}

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self | None:
        if "look_columns" not in dataset:
            return None
        columns = [str(name) for name in dataset["look_columns"].to_numpy()]
        looks = Looks.from_variables(dataset)
        return cls(columns, looks, dataset["look_mean"].to_numpy(), dataset["look_variance"].to_numpy())
