"""The action recogniser, as a kind of model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.files import PathLike
from pgm_motion.models.actions.declaration import Actions
from pgm_motion.models.actions.fitted import FittedActions
from pgm_motion.models.actions.learning import fit_actions
from pgm_motion.models.actions.matching import match_videos
from pgm_motion.models.actions.results import action_tree, class_table
from pgm_motion.models.family import Family, listed
from pgm_motion.posterior.page import Page
from pgm_motion.vision.folders import clips_by_action, clips_in
from pgm_motion.vision.overlay import Film


class ActionFamily(Family):
    declaration = Actions
    command = "classify"

    def find(self, sources: Sequence[Path]) -> list[Path]:
        return list(sources)

    def read(self, source: Any, fps: float | None) -> list[str]:
        """The clips that some videos or folders stand for."""
        return clips_in(listed(source))

    def training_data(self, sources: Any, fps: float | None) -> dict[str, list[str]]:
        """Each action's clips."""
        if fps is not None:
            raise InputError("--fps does not apply to actions, since videos have times")
        if isinstance(sources, Mapping):
            return {name: self.read(clips, None) for name, clips in sources.items()}
        folder, *further = listed(sources)
        if further:
            raise InputError("actions are learned from one folder, as DIR/<action>/<clip>")
        return clips_by_action(folder)

    def fit(self, declaration: Actions, data: dict[str, list[str]], seed: int) -> FittedActions:
        return fit_actions(declaration, data, seed)

    def restore(self, tree: xr.DataTree) -> FittedActions:
        return FittedActions.from_tree(tree)

    def infer(self, fitted: FittedActions, data: list[str], *, draws: int | None, seed: int) -> xr.DataTree:
        return action_tree(fitted, match_videos(fitted, data), draws, seed)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return class_table(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.actions.page import action_page  # Matplotlib is slow to import

        return action_page(posterior)

    def film(self, posterior: xr.DataTree, video: PathLike) -> Film:
        from pgm_motion.models.actions.overlay import action_film

        return action_film(posterior, video)


FAMILY = ActionFamily()
