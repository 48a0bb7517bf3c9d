"""What a constellation's posterior keeps of its recording, and the program and predictions that follow from that."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.messages import Cloud
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import SAMPLE, group


def as_dataset(clouds: Sequence[Cloud]) -> xr.Dataset:
    variables: dict[str, tuple] = {}
    for space, cloud in enumerate(clouds):
        point = f"point_{space}"
        dims = ("edge",), (point, "axis"), (point, f"look_{space}"), ("rival", point)
        variables |= {
            f"{name}_{space}": pair for name, pair in zip(Cloud._fields, zip(dims, cloud, strict=True), strict=True)
        }
    return xr.Dataset(variables)


def bound_program(posterior: xr.DataTree) -> Callable[[], None]:
    """The n-th frame has the sites `<n>/present` and `<n>/label_<part>`."""
    from pyro.contrib.autoname import scope  # importing it takes seconds

    if "constant_data" not in posterior.children:
        raise InputError("this posterior was saved without what its program is given; infer it again")
    fitted = FittedConstellation.from_tree(posterior.children["model"])
    given = group(posterior, "constant_data")
    clouds = [
        Cloud._make(given[f"{name}_{space}"].values for name in Cloud._fields) for space in range(len(fitted.looks))
    ]

    def program() -> None:
        for frame in range(given.sizes["edge"] - 1):
            scope(fitted.program(), str(frame))([cloud.instances(frame, frame + 1) for cloud in clouds])

    return program


def predictions(posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """A part is drawn given its parent's observed place. The root and clutter are even over their frame's extent."""
    fitted = FittedConstellation.from_tree(posterior.children["model"])
    observed = group(posterior, "observed_data")
    points = observed["points"]
    labels = group(posterior, "posterior")["label"].values[:, :draws]
    by_frame = pd.DataFrame(points.values).groupby(observed["point_frame"].values)
    middle, deviation = by_frame.transform("mean").to_numpy(), by_frame.transform("std").fillna(0).to_numpy()
    predicted = middle + np.sqrt(3) * deviation * rng.uniform(-1, 1, (*labels.shape[:2], *points.shape))
    for number, part in enumerate(fitted.parts[1:], 1):
        *draw, _ = seen = np.nonzero(labels[..., number] != MISSING)
        expected = points.values[labels[..., part.parent][seen]] + part.offset
        predicted[*draw, labels[..., number][seen]] = rng.normal(expected, np.sqrt(part.variance))
    predicted[..., np.isnan(points.values)] = np.nan
    return {"posterior_predictive": xr.Dataset({"points": ((*SAMPLE, *points.dims), predicted)}, points.coords)}
