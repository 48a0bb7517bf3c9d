"""A Gibbs run of a switching linear dynamical system as an ArviZ tree."""

import numpy as np
import xarray as xr
from pyro.infer import MCMC

from pgm_motion.data.netcdf import stamp
from pgm_motion.models.switching.fitted import DIMS, as_channels
from pgm_motion.posterior.groups import SAMPLE


def switching_tree(mcmc: MCMC) -> xr.DataTree:
    dims, variables = DIMS | {"switches": ("step",), "states": ("step", "state")}, {}
    for name, values in mcmc.get_samples(group_by_chain=True).items():
        own = dims[name][len(dims[name]) + len(SAMPLE) - values.dim() :]  # a shared matrix has no regime
        unordered = name == "switches"
        variables[name] = (
            (*SAMPLE, *own),
            values.numpy().astype(int if unordered else float),
            {"unordered": int(unordered)},
        )
    posterior = xr.Dataset(variables, {"chain": np.arange(mcmc.num_chains), "draw": np.arange(mcmc.num_samples)})
    observed = xr.Dataset({"observations": (("step", "channel"), np.concatenate(list(map(as_channels, mcmc._args))))})
    tree = xr.DataTree.from_dict({"posterior": posterior, "observed_data": observed})
    tree.attrs.update(recipe="SwitchingGibbs", markov_chains=1)
    return stamp(tree, "posterior")
