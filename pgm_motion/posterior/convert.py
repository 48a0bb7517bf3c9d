"""Any Pyro run as an ArviZ tree: stock `MCMC` with any kernel, a guide, or a discrete posterior."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
import xarray as xr
from arviz_base import from_dict
from pyro import poutine
from pyro.infer import MCMC
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.util import prune_subsample_sites, site_is_subsample
from torch import Tensor

from pgm_motion.data.netcdf import stamp
from pgm_motion.errors import InputError
from pgm_motion.inference.guides import DiscreteGuide, JunctionTreeGuide
from pgm_motion.inference.likelihood import Completer
from pgm_motion.inference.posteriors import DiscretePosterior
from pgm_motion.inference.probe import Model, probe
from pgm_motion.inference.terms import Term
from pgm_motion.posterior.groups import CHAINS, SAMPLE, USUAL_DRAWS, untied
from pgm_motion.progress import steps

_HIDING = (BlockMessenger, InitMessenger)
Values = dict[str, Tensor]


@torch.no_grad()
def to_datatree(
    source: MCMC | DiscretePosterior | Model,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    model: Model | None = None,
    draws: int = USUAL_DRAWS,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
) -> xr.DataTree:
    """Return the posterior, observed data, pointwise log likelihood and sampler statistics of a run.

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
    call, method, chains, samples, stats, marginals = _open(source, args, dict(kwargs or {}), model, draws)
    prototype = _trace(call, {})
    pointwise = getattr(getattr(call, "func", None), "pointwise", None)  # a program may sum its own sites out
    completer = Completer(call, integrate=not pointwise)
    reported = [name for name, site in prototype.items() if _is_reported(site)]
    data = [name for name, site in prototype.items() if _is_data(site)]
    rows: dict[str, list[Values]] = {"posterior": [], "log_likelihood": [], "sample_stats": []}
    for sample in steps(samples, "Converting", len(samples)):
        typed = {name: _like(value, prototype[name]["value"]) for name, value in sample.items() if name in prototype}
        values, integrated = completer(typed)
        with poutine.block():
            run = probe(call, lambda name, _, values=values: values[name], values)  # type: ignore[misc]
        met = {name: term.site["value"] for name, term in run.terms.items()} | run.deterministic
        rows["posterior"].append({name: met[name] for name in reported})
        rows["log_likelihood"].append({name: _likelihood(run.terms[name]) for name in data} | integrated)
        rows["sample_stats"].append({"lp": run.log_joint()})
    groups = {group: {name: _stack(draws, name, chains) for name in draws[0]} for group, draws in rows.items()}
    groups["sample_stats"] |= stats
    groups["observed_data"] = {name: site["value"].cpu().numpy() for name, site in prototype.items() if _is_data(site)}
    names = {name: _dimensions(name, site) for name, site in prototype.items()} | dict(dims or {})
    if pointwise:
        summed = pointwise(*call.args)  # type: ignore[attr-defined]
        groups["log_likelihood"] = {"points": np.tile(summed["log_likelihood"], (chains, len(samples) // chains, 1))}
        groups["observed_data"] = {"points": summed["points"].values}
        names["points"] = summed["points"].dims
    elif len(groups["log_likelihood"]) > 1 or any(prototype[n]["mask"] is not None for n in groups["log_likelihood"]):
        joined, labels = _joined(groups["log_likelihood"], prototype)
        groups["log_likelihood"] = {"observations": joined}
        names["observations"] = ["observation"]
        coords = {**(coords or {}), "observation": labels}
    groups["log_likelihood"] = {name: untied(array) for name, array in groups["log_likelihood"].items()}
    tree = xr.DataTree()
    for group, arrays in groups.items():
        if arrays:
            lead = 0 if group == "observed_data" else len(SAMPLE)
            dimensions = {name: list(names.get(name, ()))[: array.ndim - lead] for name, array in arrays.items()}
            dimensions = {_plain(name): list(map(_plain, listed)) for name, listed in dimensions.items()}
            named = {group: {_plain(name): array for name, array in arrays.items()}}
            tree[group] = from_dict(named, dims=dimensions, coords=dict(coords or {}), sample_dims=SAMPLE)[group]
    for name in groups["posterior"]:
        if isinstance(prototype[name]["fn"], dist.Categorical):
            tree["posterior"][_plain(name)].attrs["unordered"] = 1
    if marginals:
        tables = {
            _plain(name): (list(map(_plain, [*names[name][: p.ndim - 1], f"{name}_value"])), p)
            for name, p in marginals.items()
        }
        tree["marginals"] = xr.Dataset(tables)
    tree.attrs.update(recipe=method, markov_chains=int(isinstance(source, MCMC)))
    return stamp(tree, "posterior")


def _open(
    source: Any, args: tuple[Any, ...], kwargs: dict[str, Any], model: Model | None, draws: int
) -> tuple[Callable[[], Any], str, int, list[Values], dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The model with its arguments, the method's name, the number of chains, their draws, statistics and marginals."""
    if isinstance(source, DiscretePosterior):
        samples = list(_unstack(source.sample(CHAINS * draws))) or [{}] * (CHAINS * draws)
        marginals = {name: table.cpu().numpy() for name, table in source.marginals().items()}
        return source.tracing.call, type(source).__name__, CHAINS, samples, {}, marginals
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
        samples = list(_unstack(source.get_samples()))
        call = partial(model, *source._args, **source._kwargs)
        return call, type(source.kernel).__name__, source.num_chains, samples, *_chain_reports(source)
    if isinstance(source, DiscreteGuide) and source.continuous is None:
        traced, _, *rest = _open(source.posterior(*args, **kwargs), args, kwargs, model, draws)
        return traced, type(source).__name__, *rest  # type: ignore[return-value]
    # Exact discrete sites are drawn as each draw is completed, and need not be traced twice.
    drawn = source.continuous or source if isinstance(source, JunctionTreeGuide) else source
    traces = (_trace(partial(drawn, *args, **kwargs), {}) for _ in range(CHAINS * draws))
    samples = [{name: site["value"] for name, site in sites.items()} for sites in traces]
    return partial(model, *args, **kwargs), type(source).__name__, CHAINS, samples, {}, {}


def _chain_reports(mcmc: MCMC) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Sampler statistics and Rao-Blackwellised marginals, where the kernel gave them."""
    reports = mcmc._diagnostics
    stats = {}
    if "divergences" in reports[0]:
        stats["diverging"] = np.array(
            [np.isin(np.arange(mcmc.num_samples), report["divergences"]) for report in reports]
        )
    names = reports[0].get("marginals", ())
    return stats, {name: np.mean([report["marginals"][name] for report in reports], axis=0) for name in names}


def _trace(call: Callable[[], Any], values: Values) -> dict[str, Any]:
    """The sample sites of one run, with these latent values."""
    replayed = poutine.Trace()
    for name, value in values.items():
        replayed.add_node(name, type="sample", is_observed=False, value=value, infer={})
    with poutine.block():
        trace = poutine.trace(poutine.replay(call, replayed)).get_trace()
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
        kept = np.broadcast_to(True if sites[name]["mask"] is None else sites[name]["mask"], array.shape[2:])
        columns.append(array.reshape(*array.shape[:2], -1)[..., kept.ravel()])
        labels += [f"{name}{list(index) if index else ''}" for index in np.ndindex(kept.shape) if kept[index]]
    return np.concatenate(columns, -1), labels


def _likelihood(term: Term) -> Tensor:
    """Whatever its scale."""
    site = term.site
    return (
        term.scored(site["fn"], site["value"], site["mask"])[0] if isinstance(site["scale"], Tensor) else term.log_prob
    )


def _is_data(site: Any) -> bool:
    return site["is_observed"] and not site["infer"].get("_deterministic") and not isinstance(site["fn"], dist.Unit)


def _is_reported(site: Any) -> bool:
    return not site["is_observed"] or bool(site["infer"].get("_deterministic"))


def _plain(name: str) -> str:
    """In a tree, a slash would start a group."""
    return name.replace("/", ".")


def _like(value: Tensor, prototype: Tensor) -> Tensor:
    return value.to(prototype.dtype).reshape(prototype.shape)


def _unstack(samples: Values) -> Iterator[Values]:
    return (dict(zip(samples, row, strict=True)) for row in zip(*samples.values(), strict=True))


def _stack(rows: list[Values], name: str, chains: int) -> np.ndarray:
    stacked = torch.stack([row[name] for row in rows]).cpu().numpy()
    return stacked.reshape(chains, -1, *stacked.shape[1:])


def _dimensions(name: str, site: Any) -> list[str]:
    """A dimension takes its plate's name if it has that plate's size."""
    shape = site["value"].shape
    events = len(site["fn"].event_shape)
    plates = {frame.dim - events: frame for frame in site["cond_indep_stack"] if frame.vectorized}
    return [
        plates[dim].name if dim in plates and plates[dim].size in (shape[dim], -1) else f"{name}_dim_{len(shape) + dim}"
        for dim in range(-len(shape), 0)
    ]
