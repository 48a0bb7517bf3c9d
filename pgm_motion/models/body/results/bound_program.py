"""The Pyro program of which a trial's posterior is the posterior."""

import json
from typing import Any

import numpy as np
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.joining.factors import Field
from pgm_motion.models.body.markers.priors import NamePriors
from pgm_motion.models.body.markers.program import TrialProgram
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.trial import labels_whole_trials
from pgm_motion.posterior.groups import group


def trial_program(posterior: xr.DataTree) -> TrialProgram:
    fitted = model_of(posterior)
    if "tracks" not in posterior.children or not labels_whole_trials(fitted):
        raise InputError("a posterior of single frames does not give its program; see `fitted.program()`")
    if "constant_data" not in posterior.children:
        raise InputError("this posterior was saved without what its program is given; infer it again")
    given = group(posterior, "constant_data")
    evidence = Evidence(*(_widened(given[name].values) for name in Evidence._fields))
    joins = Field(*(_widened(given[name].values) for name in Field._fields))
    priors = NamePriors(**json.loads(given.attrs["priors"]))
    return TrialProgram(fitted.template, evidence, priors, group(posterior, "tracks").sizes["body"], joins)


def _widened(values: np.ndarray) -> Any:
    return values.astype(float) if values.dtype.kind == "f" else values
