"""Learning actions from a few unsegmented clips of each."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgm_motion.errors import InputError
from pgm_motion.models.actions.action_declaration import DEVIATION, Actions
from pgm_motion.models.actions.fitted_actions import RESERVED, FittedActions
from pgm_motion.models.actions.repertoire import Repertoire
from pgm_motion.models.actions.scanning import match, moving_spans, span_of, where_it_moves
from pgm_motion.models.actions.weighing import Scale
from pgm_motion.models.constellation.constellation_learning import ConstellationLearner
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.messages import Part
from pgm_motion.ops.looks import Looks
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import for_workers, spread
from pgm_motion.vision.projections import Projections, projections_of

MAX_ACTIONS = 200
OF_ANOTHER_CLIP = 0.5  # an action's only clip cannot be held out, and another gets about this share of its evidence


def fit_actions(declaration: Actions, named: Mapping[str, Sequence[str]], seed: int) -> FittedActions:
    """From each action's clips. One in which nothing moves is left out, with a warning."""
    if not 2 <= len(named) <= MAX_ACTIONS:
        raise InputError(
            f"there are clips of {len(named)} actions; give from 2 to {MAX_ACTIONS}, each in a folder of its own"
        )
    if taken := [name for name in named if name in RESERVED]:
        raise InputError(f"an action cannot be named {taken[0]!r}, which the results use for something else")
    files = [file for paths in named.values() for file in paths]
    features = dict(
        zip(files, steps(spread(projections_of, map(for_workers, files)), "Finding features", len(files)), strict=True)
    )
    for file in [file for file, clip in features.items() if not moving_spans(clip).any()]:
        warnings.warn(f"{file} is too short, or nothing moves in it, so it is left out", stacklevel=3)
        del features[file]
    clips = {name: [features[file] for file in paths if file in features] for name, paths in named.items()}
    if empty := [name for name, usable in clips.items() if not usable]:
        raise InputError(f"the action {empty[0]!r} has no clip in which something moves")
    return learn_actions(declaration, clips, seed)


def learn_actions(declaration: Actions, clips: Mapping[str, Sequence[Projections]], seed: int) -> FittedActions:
    """Something must move in every clip."""
    fitted, held_out, truth = learn_matching(declaration, clips, seed)
    return replace(fitted, scale=Scale.learn(held_out, truth), held_out=(held_out, truth))


def learn_matching(
    declaration: Actions, clips: Mapping[str, Sequence[Projections]], seed: int
) -> tuple[FittedActions, np.ndarray, np.ndarray]:
    """A model with no scale yet, each clip's (action, measure) matches to one that lacks it, and each clip's action."""
    plan = declaration.constellation()
    rng = np.random.default_rng(seed)
    every = [c for group in clips.values() for c in group]
    sampled = [every[n] for n in rng.permutation(len(every))[:100]]
    sample = declaration.points(sampled)
    looks = [
        Looks.learn(points.values, space.looks, space.kinds, rng)
        for points, space in zip(sample, plan.spaces.values(), strict=True)
    ]
    blank = FittedConstellation(plan, looks, [], np.array(DEVIATION))
    del sample

    def learn(job: tuple[int, Sequence[Projections]]) -> tuple[FittedConstellation, list[list[Part]]]:
        """Also returns, for each clip, the parts as the other clips' assignments alone would make them."""
        number = job[0]
        moving = [where_it_moves(clip) for clip in job[1]]
        clouds = [cloud for cloud, _ in blank.clouds(declaration.points(moving), 2 * len(moving))]
        clip = clouds[0].instance_of_point // 2
        span = np.concatenate(
            [span_of(projections, clouds[0].places[clip == n]) for n, projections in enumerate(moving)]
        )
        example = clip * (span.max() + 1) + span
        known = np.ones((len(clouds), 3), bool)
        learner = ConstellationLearner(
            plan, clouds, example, known, blank.deviation, np.random.default_rng([seed, number])
        )
        fit = learner.learn()
        others = [fit.labels[(clip[fit.labels[:, 0]] != n) | (len(moving) == 1)] for n in range(len(moving))]
        return replace(blank, parts=learner.maximise(fit.parts, fit.labels)), [
            learner.maximise(fit.parts, assignments) for assignments in others
        ]

    constellations, without = zip(
        *steps(spread(learn, enumerate(clips.values())), "Learning actions", len(clips)), strict=True
    )
    truth = np.arange(len(clips)).repeat([len(candidates) for candidates in clips.values()])
    repertoire = Repertoire.blank(sampled, len(clips), rng)
    for action, clip in zip(truth.tolist(), every, strict=True):
        repertoire = repertoire.with_clip(clip, action)
    unscaled = Scale(np.zeros(2), np.ones((len(clips), 2)), np.ones(len(clips)))
    fitted = FittedActions(declaration, list(clips), list(constellations), unscaled, repertoire)

    def held_out(job: tuple[int, Projections, list[Part]]) -> np.ndarray:
        action, clip, parts = job
        rivals = [replace(one, parts=parts) if n == action else one for n, one in enumerate(constellations)]
        is_alone = (truth == action).sum() == 1
        others = repertoire if is_alone else repertoire.with_clip(clip, action, -1)
        overall = match(replace(fitted, constellations=rivals, repertoire=others), clip).overall
        overall[action] *= OF_ANOTHER_CLIP if is_alone else 1
        return overall

    jobs = zip(truth.tolist(), every, (parts for left_out in without for parts in left_out), strict=True)
    return fitted, np.array(list(steps(spread(held_out, jobs), "Calibrating", len(every)))), truth
