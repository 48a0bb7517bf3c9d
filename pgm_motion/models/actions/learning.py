"""Learning actions from a few unsegmented clips of each."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logit

from pgm_motion.errors import InputError
from pgm_motion.models.actions.declaration import DEVIATION, Actions
from pgm_motion.models.actions.fitted import RESERVED, FittedActions
from pgm_motion.models.actions.matching import match, moving_spans, span_of, where_it_moves
from pgm_motion.models.actions.repertoire import Repertoire
from pgm_motion.models.constellation.fitted import FittedConstellation
from pgm_motion.models.constellation.learning import ConstellationLearner
from pgm_motion.models.constellation.messages import Part
from pgm_motion.ops.looks import Looks
from pgm_motion.progress import steps
from pgm_motion.vision.projections import Projections, projections_of
from pgm_motion.workers import for_workers, spread

MAX_ACTIONS = 200
MOST_RAISED = 1.25  # by the other actions' scales, so that one that fits loosely still knows its own clips
LEAST_DEVIATION = 0.06  # of untaught motion, on an action's scale
OF_ANOTHER_CLIP = 0.5  # an action's only clip cannot be held out, and another gets about this share of its evidence
UNTAUGHT = 0.5  # the prior chance that a clip shows an action that was not taught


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
    ones = np.ones(len(clips))
    fitted = FittedActions(declaration, list(clips), list(constellations), 1.0, ones, ones, ones, repertoire)

    def held_out(job: tuple[int, Projections, list[Part]]) -> np.ndarray:
        action, clip, parts = job
        rivals = [replace(one, parts=parts) if n == action else one for n, one in enumerate(constellations)]
        is_alone = (truth == action).sum() == 1
        others = repertoire if is_alone else repertoire.with_clip(clip, action, -1)
        overall = match(replace(fitted, constellations=rivals, repertoire=others), clip).overall
        overall[:, action] *= OF_ANOTHER_CLIP if is_alone else 1
        return overall

    jobs = zip(truth.tolist(), every, (parts for left_out in without for parts in left_out), strict=True)
    scores, resemblance = np.stack(list(steps(spread(held_out, jobs), "Calibrating", len(every))), 1)
    worth = _scale(scores, truth)[1] / _scale(resemblance, truth)[1]
    least, softness = _other_motion(scores + worth * resemblance, truth)
    return replace(fitted, temperature=_temperature(scores, truth), least=least, softness=softness, worth=worth)


def _scale(values: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each action, the (clip, action) value that other motion usually gets, and how much more its own clips get."""
    is_own = truth[:, None] == np.arange(values.shape[1])
    own = np.nanmedian(np.where(is_own, values, np.nan), axis=0)
    others = np.mean(values, axis=0, where=~is_own)
    shrunk = (own + np.median(own)) / 2  # a few clips say little of one action's own
    span = np.minimum(shrunk - others, MOST_RAISED * (own - others))
    return others, np.maximum(span, 0.1 * values.std() + 1e-6)


def _other_motion(evidence: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each clip stands for an untaught action too, by its best evidence without its own action.

    One logistic curve, on each action's scale, tells the two kinds apart. Where they lie far apart, the gap goes to the
    taught kind, since its later clips may be filmed otherwise.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    others, span = _scale(evidence, truth)
    scaled = (evidence - others) / span
    is_own = truth[:, None] == np.arange(evidence.shape[1])
    likeness = np.append(scaled[is_own], np.where(is_own, -np.inf, scaled).max(1))
    middle = likeness.mean()
    deviation = likeness.std() + 1e-6
    curve = LogisticRegression().fit((likeness[:, None] - middle) / deviation, np.repeat([1, 0], len(truth)))
    softness = deviation / max(curve.coef_.item(), 0.1)
    least = middle + softness * (logit(UNTAUGHT) - curve.intercept_.item())
    untaught = likeness[len(truth) :]
    least = min(least, untaught.mean() + 3 * max(untaught.std(), LEAST_DEVIATION))
    return others + span * least, span * softness


def _temperature(scores: np.ndarray, truth: np.ndarray) -> float:
    """The likeliest, if one more clip than these had been mistaken for its nearest rival."""
    rows = np.arange(len(truth))
    doubt = 1 / (len(truth) + 2)
    rival = np.where(truth[:, None] == np.arange(scores.shape[1]), -np.inf, scores).argmax(1)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(scores / np.exp(log_temperature), axis=1)
        return -float(((1 - doubt) * logs[rows, truth] + doubt * logs[rows, rival]).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(0, 7), method="bounded").x))
