"""Searching a recording's frames for each body, and pooling what they say over tracklets."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.bodies import identify, peel
from pgm_motion.models.body.frames.pooling import add_marginals, decide, pool
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.runs import Run, estimate_presence, run_recipe
from pgm_motion.models.body.frames.verdicts import Verdicts
from pgm_motion.models.body.lapses import LapseRates
from pgm_motion.models.body.tracklets.kept import Kept
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.models.scene import CompleteScene, Scene


@dataclass(frozen=True, eq=False)
class FrameJob:
    recipe: Recipe
    given: Scene
    tracklets: Tracklets
    seed: int

    @property
    def linked(self) -> np.ndarray | None:
        """Each point's tracklet, if any has several."""
        return self.tracklets.of_point if len(self.tracklets) < len(self.tracklets.frames.points) else None

    def search(self, fitted: FittedBody, scene: CompleteScene, draws: int, description: str) -> list[Run]:
        """Each run's `frames.rows` index the points of all frames."""
        frames = self.tracklets.frames
        numbered = replace(frames, rows=np.arange(len(frames.points)))
        search = partial(
            run_recipe,
            self.recipe,
            fitted,
            scene=scene,
            bursts=self.given.has_bursts,
            draws=draws,
            seed=self.seed,
            tracklet=self.linked,
            description=description,
        )
        return peel(search, numbered, scene.bodies, fitted.radius, scene.unit)

    def conclude(
        self, fitted: FittedBody, scene: CompleteScene, runs: list[Run], kept: Kept | None = None
    ) -> tuple[Verdicts, np.ndarray, LapseRates]:
        """Also returns the identity of each (run, frame), and the lapses that were allowed for."""
        tracklets = self.tracklets
        parts = len(fitted.parts)
        identities = scene.bodies
        numbers = [tracklets.of_point[run.frames.rows] for run in runs]
        identity = identify(runs, numbers, identities, fitted.radius)
        probability = np.zeros((len(tracklets), identities * parts + 1), np.float32)
        for layer, (run, of_point) in enumerate(zip(runs, numbers, strict=True)):
            present = run.present(self.given.presence or estimate_presence(run)) * (run.holds_body | (layer == 0))
            frame = run.frames.frame_of_point
            marginal = run.summary.marginal
            marginal *= present.astype(np.float32)[frame, None]  # in place: it is the largest array
            add_marginals(probability, marginal, of_point, (identity[layer] * parts)[frame])
        order = pool(probability, tracklets.spans[2])
        there = runs[0].present(self.given.presence) > 0.5 if self.given.presence else runs[0].holds_body
        # A tracklet gets a name only if one of its frames likely has a body.
        may_name = np.bincount(numbers[0], there[runs[0].frames.frame_of_point], len(tracklets)) > 0
        order = order[may_name[order]]
        observed = kept.observe(probability, parts) if kept else order[:0]
        order = np.append(observed, order[~np.isin(order, observed)])
        name = decide(probability, order, tracklets.spans[0], tracklets.spans[1], len(tracklets.frames))
        certain = probability[observed]
        lapses = fitted.lapses.rates_in(probability, tracklets.spans[2])
        lapses.allow_for(probability)
        probability[observed] = certain
        return Verdicts.of(tracklets, probability, name, identities), identity, lapses
