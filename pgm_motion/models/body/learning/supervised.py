"""Fitting a body to labeled points: phases by EM, then the graph (Fanti 3.2.3 and 3.4.2)."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from pgm_motion.data.measurements import usual_measurements
from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.gaussian.appearance import Appearance
from pgm_motion.models.body.frames.gaussian.gaussian_body import ANYWHERE, GaussianBody
from pgm_motion.models.body.frames.gaussian.gaussian_families import global_loadings
from pgm_motion.models.body.frames.gaussian.mixture import Mixture, em_step, log_joint
from pgm_motion.models.body.frames.gaussian.structure import bic_cost, mcmc_graph
from pgm_motion.models.body.frames.rigid.rigid_body import RigidBody
from pgm_motion.models.body.graphs import entropy_cost, greedy_graph
from pgm_motion.models.body.learning.training import names_of, training_poses
from pgm_motion.models.body.markers.marker_body import MarkerBody, rigid_class
from pgm_motion.ops.em import run_em

USUAL_PHASES = 24  # chosen by leaving out each training walker in turn
USUAL_FRAMES_A_PHASE = 20  # with fewer, there are fewer phases by default
LEAST_FRAMES_A_PHASE = 5
LEAST_FRAMES = 10
RIGID_POSES = 1800  # more hardly change a family's moments
MOST_FRAMES = 20_000  # a random sample of more frames gives the same model
POOLING = 0.5  # of a phase's frames: the weight of the covariance that all phases share


def fit_labeled(body: Body, recordings: Sequence[Recording], rng: np.random.Generator) -> FittedBody:
    """Learn a body, whose invariance is settled, from recordings whose points are labeled."""
    parts, poses, follows, markers = training_poses(body, recordings)
    if body.invariance == "rigid":
        declared = body.but(marker_set=Path(body.marker_set).name) if body.marker_set else body  # models are shared
        rigid = fit_rigid(declared, parts, poses, [len(continued) for continued in follows])
        return replace(rigid, markers=markers) if isinstance(rigid, MarkerBody) else rigid
    view = np.repeat(_views_of(body, recordings), [len(continued) for continued in follows])
    phases = body.phases or sum(map(usual_phases, np.bincount(view)))
    if len(poses) < (needed := max(LEAST_FRAMES, LEAST_FRAMES_A_PHASE * phases)):
        have = f"{len(poses)} frames have two or more labeled parts"
        raise InputError(
            f"{names_of(recordings)}: too few frames: {have}, and {needed} are needed for {phases} phase(s)"
        )
    fitted = fit_poses(body, parts, poses, np.concatenate(follows), recordings, phases, rng, view=view)
    if appearance := Appearance.blank(body, recordings, rng):
        looks = np.vstack([appearance.encode(recording) for recording in recordings])  # type: ignore[misc]
        part = pd.Index(parts).get_indexer(np.concatenate([recording.labels for recording in recordings]))
        return replace(fitted, appearance=appearance.with_parts(looks, part, len(parts)))
    return fitted


def _views_of(body: Body, recordings: Sequence[Recording]) -> np.ndarray:
    """The number of each recording's view."""
    views = body.views or {"": "*"}
    matches = np.array([[fnmatch(recording.name, pattern) for pattern in views.values()] for recording in recordings])
    for recording, count in zip(recordings, matches.sum(1), strict=True):
        if count != 1:
            raise InputError(f"{recording.name}: its name matches {count} of the views' patterns, and must match one")
    for name, count in zip(views, matches.sum(0), strict=True):
        if not count:
            raise InputError(f"views: no training file's name matches {views[name]!r}, the pattern of {name!r}")
    return matches.argmax(1)


def usual_phases(frames: int) -> int:
    return int(np.clip(frames // USUAL_FRAMES_A_PHASE, 1, USUAL_PHASES))


def fit_poses(
    body: Body,
    parts: list[str],
    poses: np.ndarray,
    follows: np.ndarray,
    recordings: Sequence[Recording],
    phases: int,
    rng: np.random.Generator,
    iterations: int = 50,
    view: np.ndarray | None = None,
) -> GaussianBody:
    """Learn the phases and the graph from (pose, part, feature) poses. `follows` marks those next to the one before."""
    dimensions = recordings[0].dimensions
    kept = runs_of(len(poses), MOST_FRAMES, 10, rng)
    poses = centred(poses[kept], dimensions)
    unit = _units(poses, dimensions)
    mixture, history, shares = _fit_phases(body, poses / unit, dimensions, phases, iterations, rng)
    transition = _transition(shares, follows[kept][1:] & (np.diff(kept) == 1), mixture.weight)
    mixture, variation = _extract_globals(body, mixture, len(parts), dimensions)
    flat = np.tile(unit, len(parts))
    mixture = Mixture(mixture.weight, mixture.mean * flat, mixture.covariance * np.outer(flat, flat))
    fps = float(np.median([recording.rate() or np.nan for recording in recordings]))
    is_from_video = bool(usual_measurements(recordings) if body.appearance is None else body.appearance)
    fitted = GaussianBody(
        body, parts, dimensions, mixture, (), variation, transition, fps, history, is_from_video=is_from_video
    )
    if body.views and view is not None:
        counts = shares.T @ np.eye(len(body.views))[view[kept]] + 0.01
        fitted = replace(fitted, view_of_phase=counts / counts.sum(1, keepdims=True))
    return _with_graph(fitted, len(poses), rng)


def fit_rigid(body: Body, parts: list[str], poses: np.ndarray, counts: list[int]) -> RigidBody:
    """From (pose, part, axis) positions, of which each recording has so many."""
    return rigid_class(poses.shape[-1]).learn(body, parts, _even_sample(poses, counts))


def _even_sample(poses: np.ndarray, counts: list[int]) -> np.ndarray:
    """As many poses from each recording, spread through it, and one that shows each part."""
    starts = np.cumsum([0, *counts])
    share = max(1, RIGID_POSES // len(counts))
    chosen = [np.linspace(first, last - 1, share).astype(int) for first, last in pairwise(starts) if last > first]
    return poses[np.union1d(np.concatenate(chosen), (~np.isnan(poses[..., 0])).argmax(0))]


def runs_of(count: int, most: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of all frames or, if they are more than `most`, of random runs of this length."""
    return np.flatnonzero(rng.permutation(count // length + 1).repeat(length)[:count] < most // length)


def _transition(shares: np.ndarray, follows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The phases' Markov chain, with a small chance of any jump so that it forgives a glitch."""
    counts = shares[:-1][follows].T @ shares[1:][follows] + weight
    return 0.99 * counts / counts.sum(1, keepdims=True) + 0.01 * weight


def centred(poses: np.ndarray, dimensions: int) -> np.ndarray:
    """Subtract each frame's centroid, which the visible parts' usual offsets from it show."""
    poses = poses.copy()
    positions = poses[..., :dimensions]
    offsets = np.zeros(positions.shape[1:])
    for _ in range(10):
        positions -= np.nanmean(positions - offsets, axis=1, keepdims=True)
        offsets = np.nanmean(positions, axis=0)
        offsets -= offsets.mean(0)
    return poses


def _units(poses: np.ndarray, dimensions: int) -> np.ndarray:
    """For each feature, the body's root-mean-square radius or speed."""
    squares = np.nanmean(poses**2, axis=(0, 1))
    radius = np.sqrt(squares[:dimensions].sum())
    speed = np.sqrt(squares[dimensions:].sum())
    return np.repeat([radius, speed or radius], dimensions)[: len(squares)]


def _fit_phases(
    body: Body, poses: np.ndarray, dimensions: int, phases: int, iterations: int, rng: np.random.Generator
) -> tuple[Mixture, tuple[float, ...], np.ndarray]:
    from sklearn.cluster import KMeans  # slow to import, and a rigid body has no need of it

    frames, parts, features = poses.shape
    flat = poses.reshape(frames, -1)
    floor = _floor(body, parts, features, dimensions)
    translation = ANYWHERE * np.tile(np.eye(features, dimensions), (parts, 1))
    filled = np.where(np.isnan(flat), np.nanmean(flat, axis=0), flat)
    # The jitter lets k-means split poses that are all alike.
    clusters = KMeans(phases, n_init=3, random_state=rng.integers(2**31))
    clusters.fit(filled + 0.01 * np.sqrt(floor) * rng.normal(size=filled.shape))
    residual = filled - clusters.cluster_centers_[clusters.labels_]
    covariance = np.tile(residual.T @ residual / frames + np.diag(floor), (phases, 1, 1))
    climb = run_em(
        lambda mixture: em_step(flat, mixture, translation, floor, POOLING * frames / phases),
        Mixture(np.full(phases, 1 / phases), clusters.cluster_centers_, covariance),
        iterations=iterations,
        tolerance=5e-4 * flat.shape[1],
        description="Fitting phases",
    )
    shares = softmax(log_joint(flat, climb.parameters, translation), axis=1)
    return climb.parameters, tuple(climb.objectives), shares


def _floor(body: Body, parts: int, features: int, dimensions: int) -> np.ndarray:
    return np.tile(np.repeat([body.position_noise, body.velocity_noise], dimensions)[:features] ** 2, parts)


def _extract_globals(body: Body, mixture: Mixture, parts: int, dimensions: int) -> tuple[Mixture, tuple[float, float]]:
    """Move the variation in scale and speed out of the covariances, so that no family spends a parent on it."""
    means = mixture.mean.reshape(len(mixture.weight), parts, -1)
    loading = global_loadings(means, dimensions).reshape(*mixture.mean.shape, -1)
    floor = np.diag(_floor(body, *means.shape[1:], dimensions))
    declared = np.array([body.scale_sd, body.speed_sd])
    # A phase that hardly moves says nothing of speed, so the estimate is shrunk as its prior says.
    prior = np.diag([*[ANYWHERE**-2] * dimensions, *declared**-2])
    weighted = loading.mT @ np.linalg.inv(floor)
    estimator = np.linalg.solve(weighted @ loading + prior, weighted)
    rest = np.eye(len(floor)) - loading @ estimator
    scatter = mixture.covariance - floor
    observed = mixture.weight @ (estimator @ scatter @ estimator.mT).diagonal(0, 1, 2)[:, -2:]
    scale_sd, speed_sd = np.sqrt(declared**2 + observed.clip(0)).tolist()
    return mixture._replace(covariance=rest @ scatter @ rest.mT + floor), (scale_sd, speed_sd)


def _with_graph(fitted: GaussianBody, frames: int, rng: np.random.Generator) -> GaussianBody:
    body = fitted.declaration
    features = len(fitted.features)
    if body.graph:
        given = (sorted(map(fitted.parts.index, body.graph.get(part, ()))) for part in fitted.parts)
        return replace(fitted, parents=tuple(map(tuple, given)))
    local = body.invariance == "local"
    covariance = fitted.marginal_covariance(ANYWHERE * fitted.radius) if local else fitted.mixture.covariance
    entropy = entropy_cost(fitted.mixture.weight, covariance, features)
    parents = greedy_graph(entropy, len(fitted.parts), body.fan_in, body.decomposable)
    trace = None
    if body.structure == "mcmc":
        # The phases share much of their covariance, so an arc is charged for one regression and not for one in each.
        parents, trace = mcmc_graph(
            bic_cost(entropy, frames, features**2), parents, body.fan_in, body.decomposable, rng
        )
    return replace(fitted, parents=parents, graph_trace=trace)
