"""Labeling a rigid body's trial: draws of its tracklets' tracks and its tracks' names, and the verdicts of those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import Recording
from pgm_motion.models.body.frames.pooling import decide
from pgm_motion.models.body.frames.rigid.fitted import RigidBody
from pgm_motion.models.body.frames.rigid.scenes import spacing_ratio
from pgm_motion.models.body.frames.verdicts import Labeled, Verdicts
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.joining.gibbs import sample_joins
from pgm_motion.models.body.markers.naming import WARM_UP, Naming, name_tracks
from pgm_motion.models.body.markers.priors import Priors, shipped_priors
from pgm_motion.models.body.markers.session import ANSWERED, CONTRADICTED, KEPT, UNSAID, Peer, Said, shared_with
from pgm_motion.models.body.markers.terms import target_of
from pgm_motion.models.body.markers.tracks import Tracks, bearing, find_tracks
from pgm_motion.models.body.tracklets.answers import ANSWERED_COLUMN
from pgm_motion.models.body.tracklets.kept import Kept, keep_names
from pgm_motion.models.body.tracklets.linking import ASSUMED_FPS, Tracklets, link_markers
from pgm_motion.models.scene import MAX_BODIES, CompleteScene, Scene, nearest_unit
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import CHAINS, USUAL_DRAWS
from pgm_motion.workers import in_parallel

OTHER_UNIT = -20.0  # log odds against a unit that is not the model's. Among several, chance would find a body
LINKED = 0.5  # with a smaller share of its points in tracklets, a recording's frames are unrelated


@dataclass(frozen=True, eq=False)
class Trial(Labeled):
    fitted: RigidBody
    tracks: Tracks
    said: Said
    evidence: Evidence
    priors: Priors
    naming: Naming
    individual: np.ndarray  # (body,): two that are never seen together are one, who left and came back
    names: np.ndarray  # (chain, draw, track): an individual times the number of parts, plus a part; or MISSING
    joined: np.ndarray  # (chain, draw, tracklet in doubt): tracks, or MISSING

    @property
    def chances(self) -> np.ndarray:
        """(track, individual, part)."""
        shape = self.verdicts.seen.shape[1:]
        return _shares(self.names, shape[0] * shape[1])[:, :-1].reshape(-1, *shape)


def labels_whole_trials(fitted: object) -> TypeGuard[RigidBody]:
    """Whether a model's distances hold through a recording, as those of markers do and those in a picture do not."""
    return isinstance(fitted, RigidBody) and fitted.dimensions == 3


@dataclass(frozen=True, eq=False)
class TrialJob:
    fitted: RigidBody
    recording: Recording
    given: Scene = Scene()  # noqa: RUF009, as it is frozen
    keeps_names: bool = False
    peers: Sequence[Peer] = ()
    draws: int = USUAL_DRAWS
    seed: int = 0
    priors: Priors | None = None
    memo: dict = field(default_factory=dict)  # what no answer changes, for later jobs on the same points

    def label(self) -> Trial | None:
        """None if its frames do not follow one another. Other units are tried until one shows most of a body."""
        frames = self._once("frames", partial(self.fitted.frames_of, self.recording))
        best = None
        highest = -np.inf
        for unit in self._units(frames):
            link = partial(link_markers, self.recording, frames, self.fitted.reach * unit)
            tracklets = self._once(("tracklets", unit), link)
            lengths = tracklets.spans[2]
            if lengths[lengths > 1].sum() <= LINKED * len(frames.points):
                continue
            trial = self._in_unit(tracklets, unit)
            score = trial.naming.log_odds().sum() + OTHER_UNIT * (unit != 1)
            if score > highest:
                best = trial
                highest = score
            if score > 0 and 2 * trial.chances.sum() > min(len(self.fitted.parts), np.median(frames.counts)):
                break
        return best

    def _units(self, frames: Frames) -> Iterator[float]:
        """The likeliest first."""
        if self.given.unit:
            yield self.given.unit
            return
        ratio = spacing_ratio(self.fitted, frames)
        is_near = 0.2 < ratio < 6
        yield from dict.fromkeys([1.0] * is_near + [nearest_unit(ratio)] + [ratio] * (not 0.5 < ratio < 2) + [1.0])

    def _in_unit(self, tracklets: Tracklets, unit: float) -> Trial:
        fitted = self.fitted
        priors = self.priors or shipped_priors()
        tracks, kept = self._tracks(tracklets, unit, priors)
        said, subject = self._said(tracks, kept)
        evidence = self._evidence(tracks, said, priors)._replace(subject=subject)
        most = max(self.given.bodies or MAX_BODIES, int(subject.max(initial=0)) + 1)
        naming = name_tracks(target_of(evidence, fitted.template, priors.names), most, self.draws, self.seed)
        individual = _individuals(naming, evidence)
        body, part = np.divmod(naming.names, len(fitted.parts))
        names = np.where(body < 0, MISSING, individual[body] * len(fitted.parts) + part).astype(np.int16)
        joined = self._joined(tracks)
        count = max(self.given.bodies or 1, int(individual.max()) + 1)
        verdicts = _verdicts(tracks, names, joined, count, len(fitted.parts))
        scene = Scene(unit=unit).over(_scene(fitted, tracklets.frames, verdicts))
        labeled = fitted, self.recording, scene, tracks.tracklets, verdicts, self.keeps_names
        return Trial(*labeled, tracks, said, evidence, priors, naming, individual, names, joined)

    def _once(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    def _tracks(self, tracklets: Tracklets, unit: float, priors: Priors) -> tuple[Tracks, Kept | None]:
        """An answer is about a track that the person was shown. Those stay, unless the answers contradict them."""
        fps = self.recording.rate() or ASSUMED_FPS
        find = partial(find_tracks, radius=self.fitted.reach * unit, fps=fps, priors=priors.joins)
        shown = partial(self._once, ("tracks", unit), partial(find, tracklets))
        if not self.keeps_names:
            return shown(), None
        cut, kept = keep_names(self.recording, tracklets, self.fitted.parts)
        named = tracklets.frames.rows[kept.of_point != MISSING]
        if self._are_answers(named).all() and (tracks := bearing(shown(), kept)):
            return tracks, kept
        return find(cut, kept=kept), kept

    def _are_answers(self, rows: np.ndarray) -> np.ndarray:
        table = self.recording.table
        return table[ANSWERED_COLUMN].to_numpy(bool)[rows] if ANSWERED_COLUMN in table else np.zeros(len(rows), bool)

    def _said(self, tracks: Tracks, kept: Kept | None) -> tuple[Said, np.ndarray]:
        """Also the subject that each track was given to."""
        source = np.full(len(tracks.coverage), UNSAID)
        part, subject = np.full((2, len(source)), MISSING)
        if kept:
            points = np.flatnonzero(kept.of_point != MISSING)
            track = tracks.track_of[tracks.tracklets.of_point[points]]
            source[track] = KEPT
            part[track] = kept.part[kept.of_point[points]]
            subject[track] = kept.subject[kept.of_point[points]]
            source[track[self._are_answers(tracks.tracklets.frames.rows[points])]] = ANSWERED
        return Said(source, part), subject

    def _evidence(self, tracks: Tracks, said: Said, priors: Priors) -> Evidence:
        parts = len(self.fitted.parts)
        evidence = Evidence.of(tracks.poses, tracks.coverage, tracks.travel, tracks.clashes, parts)
        poses, called = shared_with(evidence, self.peers, priors.names, self.seed)
        if poses:
            evidence = Evidence.of(
                np.vstack([tracks.poses, *poses]), tracks.coverage, tracks.travel, tracks.clashes, parts
            )
        is_said = (said.source != UNSAID)[:, None]
        return evidence._replace(called=np.where(is_said, said.log_likelihood(parts, CONTRADICTED), called))

    def _joined(self, tracks: Tracks) -> np.ndarray:
        heats = np.ones(WARM_UP + self.draws)
        seeds = np.random.default_rng([self.seed, 1]).integers(2**31, size=CHAINS).tolist()
        options = tracks.joins.options.astype(np.int16)
        chains = in_parallel(lambda seed: sample_joins(tracks.joins, heats, seed)[WARM_UP:], seeds)
        return np.array([options[np.arange(len(options)), chosen] for chosen in chains])


def _individuals(naming: Naming, evidence: Evidence) -> np.ndarray:
    """Each body is the first individual with whom it is never seen. One that the best state lacks is the first."""
    body_of = naming.best[: len(evidence.room)] // (2 * len(naming.target.kind))
    individual = np.zeros(naming.shapes.shape[2], int)
    for body in range(1, len(individual)):
        met = body_of[evidence.clashes[body_of == body].any(0)]
        taken = individual[met[(met >= 0) & (met < body)]]
        is_given = (evidence.subject == body).any()
        individual[body] = body if is_given else np.setdiff1d(np.arange(body + 1), taken)[0]
    return individual


def _shares(names: np.ndarray, count: int) -> np.ndarray:
    """(site, name + 1): the share of (chain, draw, site) draws with each name, and last with none."""
    sites = names.shape[-1]
    cells = np.arange(sites) * (count + 1) + names % (count + 1)
    counts = np.bincount(cells.ravel(), minlength=sites * (count + 1)).reshape(sites, count + 1)
    return (counts / (names.shape[0] * names.shape[1])).astype(np.float32)


def _verdicts(tracks: Tracks, names: np.ndarray, joined: np.ndarray, individuals: int, parts: int) -> Verdicts:
    """The surest tracklets get their likeliest names first, and no frame has a name twice."""
    names = np.pad(names, ((0, 0), (0, 0), (0, 1)), constant_values=MISSING)
    probability = _shares(names, individuals * parts)[tracks.track_of]
    probability[tracks.joins.tracklets] = _shares(np.take_along_axis(names, joined, 2), individuals * parts)
    first, last, length = tracks.tracklets.spans
    order = np.lexsort((-length, -probability[:, :-1].max(1)))
    name = decide(probability, order, first, last, len(tracks.tracklets.frames))
    return Verdicts.of(tracks.tracklets, probability, name, individuals)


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
