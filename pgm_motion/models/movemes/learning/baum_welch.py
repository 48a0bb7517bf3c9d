"""Learning movemes by EM: as smoothed phases (Fanti 5.3), or as profile HMMs with their segmentation (5.5)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from pgm_motion.models.movemes.encoder import SeenFeatures
from pgm_motion.models.movemes.phases import Committee, Phases
from pgm_motion.models.movemes.profiles import Profiles
from pgm_motion.ops import profile_hmm
from pgm_motion.ops.em import run_em

LENGTH = 3  # states in a profile
SKIP = 0.1  # the chance of deleting a state
POOLING = 20.0  # steps' worth of belief that a state has the usual variance
LEAST_VARIANCE = 1e-3
PHASE_ITERATIONS = 20
PROFILE_ITERATIONS = 6  # from a clustering's labels; more change no score that we measure
MEANS_ITERATIONS = 30
MOST_LEAVES = 3000
FIT_CHANGE = 0.2  # the chance that another fit explains the next bout
UNSEEN_MOVES = 5.0  # that each profile is believed to have made, to any other


class TrainingSteps(NamedTuple):
    """Steps to learn from."""

    features: np.ndarray
    follows: np.ndarray  # whether a step comes just after the one before it
    shapes: int  # how many of the features, from the first, are of a shape that no view distorts

    def subset(self, used: np.ndarray) -> "TrainingSteps":
        return TrainingSteps(self.features[used], (self.follows & np.roll(used, 1))[used], self.shapes)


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


def fit_phases(training: TrainingSteps, count: int, steps: float) -> Phases:
    """`steps` is a moveme's typical length."""
    features = training.features

    def maximise(shares: np.ndarray) -> Phases:
        weight = (shares.sum(0) + 1e-3) / (shares.sum() + 1e-3 * count)
        return _mixture(weight, np.arange(count), *_gaussians(features, shares), max(1, round(steps * 0.75)))

    def step(phases: Phases) -> tuple[Phases, float]:
        log_likelihood = phases.log_likelihood(features)
        shares = phases.smoothed(softmax(np.log(phases.initial) + log_likelihood, axis=1))
        return maximise(shares), float((shares * log_likelihood).sum(1).mean())

    start = maximise(np.eye(count)[_first_labels(features, count, steps)])
    return run_em(step, start, iterations=PHASE_ITERATIONS, tolerance=1e-3).parameters


def joined_phases(fits: Sequence[Phases], movemes: np.ndarray) -> Committee:
    """One mixture of all the fits' phases. `movemes` is (fit, phase)."""
    weight, mean, variance = (
        np.concatenate([getattr(fit, name) for fit in fits]) for name in ("initial", "mean", "variance")
    )
    return Committee([_mixture(weight / len(fits), movemes.ravel(), mean, variance, fits[0].reach)], [])


def _mixture(weight: np.ndarray, owner: np.ndarray, mean: np.ndarray, variance: np.ndarray, reach: int) -> Phases:
    return Phases(weight, np.tile(weight, (len(weight), 1)), owner, 1.0, mean, variance, reach)


def _blank_profiles(count: int, steps: float) -> Profiles:
    """A stay in a stage is geometric, so that a pass lasts `steps` on average. A usual stay gets one look."""
    leave = min(0.9, LENGTH / steps)
    inside = (1 - leave) * np.eye(LENGTH) + leave * ((1 - SKIP) * np.eye(LENGTH, k=1) + SKIP * np.eye(LENGTH, k=2))
    entry = np.r_[1 - SKIP, SKIP, np.zeros(LENGTH - 2)]
    none = np.empty(0)
    evenly = np.full((1, count, count), 1 / count)
    return Profiles(none, none, inside, entry, evenly, np.arange(count)[None], 0.0, round(1 / leave))


def _first_stages(labels: np.ndarray, count: int) -> np.ndarray:
    """(step, stage, profile) weights."""
    lengths = run_lengths(labels)
    progress = (np.arange(len(labels)) - (lengths.cumsum() - lengths).repeat(lengths) + 0.5) / lengths.repeat(lengths)
    weights = np.zeros((len(labels), LENGTH, count))
    weights[np.arange(len(labels)), :, labels] = np.eye(LENGTH)[(progress * LENGTH).astype(int)] + 0.1
    return weights


def fit_profiles(training: TrainingSteps, count: int, steps: float) -> Profiles:
    """As `fit_phases`. The Gaussians learn from a stride around every step, so that no choice of steps decides them.

    All states have the same variance in a true shape. Otherwise some would take any, and differ in speed alone.
    """
    features, follows, shapes = training
    blank = _blank_profiles(count, steps)
    means = uniform_filter1d(features, blank.stride, axis=0, mode="nearest")
    looks = blank.looks(SeenFeatures.whole(features))

    def maximise(profiles: Profiles, states: np.ndarray) -> Profiles:
        weights = states.reshape(len(states), -1)
        mean, variance = _gaussians(means, weights)
        variance[:, :shapes] = np.average(variance[:, :shapes], 0, weights.sum(0))
        return replace(
            profiles, mean=mean.reshape(LENGTH, 1, count, -1), variance=variance.reshape(LENGTH, 1, count, -1)
        )

    def step(profiles: Profiles) -> tuple[Profiles, float]:
        moves = profiles.moves
        likelihood, largest = profiles.likelihood(looks, slice(0, len(features)))
        states, totals, _ = profile_hmm.forward(moves, likelihood, moves.initial(), moves.initial(), follows)
        left, entered = profile_hmm.backward(moves, likelihood, states, totals, follows, np.ones(states.shape[1:]))
        counts = left[:-1].T @ entered[:-1] * profiles.following + UNSEEN_MOVES / count
        updated = replace(maximise(profiles, states), following=counts / counts.sum(2, keepdims=True))
        return updated, float((largest + np.log(totals)).mean())

    start = maximise(blank, _first_stages(_first_labels(features, count, steps), count))
    return run_em(step, start, iterations=PROFILE_ITERATIONS, tolerance=1e-3).parameters


def joined_profiles(fits: Sequence[Profiles], movemes: np.ndarray) -> Profiles:
    """One chain of all the fits' profiles. `movemes` is (fit, profile)."""
    return replace(
        fits[0],
        mean=np.hstack([fit.mean for fit in fits]),
        variance=np.hstack([fit.variance for fit in fits]),
        following=np.vstack([fit.following for fit in fits]),
        moveme=movemes,
        change=FIT_CHANGE if len(fits) > 1 else 0.0,
    )
