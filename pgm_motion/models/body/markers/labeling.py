"""Labeling a rigid body's trial: gather its tracks, name them, and pass the names on to its points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from scipy.optimize import linear_sum_assignment

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import Recording
from pgm_motion.models.body.frames.pooling import CLUTTER
from pgm_motion.models.body.frames.rigid.fitted import RigidBody
from pgm_motion.models.body.frames.rigid.scenes import spacing_ratio
from pgm_motion.models.body.frames.verdicts import Labeled, LabelUse, Verdicts
from pgm_motion.models.body.markers.bodies import Finder, Found
from pgm_motion.models.body.markers.gathering import Tracks, gather
from pgm_motion.models.body.markers.sharing import Peer
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.tracklets.kept import Kept, keep_names, names_in
from pgm_motion.models.body.tracklets.linking import ASSUMED_FPS, Tracklets, link_frames
from pgm_motion.models.scene import CompleteScene, Scene, nearest_unit
from pgm_motion.ops.indices import MISSING

LINKED = 0.5  # with a smaller share of its points in tracklets, a recording's frames are unrelated
CONTRADICTED = -200.0  # the log likelihood of a kept name, for a track that is something else
MISLABELED = 1e-3  # the chance that a whole track has some other name in a file that is audited


@dataclass(frozen=True, eq=False)
class Trial(Labeled):
    fitted: RigidBody
    tracks: Tracks
    bodies: list[Found]
    chances: np.ndarray  # (track, individual, part)

    @property
    def log_odds(self) -> float:
        return self.bodies[0].naming.log_odds if self.bodies else -np.inf


def labels_whole_trials(fitted: object) -> TypeGuard[RigidBody]:
    """Whether a model's distances hold through a recording, as those of markers do and those in a picture do not."""
    return isinstance(fitted, RigidBody) and fitted.dimensions == 3


def label_trial(
    fitted: RigidBody, recording: Recording, given: Scene, use: LabelUse, peers: Sequence[Peer], seed: int
) -> Trial | None:
    """None if its frames do not follow one another. Other units are tried until one shows most of a body."""
    frames = fitted.frames_of(recording)
    best = None
    for unit in _units(fitted, frames, given):
        tracklets = link_frames(recording, frames, fitted.radius * unit)
        lengths = tracklets.spans[2]
        if lengths[lengths > 1].sum() <= LINKED * len(frames.points):
            continue
        trial = _in_unit(fitted, recording, tracklets, Scene(unit=unit).over(given), use, peers, seed)
        best = trial if best is None or trial.log_odds > max(best.log_odds, 0) else best
        if 2 * best.chances.sum() > min(len(fitted.parts), np.median(frames.counts)):
            break
    return best


def _units(fitted: RigidBody, frames: Frames, given: Scene) -> Iterator[float]:
    """The likeliest first."""
    if given.unit:
        yield given.unit
        return
    ratio = spacing_ratio(fitted, frames)
    yield from dict.fromkeys([1.0] * (0.2 < ratio < 6) + [nearest_unit(ratio), ratio])


def _in_unit(
    fitted: RigidBody,
    recording: Recording,
    tracklets: Tracklets,
    given: Scene,
    use: LabelUse,
    peers: Sequence[Peer],
    seed: int,
) -> Trial:
    assert given.unit
    kept = None
    if use == "keep":
        tracklets, kept = keep_names(recording, tracklets, fitted.parts)
    tracks = gather(tracklets, fitted.reach * given.unit, recording.rate() or ASSUMED_FPS, kept)
    blank = np.zeros((len(tracks.coverage), len(fitted.parts) + 1))
    labels = blank[None][:0]
    if kept:
        labels = np.array([_kept_labels(tracks, kept, subject, blank) for subject in range(kept.subjects)] or labels)
        blank = _kept_labels(tracks, kept, MISSING, blank)
    elif use == "doubt":
        blank = _doubted_labels(tracks, recording, fitted.parts)
    finder = Finder(fitted, tracks, Template.of(fitted.poses / fitted.reach), labels, blank, peers, seed)
    bodies = finder.bodies(given.bodies)
    individuals = given.bodies or len({body.individual for body in bodies}) or 1
    chances = np.zeros((len(blank), individuals, len(fitted.parts)))
    name = np.full(len(blank) + 1, CLUTTER, np.int16)
    for body in bodies:
        claimed = body.chances(len(blank)) * (1 - chances.sum((1, 2)))[:, None]
        chances[:, body.individual] += claimed
        track, part = _likeliest_names(claimed)
        name[track] = body.individual * len(fitted.parts) + part
    verdicts = _verdicts(tracks, chances, name)
    scene = given.over(_scene(fitted, tracks.tracklets.frames, verdicts))
    return Trial(fitted, recording, scene, tracks.tracklets, verdicts, use, tracks, bodies, chances)


def _kept_labels(tracks: Tracks, kept: Kept, subject: int, blank: np.ndarray) -> np.ndarray:
    """A track with one of this subject's names is that part, and one with any other name is no part of it."""
    named = kept.of_point != MISSING
    name = np.full(len(blank), MISSING)
    name[tracks.track_of[tracks.tracklets.of_point[named]]] = kept.of_point[named]
    given = np.flatnonzero(name != MISSING)
    labels = blank.copy()
    labels[given] = CONTRADICTED
    labels[given, np.where(kept.subject[name[given]] == subject, kept.part[name[given]], MISSING)] = 0
    return labels


def _doubted_labels(tracks: Tracks, recording: Recording, parts: list[str]) -> np.ndarray:
    """The name of one of a track's points, drawn at random, is seen through a little noise."""
    name, names = names_in(recording, tracks.tracklets.frames.rows)
    part = np.array([*(parts.index(label) if label in parts else len(parts) for label in names["label"]), len(parts)])
    track = tracks.track_of[tracks.tracklets.of_point].astype(int) + 1
    shape = len(tracks.coverage) + 1, len(parts) + 1
    counts = np.bincount(track * shape[1] + part[name], minlength=shape[0] * shape[1]).reshape(shape)[1:]
    return np.log(counts / counts.sum(1, keepdims=True).clip(1) + MISLABELED)


def _likeliest_names(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names that leave the fewest expected mistakes."""
    gain = (chances - (1 - chances.sum(1, keepdims=True))).clip(0)
    track, part = linear_sum_assignment(gain, maximize=True)
    named = gain[track, part] > 0
    return track[named], part[named]


def _verdicts(tracks: Tracks, chances: np.ndarray, name_of_track: np.ndarray) -> Verdicts:
    by_track = np.pad(chances.reshape(len(chances), np.prod(chances.shape[1:])), ((0, 1), (0, 1))).astype(np.float32)
    probability = np.einsum("tc,tcn->tn", tracks.chances.astype(np.float32), by_track[tracks.candidates])
    probability[:, -1] = (1 - probability.sum(1)).clip(0)
    name = name_of_track[tracks.track_of]
    name[probability[np.arange(len(name)), name] < probability[:, -1]] = CLUTTER
    return Verdicts.of(tracks.tracklets, probability, name, chances.shape[1])


def _scene(fitted: RigidBody, frames: Frames, verdicts: Verdicts) -> CompleteScene:
    """The rates that the verdicts show."""
    seen = (verdicts.labels != MISSING).sum(2)
    return CompleteScene(
        window=fitted.usual_scene().window,
        presence=((seen > 0).sum() + 1) / (seen.size + 2),
        detection=(seen.sum() + 1) / ((seen > 0).sum() * len(fitted.parts) + 2),
        clutter=(len(frames.points) - seen.sum()) / len(frames),
        bodies=seen.shape[1],
    )
