"""Movemes, as a kind of model."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import xarray as xr

from pgm_motion.data.series import Series, read_series
from pgm_motion.models.family import Family
from pgm_motion.models.movemes.declaration import Movemes
from pgm_motion.models.movemes.fitted import FittedMovemes
from pgm_motion.models.movemes.inferring import bound_program, segment_tree
from pgm_motion.models.movemes.results import segment_table
from pgm_motion.posterior.page import Page


class MovemeFamily(Family):
    declaration = Movemes
    command = "segment"

    def read(self, source: Any, fps: float | None) -> list[Series]:
        """Each individual of the recording."""
        if isinstance(source, list):
            return [series for part in source for series in self.read(part, fps)]
        return read_series(source, fps=fps)

    def fit(self, declaration: Movemes, data: list[list[Series]], seed: int) -> FittedMovemes:
        from pgm_motion.models.movemes.learning.levels import fit_movemes  # which `segment` does without

        fitted = fit_movemes(declaration.but(labels=None), [series for recording in data for series in recording], seed)
        return fitted.teach(data, declaration.labels) if declaration.labels else fitted

    def restore(self, tree: xr.DataTree) -> FittedMovemes:
        return FittedMovemes.from_tree(tree)

    def infer(self, fitted: FittedMovemes, data: list[Series], *, draws: int | None, seed: int) -> xr.DataTree:
        return segment_tree(fitted, data, draws, seed)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return segment_table(posterior)

    def program_of(self, posterior: xr.DataTree) -> Callable[[], None]:
        return bound_program(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.movemes.page import moveme_page  # Matplotlib is slow to import

        return moveme_page(posterior)


FAMILY = MovemeFamily()
