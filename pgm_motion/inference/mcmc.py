"""Sample propagation (Paskin 2003; Fanti 3.3.4.2) as a kernel for Pyro's stock `MCMC`."""

from collections import OrderedDict
from collections.abc import Collection
from functools import partial
from typing import Any

import pyro
import torch
from pyro.infer import NUTS
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel

from pgm_motion.errors import InputError, suggest
from pgm_motion.inference.chains.base import ReplayedChain, Request, Values
from pgm_motion.inference.chains.counts import counts_in
from pgm_motion.inference.chains.direct_chain import DirectChain
from pgm_motion.inference.chains.table_chain import TableChain
from pgm_motion.inference.engines.propagation import BLOCK_STATES
from pgm_motion.inference.gaussians.collapsed_chain import CollapsedChain
from pgm_motion.inference.tracer.probe import Model, uncollected
from pgm_motion.inference.tracer.tracing import Tracing


class SamplePropagation(MCMCKernel):
    """Blocked Gibbs sampling of a model's discrete sites, and NUTS on the others. One draw is a full tour.

    Samples are floats, because `MCMC.summary` fails on integers; `pgm_motion.posterior.to_datatree` restores their
    types. For each chain, `MCMC.diagnostics()` holds the Rao-Blackwellised "marginals", the "best" values met and
    each draw's "log_joint"; and the "means" and "variances" of Gaussian sites, or the "divergences" of NUTS.

    Args:
        model: Any Pyro model. Its discrete or its linear-Gaussian sites are summed out exactly, where that can be
            done.
        sum_out: Discrete sites to sum out exactly, not to sample. They still get marginals.
        block_states: The most joint states to weigh at once. A larger clique is resampled in several blocks.
        compiled: Whether to record the model once and replay it. The diagnostics' "path" says how that went.
        nuts: Settings of Pyro's `NUTS`, such as `target_accept_prob` and `init_strategy`.
    """

    def __init__(
        self,
        model: Model,
        *,
        sum_out: Collection[str] = (),
        block_states: int = BLOCK_STATES,
        compiled: bool = True,
        **nuts: Any,
    ) -> None:
        NUTS(potential_fn=float, **nuts)  # which refuses what it does not know
        self.nuts = nuts
        self.compiled = compiled
        self.model = model
        self.block_states = block_states
        self.sum_out = (sum_out,) if isinstance(sum_out, str) else tuple(sum_out)
        self.transforms: dict[str, Any] = {}
        self._start: Values = {}
        self._chain: ReplayedChain | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A chain in another process needs the parameters that were learned in this one."""
        return vars(self) | {"parameters": pyro.get_param_store().get_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters = state.pop("parameters")
        if not pyro.get_param_store().keys():
            pyro.get_param_store().set_state(parameters)
        vars(self).update(state)

    @uncollected()
    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        """Begin a chain. Chains may run in turn on one kernel, so nothing of the last one is kept."""
        request = Request(warmup_steps, self.sum_out, self.block_states, self._start, self.nuts, self.compiled)
        self._chain = _chain_for(Tracing(partial(self.model, *args, **kwargs)), request)
        self._warmup = warmup_steps
        self._log_joints = list[float]()
        if hasattr(self, "save_params"):
            sampled = self.chain.values
            if unknown := [name for name in self.save_params if name not in sampled]:
                raise InputError(f"save_params: {unknown[0]!r} is not sampled; {suggest(unknown[0], sampled)}")
            self.save_params: list[str] = sorted(self.save_params)  # MCMC unpacks them in sorted order

    @property
    def chain(self) -> ReplayedChain:
        if self._chain is None:
            raise RuntimeError("the kernel has not been set up; run it with pyro.infer.MCMC")
        return self._chain

    @property
    def initial_params(self) -> Any:
        return self.chain.values if self._chain else self._start

    @initial_params.setter
    def initial_params(self, params: Values) -> None:
        self._start = params

    @torch.no_grad()
    def sample(self, params: Values) -> Any:
        """Make one tour. The chain keeps its own state, of which `params` is a copy."""
        if len(self._log_joints) == self._warmup:
            self.chain.forget()
        self.chain.advance()
        self._log_joints.append(self.chain.log_joint)
        return self.chain.values

    def logging(self) -> OrderedDict[str, str]:
        return OrderedDict([("log joint", f"{self.chain.log_joint:.1f}")])

    def diagnostics(self) -> dict[str, Any]:
        """As NumPy arrays, which outlive the process of a parallel chain."""
        arrays = {
            kind: {name: value.detach().cpu().numpy() for name, value in values.items()}
            for kind, values in self.chain.estimates().items()
        }
        return arrays | self.chain.report() | {"log_joint": self._log_joints[self._warmup :]}

    def cleanup(self) -> None:
        self._chain = None


def _chain_for(tracing: Tracing, request: Request) -> ReplayedChain:
    _check_sampled(tracing, request.summed)
    if counts_in(tracing) or not tracing.has_tables:
        return DirectChain(tracing, request)
    return CollapsedChain.of(tracing, request) or TableChain(tracing, request)


def _check_sampled(tracing: Tracing, summed: Collection[str]) -> None:
    if unknown := [name for name in summed if name not in tracing.variables]:
        raise InputError(
            f"sum_out: {unknown[0]!r} is not a discrete latent site; {suggest(unknown[0], tracing.variables)}"
        )
    if not tracing.free and tracing.variables.keys() <= set(summed):
        raise InputError("every site is summed out, so there is nothing to sample; use trace_model(...).exact()")
    if moving := tracing.moving:
        raise InputError(
            f"the range of {moving[0]!r} depends on a discrete site; sample it on a fixed range and rescale"
        )
    for name, size in tracing.record.plates.items():
        if len(tracing.record.values[name]) < size:
            raise InputError(f"the plate {name!r} is subsampled, and MCMC needs all of its data; use a guide")
