"""Learning a body's template and its features, from pieces that are spread through the recordings."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.constants import golden

from pgm_motion.data.series import Series, spelling
from pgm_motion.errors import InputError
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.movemes.learning.baum_welch import TrainingSteps
from pgm_motion.models.movemes.mix_ups import BONE_ERROR, bones_of, stretch_of
from pgm_motion.models.movemes.moveme_declaration import Movemes
from pgm_motion.models.movemes.posture import likely_vertical, mean_posture
from pgm_motion.models.movemes.size_and_vertical import (
    AXES,
    Setting,
    landmarks_in,
    radius_of,
    sampled,
    turn_between,
    zoom_of,
)
from pgm_motion.models.movemes.stepping import Reader, Steps

FASTEST = 30.0  # steps a second
LEAST_SEEN = 0.1  # of the frames
SAMPLE = 5000  # poses
MOST_STEPS = 30_000
PIECE = 1000  # steps
COMPONENTS = 6
SHAPE_COMPONENTS = 4
HEIGHT_COMPONENTS = 2
VARIANCE_KEPT = 0.95
LEANING = 0.5  # radii beyond a wall: that feature's scale, since it is zero throughout many recordings
RIDGE = 0.02  # of the posture's mean variance


class EncodedTraining(NamedTuple):
    encoder: Encoder
    posture: np.ndarray  # of the steps that are known
    sample: TrainingSteps


def learn_encoder(declaration: Movemes, series: Sequence[Series]) -> EncodedTraining:
    encoder = _body(declaration, series)
    runs = _runs(encoder, series)
    steps = Steps.joined(runs)
    if not steps.known.any():
        raise InputError(f"{series[0].source} has too little that is seen with confidence")
    encoder = replace(encoder, covariance=_covariance(steps))
    runs = [run._replace(posture=encoder.completed(run.posture, run.hidden)) for run in runs]
    posture = np.concatenate([run.posture[run.known] for run in runs]).astype(float)
    encoder = _with_scales(_with_components(encoder, posture[sampled(len(posture), SAMPLE)]), runs)
    encoder = replace(encoder, hidden_variance=_hidden_variance(encoder, steps))
    features = np.concatenate([encoder.features(run)[run.known] for run in runs]).astype(float)
    follows = np.concatenate([np.append(False, run.known[:-1])[run.known] for run in runs])
    true_shapes = encoder.shape(posture[:1]).shape[1] if encoder.axes != 2 else 0
    return EncodedTraining(encoder, posture, TrainingSteps(features, follows, true_shapes))


def _body(declaration: Movemes, series: Sequence[Series]) -> Encoder:
    """An encoder that can make steps, but has no features yet."""
    axes = series[0].values.shape[2]
    if declaration.up and axes != 3:
        raise InputError(f"{series[0].source} is not in 3D, so it has no vertical to give")
    names = list(declaration.keypoints or _parts_of(series, declaration))
    if axes == 1:
        names = [name for name in names if spelling(name) not in map(spelling, declaration.covariates)]
    rows = sampled(sum(len(individual.values) for individual in series), SAMPLE)
    samples = [individual.select(names, axes, declaration.least_confidence, rows, warn=False) for individual in series]
    seen = np.isfinite(np.concatenate(samples)).all(2).mean(0)
    kept = seen >= LEAST_SEEN * seen.max()
    if not seen.any() or kept.sum() < min(axes, 2):
        raise InputError(f"{series[0].source} has too little that is seen with confidence")
    if not kept.all():
        warnings.warn(f"left out, as nearly always missing: {', '.join(np.array(names)[~kept])}", stacklevel=2)
    samples = [sample[np.isfinite(sample[:, kept]).any((1, 2))][:, kept] for sample in samples]
    bone_error = BONE_ERROR
    if axes == 1:
        sample = np.concatenate(samples)
        template = np.nanmean(sample, axis=0)
        size = np.nanstd(sample, axis=0)
        up = 0
        bones = np.zeros((kept.sum(), kept.sum()))
    else:
        sample, up = _alike(samples, series, declaration.up)
        template = mean_posture(sample, up)[0]
        size = np.full((kept.sum(), 1), np.sqrt((template**2).sum(1).mean()))
        sample = sample[sampled(len(sample), 1000)] / zoom_of(sample, template)
        bones = bones_of(sample, template)
        bone_error = max(
            BONE_ERROR, 1.5 * float(np.nan_to_num(np.quantile(stretch_of(sample, bones, size[0, 0]), 0.9)))
        )
    return Encoder(
        names=[name for name, is_kept in zip(names, kept, strict=True) if is_kept],
        rate=min(FASTEST, *(individual.fps for individual in series)),
        template=template,
        size=np.where(size > 1e-9 * np.abs(template).max(), size, 1.0),
        up=up,
        bones=bones,
        covariance=np.eye(template.size),
        least_confidence=declaration.least_confidence,
        is_social=axes > 1 and 2 * sum(bool(individual.partners) for individual in series) > len(series),
        has_walls=axes == 2,
        bone_error=bone_error,
        vertical=declaration.up,
        arena=declaration.arena,
    )


def _parts_of(series: Sequence[Series], declaration: Movemes) -> list[str]:
    """All names, however they are spelled, but for an arena's landmarks."""
    names: dict[str, str] = {}
    for name in (name for individual in series for name in individual.names):
        names.setdefault(spelling(name), name)
    axes = series[0].values.shape[2]
    if axes == 1:
        return list(names.values())
    given = {spelling(name) for name in declaration.arena.landmarks} if declaration.arena else set()
    parts = [name for spelled, name in names.items() if spelled not in given]
    confidence = declaration.least_confidence
    samples = (own.select(parts, axes, confidence, sampled(len(own.values)), warn=False) for own in series)
    votes = np.mean([landmarks_in(sample) for sample in samples], 0)
    if landmarks := [name for name, share in zip(parts, votes, strict=True) if share > 0.5]:
        warnings.warn(f"left out, as they stay in place while the animal moves: {', '.join(landmarks)}", stacklevel=2)
    return [name for name in parts if name not in landmarks]


def _alike(samples: list[np.ndarray], series: Sequence[Series], declared: str | None) -> tuple[np.ndarray, int]:
    """Poses of several recordings, at the size and with the vertical of the fullest. In 2D that is 2."""
    fullest = int(np.argmax([np.isfinite(sample).mean() if len(sample) else 0 for sample in samples]))
    poses = samples[fullest]
    up = 2
    if vertical := series[fullest].up or declared:
        up = AXES.index(vertical[-1])
        poses = poses @ turn_between(vertical, up)
    elif poses.shape[2] == 3:
        scaled = [own / (np.nanmedian(radius_of(own)) or 1) for own in samples if len(own)]
        up = likely_vertical(poses, np.concatenate(scaled))
        warnings.warn(f"the vertical is taken to be {AXES[up]}; if it is not, give it with --up", stacklevel=2)
    if np.isnan(poses).all(0).any():
        return np.concatenate(samples), up
    template = mean_posture(poses, up)[0]
    settings = [
        Setting.of(sample, template, up, individual.up or declared, individual.source)
        for sample, individual in zip(samples, series, strict=True)
    ]
    return np.concatenate([sample @ own.turn / own.zoom for sample, own in zip(samples, settings, strict=True)]), up


def _runs(encoder: Encoder, series: Sequence[Series]) -> list[Steps]:
    """All of a short study, and pieces of a long one."""
    counts = [encoder.count(individual) for individual in series]
    pieces = [(number, first) for number, count in enumerate(counts) for first in range(0, count, PIECE)]
    shown = np.cumsum([0, *(min(PIECE, counts[number] - first) for number, first in pieces)])
    usable = np.diff(shown) * [_share_seen(encoder, series[number], first) for number, first in pieces]
    order = np.argsort(np.arange(len(pieces)) * golden % 1)
    chosen = np.sort(order[usable[order].cumsum() - usable[order] < MOST_STEPS])
    runs = []
    for number, own in groupby((pieces[piece] for piece in chosen), key=lambda piece: piece[0]):
        reader = Reader(encoder, series[number])
        firsts = np.array([first for _, first in own])
        for run in np.split(firsts, np.flatnonzero(np.diff(firsts) > PIECE) + 1):
            runs.append(reader.steps(range(run[0], min(run[-1] + PIECE, counts[number]))))
    return runs


def _share_seen(encoder: Encoder, series: Series, first: int) -> float:
    frames = series.fps / encoder.rate
    rows = slice(int(first * frames), int((first + PIECE) * frames) + 1, 50)
    values = series.select(encoder.names, encoder.axes, encoder.least_confidence, rows, warn=False)
    return float(np.isfinite(values).any((1, 2)).mean())


def _covariance(steps: Steps) -> np.ndarray:
    """The second moments about the template, each from the steps that show both of its parts."""
    is_shown = ~steps.hidden[steps.known].repeat(steps.posture.shape[1] // steps.hidden.shape[1], 1)
    posture = np.where(is_shown, steps.posture[steps.known], 0).astype(float)
    values, vectors = np.linalg.eigh(posture.T @ posture / (is_shown.T @ is_shown.astype(float)).clip(1))
    return vectors * (values.clip(0) + RIDGE * values.mean() + 1e-12) @ vectors.T


def _components(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their variances, and their (column, component) directions."""
    _, singular, directions = np.linalg.svd(values - values.mean(0), full_matrices=False)
    return singular**2, directions.T


def _with_components(encoder: Encoder, posture: np.ndarray) -> Encoder:
    """Two parts have one distance, which hardly changes, and so no shape of their own."""
    variances, directions = _components(posture)
    count = min(COMPONENTS, 1 + int(np.searchsorted(variances.cumsum(), VARIANCE_KEPT * variances.sum())))
    encoder = replace(encoder, basis=directions[:, : count if encoder.axes > 1 else COMPONENTS])
    if encoder.axes == 1 or len(encoder.names) < 3:
        return encoder
    distances = encoder.log_distances(posture)
    encoder = replace(encoder, shape_basis=_components(distances)[1][:, :SHAPE_COMPONENTS])
    if encoder.axes == 3:
        heights = _components(posture[:, encoder.up :: 3])[1][:, :HEIGHT_COMPONENTS]
        encoder = replace(encoder, height_basis=heights * np.sqrt(distances.shape[1] / len(heights)))
    shape = np.column_stack([encoder.shape(posture), np.ones(len(posture))])
    return replace(encoder, shape_to_posture=np.linalg.lstsq(shape, posture)[0])


def _with_scales(encoder: Encoder, runs: list[Steps]) -> Encoder:
    """Within a block the larger components count more. In 2D, where the view distorts it, the shape counts half.

    The distances from a partner count half as much again, as a few movemes must tell all kinds of contact apart.
    """
    by_run = [[block[run.known] for block in (*encoder.blocks(run), run.company)] for run in runs]
    shape, velocity, speed, company = (np.concatenate(blocks).astype(float) for blocks in zip(*by_run, strict=True))
    least = max(0.1 * float(np.median(speed)), 1e-6)
    blocks = [shape, velocity, np.log(speed + least), company]
    scale = np.concatenate([np.full(block.shape[1], max(np.sqrt(block.var(0).sum()), 1e-6)) for block in blocks])
    scale[: shape.shape[1]] *= 2 if encoder.axes == 2 else 1
    scale[len(scale) - company.shape[1] :] /= 1.5
    walls = 0, runs[0].wall.shape[1]
    centre = np.pad(np.hstack(blocks).mean(0), walls)
    return replace(encoder, least_speed=least, centre=centre, scale=np.pad(scale, walls, constant_values=LEANING))


def _hidden_variance(encoder: Encoder, steps: Steps) -> np.ndarray:
    """By hiding each part in turn, in short stretches."""
    is_used = np.arange(len(steps.known)) // 50 % (1 + len(steps.known) // 1000) == 0
    steps = steps.at(is_used | ~(is_used & steps.known).any())
    features = encoder.features(steps)
    variances = []
    for part in np.eye(len(encoder.names), dtype=bool):
        without = steps._replace(posture=encoder.completed(steps.posture, steps.hidden | part))
        variances.append(((encoder.features(without) - features)[steps.known] ** 2).mean(0))
    return np.array(variances, float)
