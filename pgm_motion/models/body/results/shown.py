"""What a body's posterior says was shown to it."""

import json
from typing import NamedTuple, Self

import pandas as pd
import xarray as xr

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import Recording
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.scene import CompleteScene
from pgm_motion.posterior.groups import group


def points_in(posterior: xr.DataTree) -> pd.DataFrame:
    """The table that was labeled: each point's features and frame."""
    observed = group(posterior, "observed_data")
    table = pd.DataFrame(observed["points"].values, columns=observed["feature"].values)
    return table.assign(frame=observed["point_frame"].values)


class Shown(NamedTuple):
    fitted: FittedBody
    scene: CompleteScene
    frames: Frames  # in the recording's own axes and unit

    @classmethod
    def of(cls, posterior: xr.DataTree) -> Self:
        fitted = model_of(posterior)
        given = group(posterior, "constant_data") if "constant_data" in posterior.children else xr.Dataset()
        looks = given["looks"].values if "looks" in given else None
        frames = Frames.of(Recording(points_in(posterior), posterior.attrs["source"]), fitted.features, looks)
        scene = {name: value for name, value in json.loads(posterior.attrs["scene"]).items() if value is not None}
        return cls(fitted, CompleteScene(**scene), frames)
