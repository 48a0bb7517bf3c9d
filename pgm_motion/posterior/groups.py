"""What all posterior trees share."""

from collections.abc import Mapping
from pathlib import PurePath

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from pgm_motion.data.netcdf import stamp
from pgm_motion.errors import InputError

SAMPLE = ("chain", "draw")
UNORDERED = {"unordered": 1}  # the attribute of a site whose values are names, not amounts
CHAINS = 4
USUAL_DRAWS = 100
MOST_DRAWN = 6_000_000  # values, over all chains
DOUBT = 0.9  # a verdict less probable than this is listed for checking
_WHOSE = {
    "segments": "of movemes",
    "steps": "of movemes",
    "clips": "of actions",
    "spans": "of actions",
    "posterior": "with draws",
}


def posterior_tree(
    groups: Mapping[str, xr.Dataset | xr.DataTree], kind: str, source: str, recipe: str, **attributes: object
) -> xr.DataTree:
    """A model's posterior, with its chains and draws numbered. A report is shared, so `source` loses its folders."""
    tree = xr.DataTree.from_dict(
        {name: numbered(own) if isinstance(own, xr.Dataset) else own for name, own in groups.items()}
    )
    tree.attrs.update(attributes, kind=kind, source=PurePath(source).name, recipe=recipe)
    return stamp(tree, "posterior")


def numbered(group: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in SAMPLE if dim in group.dims})


def constant_likelihood(name: str, values: xr.DataArray, draws: int) -> xr.Dataset:
    """The group `log_likelihood` where every latent site is summed out, so that all draws have the same."""
    repeated = values.expand_dims(chain=CHAINS, draw=draws)
    return xr.Dataset({name: repeated.copy(data=untied(repeated.values))})


def held_out_likelihood(name: str, values: xr.DataArray) -> xr.Dataset:
    """From (chain, draw, ...) log likelihoods of data that the draws never saw: their mean likelihood, in each draw.

    Leaving such data out changes nothing, and ArviZ's LOO of this is their predictive density.
    """
    mean = values.reduce(logsumexp, SAMPLE) - np.log(values.sizes["chain"] * values.sizes["draw"])
    return constant_likelihood(name, mean, values.sizes["draw"])


def checked(posterior: object) -> xr.DataTree:
    if not isinstance(posterior, xr.DataTree):
        raise InputError(
            f"this needs a posterior, from `infer`, `to_datatree` or `load`, not a {type(posterior).__name__}"
        )
    return posterior


def group(posterior: xr.DataTree, name: str) -> xr.Dataset:
    if name not in checked(posterior).children:
        raise InputError(
            f"it needs a posterior {_WHOSE.get(name, 'of a body')}; this has only {', '.join(posterior.children)}"
        )
    return posterior.children[name].dataset


def by_individual(posterior: xr.DataTree) -> xr.Dataset:
    """A body's marginals with the dimension `individual`, even if there is only one."""
    group(posterior, "labels")  # a Pyro model's tree has marginals too
    marginals = group(posterior, "marginals")
    if "individual" in marginals.dims:
        return marginals
    return marginals.expand_dims(individual=[0]).transpose("tracklet", "individual", ..., missing_dims="ignore")


def untied(log_likelihood: np.ndarray) -> np.ndarray:
    """Add under 1e-8 at random. Discrete models repeat values exactly, and ArviZ's LOO fails on a tail of ties."""
    return log_likelihood + np.random.default_rng(0).uniform(-1e-8, 1e-8, log_likelihood.shape)


def usual_draws(sites: int) -> int:
    return int(np.clip(MOST_DRAWN // (CHAINS * sites), 1, USUAL_DRAWS))
