"""The action recogniser, as a kind of model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.errors import InputError
from pgm_motion.models.actions.action_declaration import Actions
from pgm_motion.models.actions.action_learning import fit_actions
from pgm_motion.models.actions.action_results import action_tree, class_table
from pgm_motion.models.actions.fitted_actions import FittedActions
from pgm_motion.models.actions.scanning import match_videos
from pgm_motion.models.actions.weighing import MEASURES
from pgm_motion.models.engine_recipes import Exact, as_engine
from pgm_motion.models.family import Family, listed
from pgm_motion.plumbing.files import PathLike, digest
from pgm_motion.posterior.groups import SAMPLE, group
from pgm_motion.posterior.page import Page
from pgm_motion.vision.clips import clips_by_action, clips_in
from pgm_motion.vision.drawing import Film

if TYPE_CHECKING:
    from pgm_motion.models.estimation.joint import Joint


class ActionFamily(Family):
    declaration = Actions
    command = "classify"
    samples_all = False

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

    def joint(self, fitted: FittedActions, data: dict[str, list[str]], seed: int) -> "Joint":
        from pgm_motion.models.actions.action_joint import ActionJoint  # importing Pyro takes seconds

        return ActionJoint(fitted)

    def marks(self, fitted: FittedActions, data: list[str]) -> list[np.ndarray]:
        return [np.frombuffer(bytes.fromhex(digest(clip)), np.uint64) for clip in data]

    def training_marks(self, fitted: FittedActions, data: dict[str, list[str]]) -> list[np.ndarray]:
        return self.marks(fitted, [clip for clips in data.values() for clip in clips])

    def restore(self, tree: xr.DataTree) -> FittedActions:
        return FittedActions.from_tree(tree)

    def settings(self, fitted: Any, *, recipe: Any = None, device: str = "cpu") -> dict[str, Any]:
        """Its own enumeration is the junction tree's, and leaves nothing to approximate."""
        if (engine := as_engine(recipe)) and not isinstance(engine, Exact):
            raise InputError(f"the recipe {engine.name!r} does not serve actions, which are inferred exactly")
        return super().settings(fitted, device=device)

    def infer(self, fitted: FittedActions, data: list[str], *, draws: int | None, seed: int) -> xr.DataTree:
        return action_tree(fitted, match_videos(fitted, data), draws, seed)

    def program_of(self, posterior: xr.DataTree) -> Callable[[], Any]:
        """Of the clips in which something moves."""
        fitted, matches = _opened(posterior)
        return partial(fitted.program(), matches[~np.isnan(matches[:, 0, 0])])

    def predictions(self, posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        """Other clips of what each draw says is shown."""
        import torch  # importing it takes seconds
        from pyro import condition

        fitted, _ = _opened(posterior)
        shown = group(posterior, "posterior")["shown"].values[:, :draws]
        given = {"shown": torch.as_tensor(shown.clip(0)).reshape(-1, 1)}
        drawn = condition(fitted.program(), given)(shown.size).numpy().reshape(*shown.shape, -1, len(MEASURES))
        drawn[shown < 0] = np.nan
        variables = {name: ((*SAMPLE, "clip", "action"), drawn[..., number]) for number, name in enumerate(MEASURES)}
        return {"posterior_predictive": xr.Dataset(variables, {"action": fitted.names})}

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return class_table(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.actions.action_page import action_page  # Matplotlib is slow to import

        return action_page(posterior)

    def film(self, posterior: xr.DataTree, video: PathLike) -> Film:
        from pgm_motion.models.actions.action_overlay import action_film

        return action_film(posterior, video)


def _opened(posterior: xr.DataTree) -> tuple[FittedActions, np.ndarray]:
    if "observed_data" not in posterior.children:
        raise InputError("this posterior was saved without what its program is given; infer it again")
    matches = np.stack([group(posterior, "observed_data")[name].values for name in MEASURES], -1)
    return FittedActions.from_tree(posterior.children["model"]), matches


FAMILY = ActionFamily()
