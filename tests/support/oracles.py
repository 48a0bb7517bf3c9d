"""Slow, plain answers that share no code with the engines."""

import itertools

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import pgm_motion as pgm
from pgm_motion.models.body.frames.gaussian.mixture import Mixture

LOOP = ((), (0,), (0,), (1,), (2, 3))
TRIANGLES = ((), (0,), (0, 1), (1, 2))


class Joint:
    """The full table of some log weights, by assignment."""

    def __init__(self, sizes, score):
        self.sizes = list(sizes)
        self.table = np.array([score(row) for row in itertools.product(*map(range, sizes))]).reshape(sizes)
        self.log_evidence = logsumexp(self.table)

    def marginal(self, axis):
        others = tuple(n for n in range(self.table.ndim) if n != axis)
        return softmax(self.table).sum(others)


def random_network(seed, sites=5, zeros=False, most_parents=2):
    """A Pyro model of a random Bayesian network with evidence, and its `Joint`."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, sites) + (rng.random(sites) < 0.5)
    parents = [sorted(rng.permutation(n)[: rng.integers(most_parents + 1)]) for n in range(sites)]
    tables = []
    for size, family in zip(sizes, parents, strict=True):
        table = rng.dirichlet(np.ones(size), sizes[family]) + 0.02
        table[..., 1:] *= rng.random(table[..., 1:].shape) > 0.4 * zeros
        with np.errstate(divide="ignore"):
            tables.append(np.log(table / table.sum(-1, keepdims=True)))
    pairs = [sorted(rng.permutation(sites)[:2]) for _ in range(3)]
    means, data = [rng.normal(size=sizes[pair]) for pair in pairs], rng.normal(size=3)

    def model():
        values = []
        for n, family in enumerate(parents):
            logits = torch.tensor(tables[n])[tuple(values[p] for p in family)]
            values.append(pyro.sample(f"x{n}", dist.Categorical(logits=logits)))
        for n, pair in enumerate(pairs):
            mean = torch.tensor(means[n])[tuple(values[p] for p in pair)]
            pyro.sample(f"y{n}", dist.Normal(mean, 1.0), obs=torch.tensor(data[n]))

    def score(row):
        prior = sum(tables[n][(*(row[p] for p in family), row[n])] for n, family in enumerate(parents))
        errors = data - [means[n][tuple(row[p] for p in pair)] for n, pair in enumerate(pairs)]
        return prior - 0.5 * (errors**2 + np.log(2 * np.pi)).sum()

    return model, Joint(sizes, score)


def log_joint(model, values, *args):
    return poutine.trace(poutine.condition(model, values)).get_trace(*args).log_prob_sum().item()


def small_body(seed=0, parents=TRIANGLES, invariance="global", dimensions=2, velocity=True):
    """Two vague phases over a few parts, so that many labelings matter."""
    rng, parts = np.random.default_rng(seed), len(parents)
    size = parts * dimensions * (1 + velocity)
    roots = rng.normal(0, 0.3 / np.sqrt(size), (2, size, size))
    mixture = Mixture(np.array([0.6, 0.4]), rng.normal(0, 0.4, (2, size)), roots @ roots.mT + 0.05 * np.eye(size))
    names = [f"p{n}" for n in range(parts)]
    return pgm.models.GaussianBody(
        pgm.models.Body(invariance=invariance),
        names,
        dimensions,
        mixture,
        parents,
        (0.1, 0.2),
        np.array([[0.9, 0.1], [0.15, 0.85]]),
    )


def small_scene(fitted, **changes):
    detection = dict(zip(fitted.parts, np.linspace(0.5, 0.8, len(fitted.parts)), strict=True))
    return pgm.models.Scene(**{"detection": detection, "clutter": 1.5} | changes).over(fitted.usual_scene())


def labeling_score(fitted, scene, points, labels, phase):
    """The log likelihood ratio of one labeling (-1 for missing), from one dense Gaussian over its visible parts."""
    seen = [part for part, label in enumerate(labels) if label >= 0]
    rates, size, axes = scene.detection_rates(fitted.parts), len(fitted.features), fitted.dimensions
    score = np.log(fitted.mixture.weight[phase]) + np.log(np.where(np.array(labels) >= 0, rates, 1 - rates)).sum()
    if len({labels[part] for part in seen}) < len(seen):
        return -np.inf
    if not seen:
        return score
    mean, is_position = fitted.means[phase][seen], np.arange(size) < axes
    columns = [np.tile(np.arange(size) == axis, len(seen)) * scene.centroid_sd[axis] for axis in range(axes)]
    columns += [(mean * is_position).ravel() * fitted.variation[0], (mean * ~is_position).ravel() * fitted.variation[1]]
    shared = sum(np.outer(column, column) for column in columns)
    index = np.array([part * size + n for part in seen for n in range(size)])
    own = fitted.mixture.covariance[phase][np.ix_(index, index)]
    if fitted.declaration.invariance == "local":
        own, shared = own + shared, 0
    links, noise = np.eye(len(index)), np.zeros_like(own)
    for part in seen:
        a, b = index // size == part, np.isin(index // size, fitted.parents[part])
        gain = own[np.ix_(a, b)] @ np.linalg.inv(own[np.ix_(b, b)])
        links[np.ix_(a, b)], noise[np.ix_(a, a)] = -gain, own[np.ix_(a, a)] - gain @ own[np.ix_(b, a)]
    covariance = np.linalg.inv(links) @ noise @ np.linalg.inv(links).T + shared
    volume = np.prod(scene.window) * np.prod([high - low for low, high in scene.clutter_velocity or ()])
    density = multivariate_normal.logpdf(points[[labels[part] for part in seen]].ravel(), mean.ravel(), covariance)
    return score + density - len(seen) * np.log(scene.clutter / volume)


def body_joint(fitted, scene, points):
    """Over the phase and then each part's slot: 0 for missing, or one more than its point."""
    sizes = [len(fitted.means), *[len(points) + 1] * len(fitted.parts)]
    return Joint(sizes, lambda row: labeling_score(fitted, scene, points, [slot - 1 for slot in row[1:]], row[0]))


def one_frame(fitted, scene, seed, count=4):
    """A simulated frame with exactly `count` points: its recording, and the points."""
    table = fitted.simulate(60, pgm.models.Scene(presence=1).over(scene), seed=seed).table.dropna()
    table = next(rows for _, rows in table.groupby("frame") if len(rows) == count)
    return pgm.read(table), table[fitted.features].to_numpy()
