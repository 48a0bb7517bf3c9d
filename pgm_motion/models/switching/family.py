"""Switching linear dynamical systems, as a kind of model."""

from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from pgm_motion.data.channels import Channels, read_channels
from pgm_motion.models.family import Family
from pgm_motion.models.switching.declaration import SwitchingLinear
from pgm_motion.models.switching.fitted import FittedSwitching
from pgm_motion.models.switching.learning import Learner
from pgm_motion.models.switching.results import regime_table, switching_tree
from pgm_motion.posterior.page import Page


class SwitchingFamily(Family):
    declaration = SwitchingLinear

    def read(self, source: Any, fps: float | None) -> Channels:
        return read_channels(source, fps)

    def fit(self, declaration: SwitchingLinear, data: list[Channels], seed: int) -> FittedSwitching:
        names = data[0].names
        sequences = [channels.select(names).values for channels in data]
        return replace(Learner.of(declaration, sequences).fit(seed), channels=names)

    def restore(self, tree: xr.DataTree) -> FittedSwitching:
        return FittedSwitching.from_tree(tree)

    def infer(self, fitted: FittedSwitching, data: Channels, *, draws: int | None, seed: int) -> xr.DataTree:
        return switching_tree(fitted, data.select(fitted.channels), draws, seed)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return regime_table(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.switching.page import switching_page  # Matplotlib is slow to import

        return switching_page(posterior)


FAMILY = SwitchingFamily()
