"""Switching linear dynamical systems, as a kind of model."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.channels import Channels, as_channels, read_channels
from pgm_motion.data.fingerprints import marks_of_steps
from pgm_motion.data.series import columns_of
from pgm_motion.errors import InputError, suggest
from pgm_motion.models.drivers import Covariates, individuals_of, without_gaps
from pgm_motion.models.engine_recipes import EngineRecipe, as_engine
from pgm_motion.models.family import Family
from pgm_motion.models.switching.fitted_switching import FittedSwitching, stateless
from pgm_motion.models.switching.switching_declaration import SwitchingLinear
from pgm_motion.models.switching.switching_inference import bound_program, predictions, switching_tree
from pgm_motion.models.switching.switching_learning import SwitchingLearner
from pgm_motion.models.switching.switching_results import regime_table
from pgm_motion.posterior.page import Page

if TYPE_CHECKING:
    from pgm_motion.models.estimation.joint import Joint

STAYING = 0.9  # the chance with which a start of the fit keeps its regime


class SwitchingFamily(Family):
    declaration = SwitchingLinear

    def read(self, source: Any, fps: float | None) -> Channels:
        return read_channels(source, fps)

    def fit(self, declaration: SwitchingLinear, data: list[Channels], seed: int) -> FittedSwitching:
        names = data[0].names
        width = data[0].values.shape[1]
        driving = tuple(_column_of(covariate, data[0]) for covariate in declaration.covariates)
        if len(set(driving)) < len(driving) or len(driving) == width:
            raise InputError(f"covariates: name each once, and leave a column of {data[0].source} to be modelled")
        if (
            declaration.individuals
            and len(set(individuals_of(declaration.individuals, [own.source for own in data]))) < 2
        ):
            raise InputError("individuals: there must be recordings of two or more")
        tables = [as_channels(own.select(names).values, width, f"sequence {n}") for n, own in enumerate(data)]
        observed = [np.delete(table, driving, 1) for table in tables]
        given = [
            without_gaps(table[:, driving], declaration.covariates, own.source)
            for table, own in zip(tables, data, strict=True)
        ]
        covariates = Covariates.of(given, declaration.covariates)
        fitted = (
            _unfitted(declaration, observed)
            if declaration.distribution
            else SwitchingLearner.of(declaration, observed).fit(seed)
        )
        return replace(fitted, channels=names, driving=driving, covariates=covariates)

    def needs_joint(self, declaration: SwitchingLinear) -> bool:
        return bool(declaration.priors or declaration.covariates or declaration.individuals or declaration.distribution)

    def joint(self, fitted: FittedSwitching, data: list[Channels], seed: int) -> "Joint":
        from pgm_motion.models.switching.switching_joint import SwitchingJoint  # importing Pyro takes seconds

        return SwitchingJoint(fitted, [fitted.split(channels) for channels in data], seed)

    def marks(self, fitted: FittedSwitching, data: Channels) -> list[np.ndarray]:
        return [marks_of_steps(data.select(fitted.channels).values)]

    def restore(self, tree: xr.DataTree) -> FittedSwitching:
        return FittedSwitching.from_tree(tree)

    def settings(self, fitted: Any, *, recipe: Any = None, device: str = "cpu") -> dict[str, Any]:
        return super().settings(fitted, device=device) | {"engine": as_engine(recipe)}

    def infer(
        self,
        fitted: FittedSwitching,
        data: Channels,
        *,
        draws: int | None,
        seed: int,
        engine: EngineRecipe | None = None,
    ) -> xr.DataTree:
        return switching_tree(fitted, data.select(fitted.channels), engine, draws, seed)

    def program_of(self, posterior: xr.DataTree) -> Callable[[], Any]:
        return bound_program(posterior)

    def predictions(self, posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        return predictions(posterior, draws, rng)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return regime_table(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.switching.switching_page import switching_page  # Matplotlib is slow to import

        return switching_page(posterior)


def _column_of(covariate: str | int, data: Channels) -> int:
    if isinstance(covariate, int) and covariate < data.values.shape[1]:
        return covariate
    if (column := columns_of([str(covariate)], data.names)[0]) >= 0:
        return column
    hint = suggest(str(covariate), data.names) if data.names else f"give a number under {data.values.shape[1]}"
    raise InputError(f"covariates: {data.source} has no column {covariate!r}; {hint}")


def _unfitted(declaration: SwitchingLinear, observed: list[np.ndarray]) -> FittedSwitching:
    """A distribution of the user's is all learned from the joint program."""
    evenly = np.full(declaration.regimes, 1 / declaration.regimes)
    transition = STAYING * np.eye(declaration.regimes) + (1 - STAYING) * evenly
    return FittedSwitching(declaration, stateless(evenly, transition), emitted=observed[0].shape[1])


FAMILY = SwitchingFamily()
