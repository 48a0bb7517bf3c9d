"""Any Pyro run as an ArviZ tree: stock `MCMC` with any kernel, a guide, or a discrete posterior."""

import operator
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
import xarray as xr
from pyro import poutine
from pyro.distributions.torch_distribution import MaskedDistribution
from pyro.infer import MCMC
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.util import prune_subsample_sites, site_is_subsample
from torch import Tensor

from pgm_motion.data.netcdf import stamp
from pgm_motion.errors import InputError
from pgm_motion.inference.guides import DiscreteGuide, JunctionTreeGuide
from pgm_motion.inference.guiding.site_posteriors import DiscretePosterior
from pgm_motion.inference.summed.completing import Completer
from pgm_motion.inference.tracer.probe import Model
from pgm_motion.posterior.groups import CHAINS, SAMPLE, USUAL_DRAWS, untied

_HIDING = (BlockMessenger, InitMessenger)
Arrays = dict[str, np.ndarray]


class FinishedRun(NamedTuple):
    call: Callable[[], Any]  # the model with its arguments
    method: str
    chains: int
    total: int  # of the draws of all chains
    samples: dict[str, Tensor]
    statistics: Arrays
    marginals: Arrays

    @classmethod
    def of(cls, call: Callable[[], Any], draws: Mapping[str, Tensor]) -> "FinishedRun":
        """From (chain, draw, ...) values of all its continuous sites."""
        chains, count = next(iter(draws.values())).shape[:2]
        samples = {name: values.flatten(0, 1) for name, values in draws.items()}
        return cls(call, "given draws", chains, chains * count, samples, {}, {})


@torch.no_grad()
def to_datatree(
    source: MCMC | DiscretePosterior | Model | FinishedRun,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    model: Model | None = None,
    draws: int = USUAL_DRAWS,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
) -> xr.DataTree:
    """Return the posterior, observed data, predictions, pointwise log likelihood and sampler statistics of a run.

    Dimensions are named after plates, and a slash in a scoped name becomes a dot.
    Discrete sites that the run summed out are drawn from their exact conditional.

    Args:
        source: A finished `MCMC`, a guide, or the result of `trace_model(...).exact()` or `.loopy()`.
        args: With `kwargs`, the model's arguments. Only a guide needs them.
        model: The model, if `source` does not hold it, or holds it with sites hidden.
        draws: In each of four chains, where `source` is not an `MCMC`.
        dims: Names for a site's dimensions, all of them, where its plates do not give them.
        coords: Labels along any dimensions.
    """
    if isinstance(source, MCMC) and hasattr(source.kernel, "to_datatree"):  # a kernel that holds no Pyro model
        return source.kernel.to_datatree(source)
    run = _open(source, args, dict(kwargs or {}), model, draws)
    prototype = _trace(run.call)
    pointwise = getattr(getattr(run.call, "func", None), "pointwise", None)  # a program may sum its own sites out
    samples = {
        name: _like(values, prototype[name]["value"]) for name, values in run.samples.items() if name in prototype
    }
    completer = Completer(run.call, samples, run.total, integrate=not pointwise)
    groups = {
        group: {name: array.reshape(run.chains, -1, *array.shape[1:]) for name, array in arrays.items()}
        for group, arrays in completer.groups().items()
    }
    groups["sample_stats"] |= run.statistics
    data = {name: prototype[name] for name in groups["log_likelihood"]}
    groups["observed_data"] = {name: site["value"].cpu().numpy() for name, site in data.items()}
    names = _apart({name: _dimensions(name, site, prototype) for name, site in prototype.items()}, prototype)
    names |= dims or {}
    labels = {_plate_name(name, prototype): values for name, values in (coords or {}).items()} | dict(coords or {})
    if pointwise:
        summed = pointwise(*run.call.args)  # type: ignore[attr-defined]
        groups["log_likelihood"] = {
            "points": np.tile(summed["log_likelihood"], (run.chains, run.total // run.chains, 1))
        }
        groups["observed_data"] = {"points": summed["points"].values}
        groups["posterior_predictive"] = {}
        names["points"] = summed["points"].dims
    elif len(data) > 1 or any(_mask_of(site) is not True for site in data.values()):
        joined, labels["observation"] = _joined(groups["log_likelihood"], prototype)
        groups["log_likelihood"] = {"observations": joined}
        names["observations"] = ["observation"]
    groups["log_likelihood"] = {name: untied(array) for name, array in groups["log_likelihood"].items()}
    tree = xr.DataTree.from_dict(
        {group: _dataset(group, arrays, names, labels) for group, arrays in groups.items() if arrays}
    )
    variables = tree["posterior"].variables if groups["posterior"] else {}
    for name in groups["posterior"]:
        if isinstance(prototype[name]["fn"], dist.Categorical):
            variables[_plain(name)].attrs["unordered"] = 1
    if run.marginals:
        tables = {
            _plain(name): (list(map(_plain, [*names[name][: p.ndim - 1], f"{name}_value"])), p)
            for name, p in run.marginals.items()
        }
        tree["marginals"] = xr.Dataset(tables)
    tree.attrs.update(recipe=run.method, markov_chains=int(isinstance(source, MCMC)))
    return stamp(tree, "posterior")


def _dataset(group: str, arrays: Arrays, names: Mapping[str, Sequence[str]], labels: Mapping[str, Any]) -> xr.Dataset:
    """Made in one step: adding thousands of sites one by one would align each with all the others."""
    lead = () if group == "observed_data" else SAMPLE
    variables = {}
    for name, array in arrays.items():
        named = [*lead, *names.get(name, ())][: array.ndim]
        unnamed = (f"{name}_dim_{dim - len(lead)}" for dim in range(len(named), array.ndim))
        variables[_plain(name)] = [*lead, *map(_plain, [*named[len(lead) :], *unnamed])], array
    sizes = {dim: size for dims, array in variables.values() for dim, size in zip(dims, array.shape, strict=True)}
    return xr.Dataset(variables, {dim: np.asarray(labels.get(dim, range(size))) for dim, size in sizes.items()})


def _open(source: Any, args: tuple[Any, ...], kwargs: dict[str, Any], model: Model | None, draws: int) -> FinishedRun:
    if isinstance(source, FinishedRun):
        return source
    if isinstance(source, DiscretePosterior):
        marginals = {name: table.cpu().numpy() for name, table in source.marginals().items()}
        samples = source.sample(CHAINS * draws)
        return FinishedRun(source.tracing.call, type(source).__name__, CHAINS, CHAINS * draws, samples, {}, marginals)
    if not callable(source) and not isinstance(source, MCMC):
        raise InputError(f"to_datatree takes an MCMC, a guide or a discrete posterior, not a {type(source).__name__}")
    model = model or getattr(source.kernel if isinstance(source, MCMC) else source, "model", None)
    if model is None:
        raise InputError("this run does not hold its model; pass model=")
    while isinstance(wrapper := getattr(model, "func", None), partial) and isinstance(wrapper.args[0], _HIDING):
        model = wrapper.args[1]  # an autoguide was given the model with its discrete sites hidden
    if isinstance(source, MCMC):
        if source._samples is None:
            raise InputError("run the MCMC first")
        call = partial(model, *source._args, **source._kwargs)
        count = source.num_chains * source.num_samples
        return FinishedRun(
            call, type(source.kernel).__name__, source.num_chains, count, source.get_samples(), *chain_reports(source)
        )
    if isinstance(source, DiscreteGuide) and source.continuous is None:
        return _open(source.posterior(*args, **kwargs), args, kwargs, model, draws)._replace(
            method=type(source).__name__
        )
    # Exact discrete sites are drawn as each draw is completed, and need not be traced twice.
    drawn = source.continuous or source if isinstance(source, JunctionTreeGuide) else source
    traces = [_trace(partial(drawn, *args, **kwargs)) for _ in range(CHAINS * draws)]
    samples = {name: torch.stack([sites[name]["value"] for sites in traces]) for name in traces[0]}
    return FinishedRun(partial(model, *args, **kwargs), type(source).__name__, CHAINS, CHAINS * draws, samples, {}, {})


def chain_reports(mcmc: MCMC) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Sampler statistics and Rao-Blackwellised marginals, where the kernel gave them."""
    reports = mcmc._diagnostics
    stats = {}
    if "divergences" in reports[0]:
        stats["diverging"] = np.array(
            [np.isin(np.arange(mcmc.num_samples), report["divergences"]) for report in reports]
        )
    names = reports[0].get("marginals", ())
    return stats, {name: np.mean([report["marginals"][name] for report in reports], axis=0) for name in names}


def _trace(call: Callable[[], Any]) -> dict[str, Any]:
    """The sample sites of one run."""
    with poutine.block():
        trace = poutine.trace(call).get_trace()
    nodes: dict[str, Any] = dict(trace.nodes)
    for name, site in nodes.items():
        if site["type"] == "sample" and site_is_subsample(site) and len(site["value"]) < site["fn"].size:
            raise InputError(f"the plate {name!r} is subsampled, so draws would not line up; convert on all the data")
    trace = prune_subsample_sites(trace)
    return {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}


def _joined(arrays: dict[str, np.ndarray], sites: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    """All the observations that are not masked out, in the one array that ArviZ's LOO wants, and their names."""
    columns = []
    labels = []
    for name, array in arrays.items():
        kept = np.broadcast_to(_mask_of(sites[name]), array.shape[2:])
        columns.append(array.reshape(*array.shape[:2], -1)[..., kept.ravel()])
        labels += [f"{name}{list(index) if index else ''}" for index in np.ndindex(kept.shape) if kept[index]]
    return np.concatenate(columns, -1), labels


def _mask_of(site: Any) -> Any:
    """Its handlers', and its distribution's own. True if it has neither."""
    masks = [] if site["mask"] is None else [site["mask"]]
    distribution = site["fn"]
    while isinstance(distribution, MaskedDistribution):
        masks.append(distribution._mask)
        distribution = distribution.base_dist
    return reduce(operator.and_, (torch.as_tensor(mask).cpu().numpy() for mask in masks), True)


def _plain(name: str) -> str:
    """In a tree, a slash would start a group, and a site cannot have the name of a dimension of draws."""
    return f"{name}_site" if name in SAMPLE else name.replace("/", ".")


def _plate_name(name: str, sites: Container[str]) -> str:
    """A dimension cannot share its name with one of ArviZ's own, or with a site."""
    return f"{name}_plate" if name in (*SAMPLE, "sample") or name in sites else name


def _like(values: Tensor, prototype: Tensor) -> Tensor:
    return values.to(prototype.dtype).reshape(len(values), *prototype.shape)


def _apart(names: dict[str, list[str]], sites: dict[str, Any]) -> dict[str, Sequence[str]]:
    """Plates of one name and several sizes, as in one program on several sequences, gain their sizes in their names."""
    sized = {name: list(zip(dims, sites[name]["value"].shape, strict=True)) for name, dims in names.items()}
    kinds = Counter(dim for dim, _ in {pair for pairs in sized.values() for pair in pairs})
    return {name: [f"{dim}_{size}" if kinds[dim] > 1 else dim for dim, size in pairs] for name, pairs in sized.items()}


def _dimensions(name: str, site: Any, sites: Container[str]) -> list[str]:
    """A dimension takes its plate's name if it has that plate's size."""
    shape = site["value"].shape
    events = len(site["fn"].event_shape)
    plates = {frame.dim - events: frame for frame in site["cond_indep_stack"] if frame.vectorized}
    return [
        _plate_name(plates[dim].name, sites)
        if dim in plates and plates[dim].size in (shape[dim], -1)
        else f"{name}_dim_{len(shape) + dim}"
        for dim in range(-len(shape), 0)
    ]
