"""Labeling a rigid body's trial: draws of its tracklets' tracks and its tracks' names, and the verdicts of those."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from pgm_motion.data.frames import Frames
from pgm_motion.data.recording import Recording
from pgm_motion.models.body.concluding import (
    Unanswered,
    individual_names,
    individuals_of,
    scene_of,
    shares_of,
    verdicts_of_draws,
)
from pgm_motion.models.body.frames.verdicts import Labeled
from pgm_motion.models.body.frames.zooms import spacing_ratio, units_by_spacing
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.joining.kempe import sample_joins
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.marker_tracks import MarkerTracks, bearing, find_tracks
from pgm_motion.models.body.markers.naming import WARM_UP, NameDraws, name_again, name_tracks
from pgm_motion.models.body.markers.rehearsal import begin_rehearsal
from pgm_motion.models.body.markers.session import (
    ANSWERED,
    CONTRADICTED,
    KEPT,
    UNSAID,
    Peer,
    Said,
    SharedTracks,
    called_by,
    matching_tracks,
    shared_poses,
    worth_matching,
)
from pgm_motion.models.body.markers.target import target_of
from pgm_motion.models.body.markers.trial_priors import TrialPriors, shipped_priors
from pgm_motion.models.body.tracklets.answers import ANSWERED_COLUMN
from pgm_motion.models.body.tracklets.kept import Kept, keep_names, with_numbered_subjects
from pgm_motion.models.body.tracklets.linking import ASSUMED_FPS, Tracklets, link_markers
from pgm_motion.models.scene import MAX_BODIES, Scene
from pgm_motion.ops.indices import MISSING
from pgm_motion.plumbing.workers import in_parallel
from pgm_motion.posterior.groups import CHAINS, USUAL_DRAWS

OTHER_UNIT = -20.0  # log odds against a unit that is not the model's. Among several, chance would find a body
LINKED = 0.5  # with a smaller share of its points in tracklets, a recording's frames are unrelated


@dataclass(frozen=True, eq=False)
class Trial(Labeled):
    fitted: MarkerBody
    tracks: MarkerTracks
    said: Said
    evidence: Evidence
    priors: TrialPriors
    naming: NameDraws
    individual: np.ndarray  # (body,): two that are never seen together are one, who left and came back
    names: np.ndarray  # (chain, draw, track): an individual times the number of parts, plus a part; or MISSING
    joined: np.ndarray  # (chain, draw, tracklet in doubt): tracks, or MISSING

    @property
    def chances(self) -> np.ndarray:
        """(track, individual, part)."""
        shape = self.verdicts.seen.shape[1:]
        return shares_of(self.names, shape[0] * shape[1])[:, :-1].reshape(-1, *shape)


@dataclass(frozen=True, eq=False)
class TrialJob:
    fitted: MarkerBody
    recording: Recording
    given: Scene = Scene()  # noqa: RUF009, as it is frozen
    keeps_names: bool = False
    peers: Sequence[Peer] = ()
    draws: int = USUAL_DRAWS
    seed: int = 0
    priors: TrialPriors | None = None
    memo: dict = field(default_factory=dict)  # what no answer changes, for later jobs on the same points

    def label(self) -> Trial | None:
        """None if its frames do not follow one another. Other units are tried until one shows most of a body."""
        begin_rehearsal()
        frames = self._latest("frames", None, partial(self.fitted.frames_of, self.recording))
        best = None
        highest = -np.inf
        for unit in self._units(frames):
            link = partial(link_markers, self.recording, frames, self.fitted.reach * unit)
            tracklets = self._latest("tracklets", unit, link)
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
        ratio = spacing_ratio(self.fitted.poses, frames)
        is_beyond_sizes = not 0.5 < ratio < 2  # that the program allows
        yield from dict.fromkeys([*units_by_spacing(ratio), *[ratio] * is_beyond_sizes])

    def _in_unit(self, tracklets: Tracklets, unit: float) -> Trial:
        fitted = self.fitted
        priors = self.priors or shipped_priors()
        tracks, kept = self._tracks(tracklets, unit, priors)
        said, subject = self._said(tracks, kept)
        joined = self._joined(tracks)
        unanswered, evidence = self._evidence(tracks, said, subject, priors)
        most = max(self.given.bodies or MAX_BODIES, int(subject.max(initial=0)) + 1)
        budget = most, self.draws, self.seed
        name = partial(name_tracks, target_of(unanswered, fitted.template, priors.names), *budget)
        naming = before = self._latest(("naming", bool(self.peers)), _mark(*unanswered), name)
        if evidence is not unanswered:
            naming = name_again(target_of(evidence, fitted.template, priors.names), before, *budget)
        individual = individuals_of(naming, evidence)
        names = individual_names(naming, individual)
        count = max(self.given.bodies or 1, int(individual.max()) + 1)
        shown = None
        if naming is not before:
            names_before = individual_names(before, individuals_of(before, unanswered))
            shown = Unanswered(names_before, evidence.called - unanswered.called)
        verdicts = verdicts_of_draws(tracks, names, joined, count, len(fitted.parts), shown)
        scene = Scene(unit=unit).over(scene_of(fitted, tracklets.frames, verdicts))
        labeled = fitted, self.recording, scene, tracks.tracklets, verdicts, self.keeps_names
        return Trial(*labeled, tracks, said, evidence, priors, naming, individual, names, joined)

    def _latest(self, what: object, of: object, make: Callable[[], Any]) -> Any:
        """It is made again only if it is now `of` something else."""
        if what not in self.memo or self.memo[what][0] != of:
            self.memo[what] = of, make()
        return self.memo[what][1]

    def _tracks(self, tracklets: Tracklets, unit: float, priors: TrialPriors) -> tuple[MarkerTracks, Kept | None]:
        """An answer is about a track that the person was shown. Those stay, unless the answers contradict them."""
        fps = self.recording.rate() or ASSUMED_FPS
        find = partial(find_tracks, radius=self.fitted.reach * unit, fps=fps, priors=priors.joins)
        shown = partial(self._latest, "tracks", unit, partial(find, tracklets))
        if not self.keeps_names:
            return shown(), None
        cut, kept = keep_names(self.recording, tracklets, self.fitted.parts)
        if self._are_answers(tracklets.frames.rows[kept.of_point != MISSING]).all():
            kept = with_numbered_subjects(kept)
            if tracks := bearing(shown(), kept):
                return tracks, kept
        return find(cut, kept=kept), kept

    def _are_answers(self, rows: np.ndarray) -> np.ndarray:
        table = self.recording.table
        return table[ANSWERED_COLUMN].to_numpy(bool)[rows] if ANSWERED_COLUMN in table else np.zeros(len(rows), bool)

    def _said(self, tracks: MarkerTracks, kept: Kept | None) -> tuple[Said, np.ndarray]:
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

    def _evidence(
        self, tracks: MarkerTracks, said: Said, subject: np.ndarray, priors: TrialPriors
    ) -> tuple[Evidence, Evidence]:
        """Without the answers, here or in the person's other trials, and with them. With none, those are one."""
        parts = len(self.fitted.parts)
        evidence = Evidence.of(tracks.poses, tracks.coverage, tracks.travel, tracks.clashes, parts)
        matches = []
        for place, peer in enumerate(worth_matching(self.peers)):
            match = partial(matching_tracks, evidence, peer, priors.names, self.seed)
            matches.append(SharedTracks(peer, *self._latest(("match", place), _mark(*evidence, peer.poses), match)))
        if matches := [match for match in matches if len(match.ours)]:
            poses = np.vstack([tracks.poses, *shared_poses(matches, len(subject))])
            evidence = Evidence.of(poses, tracks.coverage, tracks.travel, tracks.clashes, parts)
        kept_subject = np.where(said.source == ANSWERED, MISSING, subject)
        unanswered = evidence._replace(called=called_by(said, matches, parts, 0), subject=kept_subject)
        answered = evidence._replace(called=called_by(said, matches, parts, CONTRADICTED), subject=subject)
        return unanswered, unanswered if np.array_equal(answered.called, unanswered.called) else answered

    def _joined(self, tracks: MarkerTracks) -> np.ndarray:
        heats = np.ones(WARM_UP + self.draws)
        seeds = np.random.default_rng([self.seed, 1]).integers(2**31, size=CHAINS).tolist()
        options = tracks.joins.options.astype(np.int16)
        chains = in_parallel(lambda seed: sample_joins(tracks.joins, heats, seed)[WARM_UP:], seeds)
        return np.array([options[np.arange(len(options)), chosen] for chosen in chains])


def _mark(*arrays: np.ndarray) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
