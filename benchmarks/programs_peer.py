"""The gallery's models in NumPyro. `programs.py` runs this in an environment of its own."""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model
from numpyro.ops.indexing import Vindex
from timing import milliseconds

REGIMES, LONGEST = 3, 12


def levels():
    means = numpyro.sample("means", dist.Normal(2.0 * jnp.arange(3), 0.5).to_event(1))
    return means, numpyro.sample("noise", dist.LogNormal(0.0, 1.0))


def panel_hmm(covariate, y):
    staying = numpyro.sample("staying", dist.Normal(2 * jnp.eye(3), 1.0).to_event(2))
    pull = numpyro.sample("pull", dist.Normal(jnp.zeros(3), 1.0).to_event(1))
    means, noise = levels()
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    level = spread * numpyro.sample("level", dist.Normal(jnp.zeros(y.shape[1]), 1.0).to_event(1))

    def step(state, row):
        with numpyro.plate("animals", y.shape[1], dim=-1):
            logits = Vindex(staying)[state, :] + row[0][:, None] * pull
            state = numpyro.sample("z", dist.Categorical(logits=logits), infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(means[state] + level, noise), obs=row[1])
        return state, None

    scan(step, jnp.zeros(y.shape[1], jnp.int32), (covariate, y))


def semi_markov(y):
    lengths = numpyro.sample("lengths", dist.LogNormal(jnp.ones(REGIMES), 0.5).to_event(1))
    means, noise = levels()
    durations = jax.nn.softmax(dist.Poisson(lengths[:, None]).log_prob(jnp.arange(LONGEST)))
    counting = np.kron(np.eye(REGIMES), np.eye(LONGEST, k=-1))
    others = np.kron((1 - np.eye(REGIMES)) / (REGIMES - 1), np.eye(LONGEST)[:, :1].repeat(LONGEST, 1))
    moves = counting + others * durations.reshape(-1) + 1e-30  # an exact zero gives it a NaN gradient

    def step(state, seen):
        with numpyro.plate("one", 1, dim=-1):
            state = numpyro.sample("z", dist.Categorical(moves[state]), infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(means[state // LONGEST], noise), obs=seen)
        return state, None

    scan(step, jnp.zeros(1, jnp.int32), y[:, None])


def capture_recapture(weight, seen):
    years = numpyro.sample("years", dist.Normal(jnp.ones(len(seen)), 1.0).to_event(1))
    effect = numpyro.sample("effect", dist.Normal(0.0, 1.0))
    detection = numpyro.sample("detection", dist.Beta(1.0, 1.0))

    def step(alive, row):
        year, is_marked, was_seen = row
        with numpyro.plate("animals", len(weight), dim=-1):
            survival = jnp.where(is_marked, jax.nn.sigmoid(year + effect * weight) * alive, 1.0)
            alive = numpyro.sample(
                "alive", dist.Bernoulli(dist.util.clamp_probs(survival)), infer={"enumerate": "parallel"}
            )
            sighting = dist.Bernoulli(dist.util.clamp_probs(detection * alive))
            numpyro.sample("seen", sighting.mask(is_marked), obs=was_seen)
        return alive, None

    scan(step, jnp.ones(len(weight), jnp.int32), (years, seen.cumsum(0) - seen > 0, seen))


def gradient_time(model, data):
    started = time.perf_counter()
    start, potential, *_ = initialize_model(jax.random.PRNGKey(0), model, dynamic_args=True, model_args=data)
    gradient = jax.jit(jax.value_and_grad(potential(*data)))
    zeros = jax.tree.map(jnp.zeros_like, start.z)
    value = float(gradient(zeros)[0])
    ready = time.perf_counter() - started
    each = milliseconds(lambda: jax.block_until_ready(gradient(zeros)), 101)
    return {"potential": value, "seconds": ready, "milliseconds": each}


def whole_run(model, data, draws):
    started = time.perf_counter()
    mcmc = MCMC(NUTS(model), num_warmup=draws, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0), *data)
    samples = jax.block_until_ready(mcmc.get_samples(group_by_chain=True))
    seconds = time.perf_counter() - started
    effective = min(float(effective_sample_size(np.asarray(values)).min()) for values in samples.values())
    return {"seconds": seconds, "effective": effective, "sites": list(samples)}


if __name__ == "__main__":
    name, file, *draws = sys.argv[1:]
    data = tuple(jnp.asarray(array) for array in np.load(file).values())
    model = globals()[name]
    print(json.dumps(whole_run(model, data, int(draws[0])) if draws else gradient_time(model, data)))
