"""Learning movemes by EM: as smoothed phases (Fanti 5.3), or as profile HMMs with their segmentation (5.5)."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter1d

from pgm_motion.models.movemes.markov import Phases, Profiles
from pgm_motion.ops.em import run_em
from pgm_motion.ops.hmm import forward_backward, scaled

LENGTH = 3  # states in a profile
SKIP = 0.1  # the chance of deleting a state
POOLING = 20.0  # steps' worth of belief that a state has the usual variance
LEAST_VARIANCE = 1e-3
PHASE_ITERATIONS = 20
PROFILE_ITERATIONS = 6  # from a clustering's labels; more change no score that we measure
MEANS_ITERATIONS = 30
MOST_LEAVES = 3000


def run_lengths(labels: np.ndarray) -> np.ndarray:
    return np.diff(np.flatnonzero(np.r_[True, labels[1:] != labels[:-1], True]))


def _first_labels(features: np.ndarray, count: int, steps: float) -> np.ndarray:
    """Cluster the features' means over half a moveme, from Ward's tree, which no chance decides."""
    jitter = np.random.default_rng(0).normal(0, 1e-6, features.shape)  # which splits steps that are all alike
    smooth = uniform_filter1d(features, max(1, round(steps / 2)), axis=0) + jitter
    sample = smooth[:: 1 + len(smooth) // MOST_LEAVES]
    branch = fcluster(ward(sample), count, "maxclust")
    centres = np.array([sample[branch == number].mean(0) for number in np.unique(branch)])
    return kmeans2(smooth, centres, MEANS_ITERATIONS, minit="matrix")[1]


def _gaussians(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's mean and variance, from (step, state) weights."""
    counts = weights.sum(0)[:, None] + 1e-6
    mean = weights.T @ features / counts
    scatter = (weights.T @ features**2 - counts * mean**2).clip(0)
    return mean, (scatter + POOLING * scatter.sum(0) / counts.sum()) / (counts + POOLING) + LEAST_VARIANCE


def fit_phases(features: np.ndarray, follows: np.ndarray, count: int, steps: float) -> tuple[Phases, float]:
    """Return the phases and their log likelihood for each step. `steps` is a moveme's typical length."""
    known = np.ones(len(features), bool)

    def maximise(shares: np.ndarray) -> Phases:
        weight = (shares.sum(0) + 1e-3) / (shares.sum() + 1e-3 * count)
        return Phases(
            weight,
            np.tile(weight, (count, 1)),
            np.arange(count),
            1.0,
            *_gaussians(features, shares),
            max(1, round(steps * 0.75)),
        )

    def step(phases: Phases) -> tuple[Phases, float]:
        shares = phases.shares(features, known)
        return maximise(shares), float((shares * phases.log_likelihood(features)).sum(1).mean())

    climb = run_em(
        step,
        maximise(np.eye(count)[_first_labels(features, count, steps)]),
        iterations=PHASE_ITERATIONS,
        tolerance=1e-3,
    )
    return climb.parameters, climb.objectives[-1]


def _transition(following: np.ndarray, steps: float) -> np.ndarray:
    """States repeat so that a pass lasts about `steps`. `following` is the chance of each moveme after each."""
    count = len(following)
    leave = min(0.9, LENGTH / steps)
    inside = (1 - leave) * np.eye(LENGTH + 1) + leave * (
        (1 - SKIP) * np.eye(LENGTH + 1, k=1) + SKIP * np.eye(LENGTH + 1, k=2)
    )
    inside = inside[:LENGTH, :LENGTH]
    entry = np.r_[1 - SKIP, SKIP, np.zeros(LENGTH - 2)]
    return np.kron(np.eye(count), inside) + np.kron(following, np.outer(1 - inside.sum(1), entry))


def fit_profiles(features: np.ndarray, follows: np.ndarray, count: int, steps: float) -> tuple[Profiles, float]:
    """As `fit_phases`.

    A stay in a state is geometric, so a pass lasts `steps` on average. The steps of one stay share their departure from
    the state's mean, and so are one observation between them.
    """
    labels = _first_labels(features, count, steps)
    owner = np.arange(count).repeat(LENGTH)
    lengths = run_lengths(labels)
    members = np.eye(count)[owner]
    progress = (np.arange(len(labels)) - (lengths.cumsum() - lengths).repeat(lengths) + 0.5) / lengths.repeat(lengths)
    weights = np.eye(len(owner))[labels * LENGTH + (progress * LENGTH).astype(int)] + 0.1 * members.T[labels]
    uniform = np.full((count, count), 1 / count)
    temper = min(1.0, LENGTH / steps)
    start = Profiles(
        np.full(len(owner), 1 / len(owner)), _transition(uniform, steps), owner, temper, *_gaussians(features, weights)
    )

    def step(profiles: Profiles) -> tuple[Profiles, float]:
        log_likelihood = profiles.log_likelihood(features)
        posterior, pairs, _ = forward_backward(
            scaled(profiles.temper * log_likelihood), profiles.initial, profiles.transition, follows
        )
        staying = np.kron(np.eye(count), np.triu(np.ones((LENGTH, LENGTH))))
        following = members.T @ (pairs * (1 - staying)) @ members + 5 / count
        mean, variance = _gaussians(features, posterior)
        transition = _transition(following / following.sum(1, keepdims=True), steps)
        updated = replace(profiles, transition=transition, mean=mean, variance=variance)
        return updated, float((posterior * log_likelihood).sum(1).mean())

    climb = run_em(step, start, iterations=PROFILE_ITERATIONS, tolerance=1e-3)
    return climb.parameters, climb.objectives[-1]
