"""Fitting a layer to scores that were held out: how common each behaviour is, and how often the looks deceive."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from pgm_motion.models.movemes.teaching.layer import Layer
from pgm_motion.ops.indices import MISSING

LOOKS = 10.0  # that the chain takes at the scores in a second, over the root of a usual bout's seconds
DOUBTS = np.linspace(0.01, 1, 34)
NO_SKILL = 0.3  # the prior chance that the looks say nothing; any other doubt is as likely as the next
# Priors, each as a number of bouts.
USUAL_CONFUSION = 30.0  # that a look deceives as the others do
NO_BIAS = 30.0
EACH_UNLABELED = 3.0  # of each behaviour, among the unlabeled frames
NONE_UNLABELED = 0.5  # further ones of `none`, for each behaviour
BIAS_STEPS = 8
DESCRIPTORS_A_BOUT = 8.0  # that a bout can bear
MOST_DISTRUST = 3.0  # nats; held-out bouts that only the broad trees explain can overcome it


class HeldOut(NamedTuple):
    """Each step is scored by trees that never saw its bout."""

    scores: np.ndarray  # (step, behaviour)
    seen: np.ndarray
    state: np.ndarray  # (step,): its label, or MISSING
    bouts: int  # that are labeled: the evidence is worth that many observations

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero((self.state != MISSING) & self.seen)

    def weights(self, prevalence: np.ndarray) -> np.ndarray:
        """Of the labeled rows, so that each behaviour has that share of them."""
        state = self.state[self.rows]
        return (prevalence / np.bincount(state, minlength=len(prevalence)))[state]


class Rhythm(NamedTuple):
    """What the labels of all the recordings say of the behaviours' order and length."""

    steps: np.ndarray  # (behaviour,)
    bouts: np.ndarray
    moves: np.ndarray  # (behaviour, next behaviour)
    unlabeled: float  # steps
    is_none: np.ndarray

    def transition(self, prevalence: np.ndarray) -> np.ndarray:
        """Moves are as frequent each way, so the chain spends the share `prevalence` of its time in each state."""
        starts = prevalence * self.bouts / self.steps
        at_random = np.outer(starts, starts) / (starts.sum() - (starts[:, None] + starts) / 2)
        as_labeled = (self.moves + self.moves.T) / (2 * self.steps.sum())
        trust = self.moves.sum() / (self.moves.sum() + len(starts) ** 2)
        trust *= self.steps.sum() / (self.steps.sum() + self.unlabeled)
        leaving = (trust * as_labeled + (1 - trust) * at_random) / prevalence[:, None]
        np.fill_diagonal(leaving, 0)
        leaving /= max(1, 2 * leaving.sum(1).max())
        return leaving + np.diag(1 - leaving.sum(1))


def shares_of_kinds(scores: np.ndarray, state: np.ndarray, bouts: int, further: int) -> np.ndarray:
    """How much the broad and the plain trees count, by a logistic regression on (row, kind, behaviour) scores.

    A priori the broad ones count less, the more `further` descriptors they have for each bout.
    """
    _, kinds, behaviours = scores.shape
    expected = np.zeros(kinds + behaviours)
    expected[0] = -min(further / (DESCRIPTORS_A_BOUT * bouts), MOST_DISTRUST)
    spread = 1 - expected / 2
    weights = bouts / (behaviours * np.bincount(state))[state]

    def loss(values: np.ndarray) -> float:
        log_shares = log_softmax(np.exp(values[:kinds]) / kinds @ scores + values[kinds:], axis=1)
        return -weights @ log_shares[np.arange(len(state)), state] + (((values - expected) / spread) ** 2).sum() / 2

    return softmax(minimize(loss, expected, tol=1e-2).x[:kinds])


def calibrated(held: HeldOut, rhythm: Rhythm, rate: float) -> Layer:
    """Labeled bouts say nothing of how common each behaviour is elsewhere. With all taken as equally common, a step's
    probabilities are its likelihoods, from which the unlabeled steps give their mixture's weights.
    """
    count = len(rhythm.steps)
    temper = min(1.0, LOOKS / np.sqrt(rate * rhythm.steps.sum() / rhythm.bouts.sum()))

    def layer_for(prevalence: np.ndarray) -> Layer:
        transition = rhythm.transition(prevalence)
        layer = Layer(prevalence, transition, np.arange(count), temper, np.eye(count), prevalence, np.zeros(count))
        layer = _balanced(held, layer)
        return replace(layer, confusion=_confusion(held, layer))

    elsewhere = np.full(count, 1 / count)
    if (is_free := (held.state == MISSING) & held.seen).any():
        likelihood = layer_for(elsewhere).infer(held.scores, held.seen).shares[is_free]
        prior = EACH_UNLABELED + NONE_UNLABELED * count * rhythm.is_none
        elsewhere = _mixture_weights(likelihood[:: 1 + len(likelihood) // 5000], held.bouts, prior)
    steps = rhythm.steps + rhythm.unlabeled * elsewhere
    return layer_for(steps / steps.sum())


def precision_and_recall(held: HeldOut, layer: Layer) -> np.ndarray:
    """(behaviour, 2), were each as common among the labels as it is."""
    verdict = layer.infer(held.scores, held.seen).verdict[held.rows]
    confusion = np.zeros((layer.classes, layer.classes))
    np.add.at(confusion, (held.state[held.rows], verdict), held.weights(layer.prevalence))
    return confusion.diagonal()[:, None] / np.column_stack([confusion.sum(0), confusion.sum(1)]).clip(1e-12)


def _balanced(held: HeldOut, layer: Layer) -> Layer:
    """With the bias at which each behaviour is the look about as often as it happens. Few bouts move it less."""
    weights = held.weights(layer.prevalence)
    for step in range(BIAS_STEPS):
        given = weights @ layer.looks(held.scores, held.seen)[held.rows]
        pull = np.log(layer.prevalence / (given + 1e-4)) - layer.bias * min(NO_BIAS / held.bouts, 2)
        layer = replace(layer, bias=layer.bias + pull.clip(-1, 1) * 3 / (3 + step))
    return layer


def _confusion(held: HeldOut, layer: Layer) -> np.ndarray:
    """By EM. Its prior is centred on one doubt for all looks: the chance that a bout is of any behaviour at all."""
    state = held.state[held.rows]
    looks = layer.looks(held.scores, held.seen)[held.rows]
    weights = held.bouts * held.weights(layer.prevalence)
    right = looks[np.arange(len(state)), state]
    prior = np.where(DOUBTS < 1, (1 - NO_SKILL) / (len(DOUBTS) - 1), NO_SKILL)
    evidence = np.log(right + DOUBTS[:, None] * (layer.prevalence[state] - right)) @ weights
    doubt = softmax(np.log(prior) + evidence) @ DOUBTS
    confusion = usual = (1 - doubt) * np.eye(layer.classes) + doubt * layer.prevalence
    truth = np.eye(layer.classes)[state]
    for _ in range(10):
        share = weights / (looks * confusion.T[state]).sum(1)
        counts = confusion * ((looks * share[:, None]).T @ truth) + USUAL_CONFUSION * usual
        confusion = counts / counts.sum(1, keepdims=True)
    return confusion


def _mixture_weights(likelihood: np.ndarray, bouts: int, prior: np.ndarray) -> np.ndarray:
    """By EM. The likelihoods are only known as well as the labeled bouts tell them."""
    weights = prior / prior.sum()
    for _ in range(50):
        counts = prior + bouts * weights * (likelihood / (likelihood @ weights)[:, None]).mean(0)
        weights = counts / counts.sum()
    return weights
