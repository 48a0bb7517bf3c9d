"""Learning a body from points with no labels, by EM over the labels too (Fanti 3.4.2).

A few tracklets give the first poses. The frames that the model explains best then name their tracklets, and those carry
the names into poses that the model has not met yet, so that it grows through the whole motion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.estimators import learning_scene, refit_scene
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.frames.pooling import CLUTTER, add_marginals, decide, pool
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.frames.runs import Run, estimate_presence, run_recipe
from pgm_motion.models.body.learning.supervised import fit_poses, fit_rigid, usual_phases
from pgm_motion.models.body.learning.training import names_of
from pgm_motion.models.body.learning.unlabeled import Unlabeled
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.ops.em import Climb, run_em
from pgm_motion.plumbing.progress import steps

RESTARTS = 3  # grown from different moments; the likeliest goes on
RESTART_FRAMES = 600  # on which each is grown
FIRST_SHARE = 0.08  # of the frames that vote at first
GROWTH = 1.4  # that share's factor at each iteration
GROWING = 11  # iterations, by which all frames vote
SETTLING = 4  # iterations on the whole of the data
WEAK = 0.65  # of the usual detection rate: a part below it is on clutter, or shares a joint with another
KNOWN_SCENE = Scene(unit=1.0, bodies=1, likeness=0.9)


class _Progress(NamedTuple):
    names: np.ndarray  # each point's part, or CLUTTER
    fitted: FittedBody | None
    scene: CompleteScene | None
    share: float


def fit_unlabeled(body: Body, recordings: Sequence[Recording], rng: np.random.Generator) -> FittedBody:
    """Learn a body whose `parts` is a number. Such labels as the recordings have are kept."""
    whole = Unlabeled.of(body, recordings, rng)
    trial = _BodyLearner(body, recordings, whole.excerpt(RESTART_FRAMES, rng), rng)
    starts = trial.data.starts(RESTARTS, rng)
    if not starts:
        raise InputError(
            f"{names_of(recordings)}: in no frame can {body.parts} points be followed through time. "
            "Ask for fewer parts, or label a few frames"
        )
    climbs = [
        trial.climb(_Progress(names, None, None, FIRST_SHARE), GROWING)
        for names in steps(starts, "Growing", len(starts))
    ]
    best = max(climbs, key=lambda climb: climb.objectives[-1])
    learner = replace(trial, data=whole)
    assert best.parameters.fitted is not None
    last = learner.climb(learner.label(best.parameters.fitted, best.parameters.scene, 1.0)[0], SETTLING)
    fitted = learner.fit(last.parameters.names, earlier=last.parameters.fitted, final=True)
    if not isinstance(fitted, GaussianBody):
        return fitted
    seen = np.bincount(last.parameters.names + 1, minlength=len(whole.parts) + 1)[1:]
    bodies = len(np.unique(whole.frames.frame_of_point[last.parameters.names != CLUTTER]))
    return replace(fitted, history=(*best.objectives, *last.objectives), detection=(seen + 1) / (bodies + 2))


@dataclass(frozen=True, eq=False)
class _BodyLearner:
    body: Body
    recordings: Sequence[Recording]
    data: Unlabeled
    rng: np.random.Generator

    def climb(self, start: _Progress, iterations: int) -> Climb[_Progress]:
        def step(state: _Progress) -> tuple[_Progress, float]:
            return self.label(self.fit(state.names, earlier=state.fitted), state.scene, state.share)

        return run_em(step, start, iterations=iterations, tolerance=0.0, description="Learning the parts")

    def fit(self, names: np.ndarray, *, earlier: FittedBody | None = None, final: bool = False) -> FittedBody:
        """The M-step. Until the last, it makes do with a greedy graph and with few and rough phases."""
        data = self.data
        body = self.body if final else self.body.but(structure="greedy")
        poses, used = data.poses(names)
        if ((~np.isnan(poses[..., 0])).sum(0) < 2).any():
            if earlier:
                return earlier
            raise InputError(
                f"{names_of(self.recordings)}: no {body.parts} points move as one body; ask for fewer parts"
            )
        if body.invariance == "rigid":
            return fit_rigid(body, data.parts, poses, [len(poses)])
        phases = min(body.phases or usual_phases(len(poses)), len(poses) if final else 12, max(1, len(poses) // 5))
        follows = data.follows[used] & (np.diff(used, prepend=-2) == 1)
        fitted = fit_poses(body, data.parts, poses, follows, self.recordings, phases, self.rng, 50 if final else 4)
        if data.appearance and data.frames.looks is not None:
            return replace(fitted, appearance=data.appearance.with_parts(data.frames.looks, names, len(data.parts)))
        return fitted

    def label(self, fitted: FittedBody, scene: CompleteScene | None, share: float) -> tuple[_Progress, float]:
        """The E-step, in which the best `share` of the frames vote. Also returns the mean log ratio against clutter."""
        frames = self.data.frames
        scene = learning_scene(fitted, frames, KNOWN_SCENE, scene)
        tracklet = self.data.tracklets.of_point
        run = run_recipe(Search(beam=32, margin=10), fitted, frames, scene, bursts=False, tracklet=tracklet)
        presence = estimate_presence(run)
        objective = float(run.log_ratio(presence).mean())
        if share == 1:
            scene = KNOWN_SCENE.over(refit_scene(fitted, run, scene, presence))
        return _Progress(self._vote(run, share), fitted, scene, min(1.0, GROWTH * share)), objective

    def _vote(self, run: Run, share: float) -> np.ndarray:
        data = self.data
        odds = run.summary.log_odds
        tracklets = data.tracklets
        frame = data.frames.frame_of_point
        voters = np.flatnonzero((run.holds_body & (odds >= np.quantile(odds, 1 - share)) | data.labeled)[frame])
        marginal = np.where(
            data.given[:, None] == np.arange(len(data.parts)), np.float32(1), run.summary.marginal * data.open
        )
        probability = np.zeros((len(tracklets), len(data.parts) + 1), np.float32)
        voting = tracklets.of_point[voters]
        add_marginals(probability, marginal[voters], voting, np.zeros_like(voters))
        order = pool(probability, np.bincount(voting, minlength=len(tracklets)))
        verdict = decide(probability, order, tracklets.spans[0], tracklets.spans[1], len(data.frames))
        return data.with_given(self._revived(verdict, run, np.unique(frame[voters]), share)[tracklets.of_point])

    def _revived(self, verdict: np.ndarray, run: Run, voting: np.ndarray, share: float) -> np.ndarray:
        """Move the weakest part to a tracklet that no part has, if that one is seen more often around its time."""
        data = self.data
        (first, last, length) = self.data.tracklets.spans
        named = np.isin(np.arange(len(data.parts)), verdict)
        seen = named * (run.summary.best[voting] >= 0).sum(0) / max(1, len(voting))
        weakest = seen.argmin()
        free = np.flatnonzero((verdict == CLUTTER) & data.plausible)
        enough = WEAK * np.median(seen) if share < 1 else 0.05
        if not len(free) or weakest < data.named or seen[weakest] >= enough:
            return verdict
        covered = np.searchsorted(voting, last[free], "right") - np.searchsorted(voting, first[free])
        if covered.max() < 2 or length[free[covered.argmax()]] < length[verdict == weakest].max(initial=0) / 2:
            return verdict
        verdict = np.where(verdict == weakest, CLUTTER, verdict)
        verdict[free[covered.argmax()]] = weakest
        return verdict
