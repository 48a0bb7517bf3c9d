"""The search for a body's graph, for ArviZ."""

import numpy as np
import xarray as xr

from pgm_motion.data.netcdf import stamp
from pgm_motion.errors import InputError
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.posterior.groups import SAMPLE


def graph_trace(fitted: FittedBody) -> xr.DataTree:
    """The chains that searched for a body's graph: each draw's description length in nats, and its number of arcs."""
    if not isinstance(fitted, GaussianBody) or not fitted.graph_trace:
        raise InputError("this graph was not found by MCMC; declare the body with structure = 'mcmc'")
    draws = xr.Dataset({name: (SAMPLE, series) for name, series in fitted.graph_trace._asdict().items()})
    tree = xr.DataTree.from_dict(
        {"posterior": draws.assign_coords({dim: np.arange(draws.sizes[dim]) for dim in SAMPLE})}
    )
    tree.attrs.update(recipe="MCMC over graphs", markov_chains=1)
    return stamp(tree, "posterior")
