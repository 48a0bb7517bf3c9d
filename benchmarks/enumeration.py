"""Our engines beside stock Pyro's enumeration, on models that know nothing of bodies."""

import time
from collections.abc import Callable

import arviz_stats
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from page import header
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta
from pyro.ops.indexing import Vindex
from timing import milliseconds

import pgm_motion as pgm
from pgm_motion.inference import JunctionTreeGuide, SamplePropagation, hide_discrete, trace_model

STATES, TONES = 16, 51  # as in Pyro's example `hmm.py`


def chain(data):
    moves = pyro.param("moves", lambda: torch.eye(4) + 0.2, dist.constraints.positive)
    levels = pyro.param("levels", lambda: torch.arange(4.0))
    state = 0
    for step in pyro.markov(range(len(data))):
        state = pyro.sample(f"state_{step}", dist.Categorical(moves[state]))
        pyro.sample(f"seen_{step}", dist.Normal(levels[state], 1.0), obs=data[step])


def mixture(data):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(3)))
    scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
    levels = pyro.sample("levels", dist.Normal(torch.tensor([-4.0, 0.0, 4.0]), 1.0).to_event(1))
    with pyro.plate("rows", len(data)):
        pyro.sample("seen", dist.Normal(levels[pyro.sample("kind", dist.Categorical(weights))], scale), obs=data)


def music(songs, lengths, factorial):
    """Minibatches of sequences of different lengths, from one hidden chain or from two at once."""
    shape = (4, 4) if factorial else (STATES,)
    moves = [
        pyro.sample(f"moves_{number}", dist.Dirichlet(0.9 * torch.eye(size) + 0.1).to_event(1))
        for number, size in enumerate(shape)
    ]
    chances = pyro.sample("chances", dist.Beta(0.1, 0.9).expand([*shape, TONES]).to_event(len(shape) + 1))
    tones = pyro.plate("tones", TONES, dim=-1)
    with pyro.plate("songs", len(songs), 8, dim=-2) as batch:
        lengths = lengths[batch]
        states = [0] * len(shape)
        for step in pyro.markov(range(lengths.max())):
            with poutine.mask(mask=(step < lengths)[:, None]):
                states = [
                    pyro.sample(f"state_{number}_{step}", dist.Categorical(Vindex(moves[number])[state]))
                    for number, state in enumerate(states)
                ]
                with tones:
                    played = dist.Bernoulli(chances[tuple(state.squeeze(-1) for state in states)])
                    pyro.sample(f"notes_{step}", played, obs=songs[batch, step])


def street(readings):
    faulty = torch.tensor(0.0)
    for number, reading in enumerate(readings):
        faulty = pyro.sample(f"faulty_{number}", dist.Bernoulli(0.1 + 0.6 * faulty))
        pyro.sample(f"reading_{number}", dist.Normal(2 * faulty, 1.0), obs=reading)


def step_times(model: Callable, plates: int, batches: list[tuple], steps: int) -> tuple[float, float]:
    """The mean of ours and of stock Pyro's, after five steps that pay for tracing and compiling."""
    times = []
    for is_ours in (True, False):
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        continuous = AutoDelta(hide_discrete(model)) if model is not chain else None
        if is_ours:
            guide = JunctionTreeGuide(model, continuous=continuous, compiled=True)
            svi = SVI(model, guide, pyro.optim.Adam({}), guide.loss)
        else:
            elbo = TraceEnum_ELBO(max_plate_nesting=plates)
            svi = SVI(config_enumerate(model), continuous or (lambda *_: None), pyro.optim.Adam({}), elbo)
        for step in range(-5, steps):
            start = time.perf_counter() if step <= 0 else start  # noqa: F821
            svi.step(*batches[step % len(batches)])
        times.append(1000 * (time.perf_counter() - start) / steps)
    return times[0], times[1]


def sampled(kernel, data: torch.Tensor, draws: int, seed: int = 0) -> tuple[MCMC, float]:
    pyro.set_rng_seed(seed)
    mcmc = MCMC(kernel, draws, draws // 3, disable_progbar=True)
    return mcmc, milliseconds(lambda: mcmc.run(data), 1)


def time_of_an_effective_sample(kernel: Callable, data: torch.Tensor) -> float:
    """Warm-up included, over three chains."""
    runs = [sampled(kernel(), data, 300, seed) for seed in range(3)]
    chains = [
        torch.column_stack([mcmc.get_samples()[name] for name in ("weights", "scale", "levels")]) for mcmc, _ in runs
    ]
    effective = sum(np.mean([arviz_stats.ess(column[None]) for column in draws.T.numpy()]) for draws in chains)
    return sum(spent for _, spent in runs) / effective


def row(work: str, ours: float, peer: str, theirs: float) -> None:
    print(f"| {work} | {ours:,.1f} | {peer} | {theirs:,.1f} | {theirs / ours:.2f} |", flush=True)


def svi_steps() -> None:
    rows = torch.randn(2000) + 4 * torch.randint(-1, 2, (2000,))
    songs, lengths = (torch.rand(229, 129, TONES) < 0.1).float(), torch.randint(25, 130, (229,))
    for work, arguments in {
        "a chain of 500": (chain, 0, [(torch.randn(500),)], 30),
        "a mixture of 2,000 rows": (mixture, 1, [(rows,)], 200),
        "that mixture, on new rows at each step": (mixture, 1, [(part,) for part in rows.split(200)], 200),
        "minibatches of an HMM": (music, 2, [(songs, lengths, False)], 40),
        "minibatches of a factorial HMM": (music, 2, [(songs, lengths, True)], 40),
    }.items():
        ours, stock = step_times(*arguments)
        row(f"An SVI step on {work}", ours, "`TraceEnum_ELBO`", stock)


def first_answer() -> None:
    data = torch.randn(10_000)
    trace_model(chain, data[:9]).exact().marginals()
    ours = milliseconds(lambda: trace_model(chain, data).exact().marginals(), 1)
    row("The first marginals of a chain of 10,000", ours, "Five plain runs", 5 * milliseconds(lambda: chain(data), 3))


def sampling() -> None:
    rows = torch.randn(300) + 4 * torch.randint(-1, 2, (300,))
    kernels = lambda: SamplePropagation(mixture), lambda: NUTS(config_enumerate(mixture), max_plate_nesting=1)
    ours, stock = (time_of_an_effective_sample(kernel, rows) for kernel in kernels)
    row("An effective sample of a mixture", ours, "`NUTS` with enumeration", stock)
    mcmc, spent = sampled(SamplePropagation(street), torch.randn(100), 150)
    converting = milliseconds(lambda: pgm.posterior.to_datatree(mcmc), 3)
    row("`to_datatree` of 150 draws of 100 sites", converting, "Sampling them", spent)


if __name__ == "__main__":
    torch.manual_seed(0)
    print(header("Work", "Ours, ms", "Peer", "Its ms", "Ratio"))
    svi_steps()
    first_answer()
    sampling()
