"""Fitting a body to labeled points: phases by EM, then the graph (Fanti 3.2.3 and 3.4.2)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans

from pgm_motion.data.recording import Recording, feature_names
from pgm_motion.errors import InputError
from pgm_motion.models.body import MAX_PARTS, Body
from pgm_motion.models.fitted import ANYWHERE, FittedBody
from pgm_motion.ops.em import run_em
from pgm_motion.ops.families import global_loadings
from pgm_motion.ops.graphs import Parents, entropy_cost, greedy_graph
from pgm_motion.ops.mixture import Mixture, em_step

USUAL_PHASES = 24
USUAL_FRAMES_A_PHASE = 20
LEAST_FRAMES_A_PHASE = 5
LEAST_FRAMES = 10
MOST_FRAMES = 20_000  # a random sample of more frames gives the same model
POOLING = 0.5  # of a phase's frames: the weight of the covariance that all phases share


def fit_body(body: Body, recordings: Sequence[Recording], seed: int) -> FittedBody:
    """Learn a declared body from recordings whose points are labeled."""
    rng, dimensions = np.random.default_rng(seed), recordings[0].dimensions
    parts, poses = _training_poses(body, recordings)
    phases = body.phases or int(np.clip(len(poses) // USUAL_FRAMES_A_PHASE, 1, USUAL_PHASES))
    if len(poses) < (needed := max(LEAST_FRAMES, LEAST_FRAMES_A_PHASE * phases)):
        have = f"{len(poses)} frames have two or more labeled parts"
        raise InputError(f"{_names(recordings)}: too few frames: {have}, and {needed} are needed for {phases} phase(s)")
    if len(poses) > MOST_FRAMES:
        poses = poses[rng.choice(len(poses), MOST_FRAMES, replace=False)]
    if (rare := (~np.isnan(poses)).sum(0).min(1) < 2).any():
        raise InputError(f"{_names(recordings)}: the part {parts[rare.argmax()]!r} is seen in fewer than two frames")
    poses = _centred(poses, dimensions)
    unit = _units(poses, dimensions, recordings)
    mixture, history = _fit_phases(body, poses / unit, dimensions, phases, rng)
    mixture, variation = _extract_globals(body, mixture, len(parts), dimensions)
    flat = np.tile(unit, len(parts))
    mixture = Mixture(mixture.weight, mixture.mean * flat, mixture.covariance * np.outer(flat, flat))
    fitted = FittedBody(body, parts, dimensions, mixture, (), variation, history)
    return replace(fitted, parents=_graph(fitted))


def _names(recordings: Sequence[Recording]) -> str:
    return recordings[0].name + (f" and {len(recordings) - 1} more" if len(recordings) > 1 else "")


def _training_poses(body: Body, recordings: Sequence[Recording]) -> tuple[list[str], np.ndarray]:
    first = recordings[0]
    for recording in recordings:
        if recording.dimensions != first.dimensions:
            raise InputError(f"{recording.name} is {recording.dimensions}D, but {first.name} is {first.dimensions}D")
    labels = list(dict.fromkeys(name for recording in recordings for name in recording.parts))
    parts = list(body.parts or dict.fromkeys([*body.named_parts, *([] if body.graph else sorted(labels))]))
    if len(parts) > MAX_PARTS:
        raise InputError(f"{_names(recordings)}: there are {len(parts)} labels; the limit is {MAX_PARTS} parts")
    velocity = any(recording.has_velocity for recording in recordings) if body.velocity is None else body.velocity
    poses = np.concatenate([each.poses(parts, feature_names(first.dimensions, velocity)) for each in recordings])
    return parts, poses[(~np.isnan(poses[..., : first.dimensions]).any(-1)).sum(1) >= 2]


def _centred(poses: np.ndarray, dimensions: int) -> np.ndarray:
    """Subtract each frame's centroid, which the visible parts' usual offsets from it show."""
    poses = poses.copy()
    positions = poses[..., :dimensions]
    offsets = np.zeros(positions.shape[1:])
    for _ in range(10):
        positions -= np.nanmean(positions - offsets, axis=1, keepdims=True)
        offsets = np.nanmean(positions, axis=0)
        offsets -= offsets.mean(0)
    return poses


def _units(poses: np.ndarray, dimensions: int, recordings: Sequence[Recording]) -> np.ndarray:
    """For each feature, the body's root-mean-square radius or speed."""
    squares = np.nanmean(poses**2, axis=(0, 1))
    radius, speed = np.sqrt(squares[:dimensions].sum()), np.sqrt(squares[dimensions:].sum())
    if not radius > 0:
        raise InputError(f"{_names(recordings)}: in every frame, all the parts are at one place")
    return np.repeat([radius, speed or radius], dimensions)[: len(squares)]


def _fit_phases(
    body: Body, poses: np.ndarray, dimensions: int, phases: int, rng: np.random.Generator
) -> tuple[Mixture, tuple[float, ...]]:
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
        iterations=50,
        tolerance=5e-4 * flat.shape[1],
        description="Fitting phases",
    )
    return climb.parameters, tuple(climb.objectives)


def _floor(body: Body, parts: int, features: int, dimensions: int) -> np.ndarray:
    return np.tile(np.repeat([body.position_noise, body.velocity_noise], dimensions)[:features] ** 2, parts)


def _extract_globals(body: Body, mixture: Mixture, parts: int, dimensions: int) -> tuple[Mixture, tuple[float, float]]:
    """Move the variation in scale and speed out of the covariances, so that no family spends a parent on it."""
    means = mixture.mean.reshape(len(mixture.weight), parts, -1)
    loading = global_loadings(means, dimensions).reshape(*mixture.mean.shape, -1)
    floor, declared = np.diag(_floor(body, *means.shape[1:], dimensions)), np.array([body.scale_sd, body.speed_sd])
    # A phase that hardly moves says nothing of speed, so the estimate is shrunk as its prior says.
    prior = np.diag([*[ANYWHERE**-2] * dimensions, *declared**-2])
    weighted = loading.mT @ np.linalg.inv(floor)
    estimator = np.linalg.solve(weighted @ loading + prior, weighted)
    rest, scatter = np.eye(len(floor)) - loading @ estimator, mixture.covariance - floor
    observed = mixture.weight @ (estimator @ scatter @ estimator.mT).diagonal(0, 1, 2)[:, -2:]
    scale_sd, speed_sd = np.sqrt(declared**2 + observed.clip(0)).tolist()
    return mixture._replace(covariance=rest @ scatter @ rest.mT + floor), (scale_sd, speed_sd)


def _graph(fitted: FittedBody) -> Parents:
    body = fitted.declaration
    if body.graph:
        return tuple(tuple(sorted(map(fitted.parts.index, body.graph.get(part, ())))) for part in fitted.parts)
    local = body.invariance == "local"
    covariance = fitted.marginal_covariance(ANYWHERE * fitted.radius) if local else fitted.mixture.covariance
    cost = entropy_cost(fitted.mixture.weight, covariance, len(fitted.features))
    return greedy_graph(cost, len(fitted.parts), body.fan_in, body.decomposable)
