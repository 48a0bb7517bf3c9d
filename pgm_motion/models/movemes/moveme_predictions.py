"""New runs of a posterior's movemes, beside what was observed."""

from itertools import cycle

import numpy as np
import xarray as xr

from pgm_motion.models.movemes.codewords import Codewords
from pgm_motion.models.movemes.moveme_inference import model_of, steps_of
from pgm_motion.models.movemes.variants import saved_tilts
from pgm_motion.posterior.groups import CHAINS, SAMPLE


def predictions(posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """Of the features that the program is given, or of the postures that codewords are."""
    fitted = model_of(posterior)
    dictionary = fitted.dictionary
    observed = []
    predicted = []
    for number, (steps, _) in enumerate(steps_of(posterior, fitted.encoder)):
        if isinstance(dictionary, Codewords):
            own = steps.posture
            runs = [dictionary.program(len(own)).numpy() for _ in range(CHAINS * draws)]
        else:
            given = fitted.encoder.observed(steps)
            tilts = cycle(saved_tilts(posterior, number))
            own = dictionary.as_modelled(given)
            runs = [dictionary.replicate(given, next(tilts, None), rng) for _ in range(CHAINS * draws)]
        unseen = np.where(steps.seen[:, None], 0, np.nan).astype(np.float32)
        observed.append(own + unseen)
        predicted.append((np.array(runs, np.float32) + unseen).reshape(CHAINS, draws, *own.shape))
    dims = "individual", "step", "feature"
    coords = {"individual": posterior["steps"]["individual"].values}
    return {
        "observed_data": xr.Dataset({"features": (dims, np.array(observed))}, coords),
        "posterior_predictive": xr.Dataset({"features": ((*SAMPLE, *dims), np.stack(predicted, 2))}, coords),
    }
