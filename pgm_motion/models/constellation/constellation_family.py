"""Constellations, as a kind of model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.models.constellation.constellation_declaration import Constellation
from pgm_motion.models.constellation.constellation_learning import fit_constellation
from pgm_motion.models.constellation.constellation_results import constellation_tree
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.given import bound_program, predictions
from pgm_motion.models.engine_recipes import EngineRecipe, as_engine
from pgm_motion.models.family import Family
from pgm_motion.models.labeled.labels import labeled_points
from pgm_motion.posterior.page import Page

if TYPE_CHECKING:
    from pgm_motion.models.estimation.joint import Joint


class ConstellationFamily(Family):
    declaration = Constellation
    command = "label"
    samples_all = False

    def fit(self, declaration: Constellation, data: list[Recording], seed: int) -> FittedConstellation:
        return fit_constellation(declaration, data, np.random.default_rng(seed))

    def joint(self, fitted: FittedConstellation, data: list[Recording], seed: int) -> "Joint":
        from pgm_motion.models.constellation.constellation_joint import (
            ConstellationJoint,  # importing Pyro takes seconds
        )

        return ConstellationJoint(fitted, data, seed)

    def restore(self, tree: xr.DataTree) -> FittedConstellation:
        return FittedConstellation.from_tree(tree)

    def settings(
        self, fitted: Any, *, recipe: Any = None, single_frames: bool = True, device: str = "cpu"
    ) -> dict[str, Any]:
        """Its frames are always unrelated."""
        return super().settings(fitted, device=device) | {"engine": as_engine(recipe)}

    def infer(
        self,
        fitted: FittedConstellation,
        data: Recording,
        *,
        draws: int | None,
        seed: int,
        engine: EngineRecipe | None = None,
    ) -> xr.DataTree:
        return constellation_tree(fitted, data, engine, draws, seed)

    def program_of(self, posterior: xr.DataTree) -> Callable[[], None]:
        return bound_program(posterior)

    def predictions(self, posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        return predictions(posterior, draws, rng)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return labeled_points(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.constellation.constellation_page import (
            constellation_page,  # Matplotlib is slow to import
        )

        return constellation_page(posterior)


FAMILY = ConstellationFamily()
