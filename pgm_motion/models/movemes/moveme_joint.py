"""The tilts of movemes' transitions and the training recordings, as one Pyro program."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models.drivers import OWN, Covariates, individuals_of, tilt
from pgm_motion.models.estimation.joint import Joint, Priors, Values
from pgm_motion.models.estimation.tilt_priors import tilt_dims, tilt_priors
from pgm_motion.models.movemes.encoder import SeenFeatures
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.profiles import Profiles
from pgm_motion.models.movemes.tilting import DIMS, LearnedTilts, Tilt, covariates_of


class Animal(NamedTuple):
    """One individual of one recording."""

    observed: SeenFeatures
    covariates: np.ndarray  # (step, covariate), from their means
    name: str


class MovemeJoint(Joint):
    """It is given a draw of the hidden path, since summing that out would take a pass over the data for each gradient.

    Each round draws the path anew under the last one's parameters, as stochastic EM does, and so does each chain.
    """

    fitted: FittedMovemes
    rounds = 4
    is_compiled = False  # its few large tensors are quicker in torch

    def __init__(self, fitted: FittedMovemes, animals: Sequence[Animal], rng: np.random.Generator) -> None:
        assert isinstance(fitted.dictionary, Profiles) and fitted.tilting
        declaration = fitted.declaration
        self.fitted = fitted
        self.profiles = fitted.dictionary
        self.animals = animals
        self.has_mode = not declaration.individuals
        individuals = list(dict.fromkeys(animal.name for animal in animals))
        self.owners = [individuals.index(animal.name) for animal in animals]
        movemes = self.profiles.classes
        usual = {"bias": dist.Normal(torch.zeros(movemes, dtype=torch.float64), 1.0)}
        usual |= tilt_priors(
            fitted.tilting.covariates.deviation, len(individuals) * bool(declaration.individuals), movemes
        )
        self.priors = Priors(declaration.priors, usual)
        self.dims = tilt_dims("moveme") | DIMS
        self.coords = {"moveme": fitted.names, "covariate": declaration.covariates, "individual": individuals}
        self.start = {name: prior.mean for name, prior in usual.items()}
        self.start |= {name: torch.as_tensor(values) for name, values in fitted.tilting.values.items()}
        self._draw_path(rng)

    def _draw_path(self, rng: np.random.Generator) -> None:
        profiles = self.profiles
        values = {name: value.numpy() for name, value in (self.start | self.priors.fixed).items()}
        moves = []
        for animal, owner in zip(self.animals, self.owners, strict=True):
            own = values | ({OWN: values[OWN][[owner]]} if OWN in values else {})
            step, left, entered = profiles.bouts_in(
                profiles.draw_states(animal.observed, Tilt(own, animal.covariates), rng)
            )
            moves.append((animal.covariates[step], np.full(len(step), owner), left, profiles.moveme.ravel()[entered]))
        self.covariates, self.individual, self.left, self.following = (
            torch.as_tensor(np.concatenate(own)) for own in zip(*moves, strict=True)
        )
        to_movemes = profiles.moves.onward() @ np.eye(profiles.classes)[profiles.moveme.ravel()]
        self.log_untilted = torch.as_tensor(to_movemes).log()[self.left]

    def __call__(self) -> None:
        values = self.priors.sample()
        logits = self.log_untilted + values["bias"] + tilt(values, self.covariates, self.individual)
        pyro.factor("next", logits.log_softmax(-1)[torch.arange(len(logits)), self.following].sum())

    def starts(self) -> Iterator[list[Values]]:
        yield [self.start]

    def again(self, values: Values, rng: np.random.Generator) -> Self:
        further = copy(self)
        further.start = self.start | values
        further._draw_path(rng)
        return further

    def presented(self, values: Values) -> Values:
        """Adding one number to all movemes changes nothing, so each is given against their mean."""
        return {name: own - own.mean(-1, keepdim=True) if own.dim() else own for name, own in values.items()}

    def fitted_at(self, values: Values) -> FittedMovemes:
        assert self.fitted.tilting
        shared = {name: own.numpy().copy() for name, own in (values | self.priors.fixed).items() if name != OWN}
        return replace(self.fitted, tilting=self.fitted.tilting._replace(values=shared))


def training_joint(fitted: FittedMovemes, recordings: Sequence[Sequence[Series]], seed: int) -> MovemeJoint:
    declaration = fitted.declaration
    encoder = fitted.encoder
    owners = individuals_of(declaration.individuals, [individuals[0].source for individuals in recordings])
    animals = []
    for owner, individuals in zip(owners, recordings, strict=True):
        for series in individuals:
            steps = encoder.steps(series)
            covariates = covariates_of(declaration.covariates, encoder, series, steps)
            animals.append(Animal(encoder.observed(steps), covariates, f"{owner} {series.individual}".strip()))
    if declaration.individuals and len({animal.name for animal in animals}) < 2:
        raise InputError("individuals: there must be recordings of two or more")
    usual = Covariates.of([animal.covariates for animal in animals], declaration.covariates)
    centred = [animal._replace(covariates=animal.covariates - usual.mean) for animal in animals]
    return MovemeJoint(replace(fitted, tilting=LearnedTilts(usual, {})), centred, np.random.default_rng(seed))
