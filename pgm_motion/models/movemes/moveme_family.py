"""Movemes, as a kind of model."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.fingerprints import marks_of_steps
from pgm_motion.data.series import Series, read_series
from pgm_motion.errors import InputError
from pgm_motion.models.engine_recipes import EngineRecipe, as_engine
from pgm_motion.models.estimation.fit_recipes import FitRecipe
from pgm_motion.models.family import Family
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.models.movemes.moveme_declaration import Movemes
from pgm_motion.models.movemes.moveme_inference import bound_program, segment_tree
from pgm_motion.models.movemes.moveme_predictions import predictions
from pgm_motion.models.movemes.moveme_results import segment_table
from pgm_motion.models.movemes.profiles import Profiles
from pgm_motion.posterior.page import Page

if TYPE_CHECKING:
    from pgm_motion.models.estimation.joint import Joint


class MovemeFamily(Family):
    declaration = Movemes
    command = "segment"
    samples_all = False

    def read(self, source: Any, fps: float | None) -> list[Series]:
        """Each individual of the recording."""
        if isinstance(source, list):
            return [series for part in source for series in self.read(part, fps)]
        return read_series(source, fps=fps)

    def fit(self, declaration: Movemes, data: list[list[Series]], seed: int) -> FittedMovemes:
        from pgm_motion.models.movemes.learning.levels import fit_movemes  # which `segment` does without

        fitted = fit_movemes(declaration.but(labels=None), [series for recording in data for series in recording], seed)
        return fitted.teach(data, declaration.labels) if declaration.labels else fitted

    def needs_joint(self, declaration: Movemes) -> bool:
        return bool(declaration.priors or declaration.covariates or declaration.individuals)

    def checked_recipe(self, declaration: Any, recipe: Any) -> FitRecipe | None:
        chosen = super().checked_recipe(declaration, recipe)
        if chosen and chosen.gives_draws and declaration.method != "joint":
            raise InputError(f'the recipe {chosen.name!r} serves only method = "joint"')
        return chosen

    def joint(self, fitted: FittedMovemes, data: list[list[Series]], seed: int) -> "Joint":
        from pgm_motion.models.movemes.moveme_joint import training_joint  # importing Pyro takes seconds

        return training_joint(fitted, data, seed)

    def marks(self, fitted: FittedMovemes, data: list[Series]) -> Iterator[np.ndarray]:
        return (marks_of_steps(series.values) for series in data)

    def restore(self, tree: xr.DataTree) -> FittedMovemes:
        return FittedMovemes.from_tree(tree)

    def settings(self, fitted: Any, *, recipe: Any = None, device: str = "cpu") -> dict[str, Any]:
        engine = as_engine(recipe)
        if engine and not isinstance(fitted.dictionary, Profiles):
            raise InputError(f'the recipe {engine.name!r} serves only movemes of method = "joint", fitted since 0.3.0')
        return super().settings(fitted, device=device) | {"engine": engine}

    def infer(
        self,
        fitted: FittedMovemes,
        data: list[Series],
        *,
        draws: int | None,
        seed: int,
        engine: EngineRecipe | None = None,
    ) -> xr.DataTree:
        return segment_tree(fitted, data, draws, seed, engine)

    def predictions(self, posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        return predictions(posterior, draws, rng)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return segment_table(posterior)

    def program_of(self, posterior: xr.DataTree) -> Callable[[], None]:
        return bound_program(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.movemes.moveme_page import moveme_page  # Matplotlib is slow to import

        return moveme_page(posterior)


FAMILY = MovemeFamily()
