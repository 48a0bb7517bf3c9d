"""Bodies, as a kind of model."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.body_inference import infer_body
from pgm_motion.models.body.fit_and_try import fit_audited
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.recipe import Recipe
from pgm_motion.models.body.frames.recipe_names import as_recipe
from pgm_motion.models.body.learning.discovery import fit_unlabeled
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.markers.session import peers_in
from pgm_motion.models.body.restoring import restore
from pgm_motion.models.body.reviewed import as_reviewed
from pgm_motion.models.estimation.fit_recipes import FitRecipe
from pgm_motion.models.family import Family, listed
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.labeled.labels import labeled_points
from pgm_motion.models.scene import Scene
from pgm_motion.plumbing.files import PathLike
from pgm_motion.posterior.page import Page

if TYPE_CHECKING:
    from pgm_motion.models.estimation.joint import Joint
    from pgm_motion.vision.drawing import Film


class BodyFamily(Family):
    declaration = Body
    command = "label"
    samples_all = False

    def training_data(self, sources: Any, fps: float | None) -> list[Recording]:
        every = listed(sources)
        pairs = zip(super().training_data(every, fps), every, strict=True)
        return [as_reviewed(read, Path(source)) if isinstance(source, str | Path) else read for read, source in pairs]

    def fit(self, declaration: Body, data: list[Recording], seed: int) -> FittedBody:
        learn = fit_unlabeled if isinstance(declaration.parts, int) else fit_audited
        return learn(declaration.resolved(data[0].dimensions), data, np.random.default_rng(seed))

    def learn(self, declaration: Any, data: list[Recording], recipe: FitRecipe | None, seed: int) -> Fitted:
        if self.runs_joint(declaration, recipe):
            declaration.resolved(data[0].dimensions).check_takes_priors()
        return super().learn(declaration, data, recipe, seed)

    def joint(self, fitted: Any, data: list[Recording], seed: int) -> "Joint":
        from pgm_motion.models.body.learning.body_joint import BodyJoint  # importing Pyro takes seconds

        return BodyJoint(fitted, data)

    def restore(self, tree: xr.DataTree) -> FittedBody:
        return restore(tree)

    def settings(
        self,
        fitted: FittedBody,
        *,
        recipe: Recipe | PathLike | None = None,
        scene: Scene | Mapping[str, Any] | None = None,
        single_frames: bool = False,
        keep_labels: bool = False,
        peers: Sequence[xr.DataTree] = (),
        device: str = "cpu",
    ) -> dict[str, Any]:
        chosen = as_recipe(recipe)
        chosen.check(fitted)
        given = Scene(**scene) if isinstance(scene, Mapping) else scene or Scene()
        given.check_axes(fitted.dimensions)
        if peers and (single_frames or not isinstance(fitted, MarkerBody)):
            raise InputError("peers are for the trials of a rigid body in 3D")
        return {
            "recipe": chosen.on(device),
            "given": given,
            "single_frames": single_frames,
            "keeps_names": keep_labels,
            "peers": [peer for other in peers for peer in peers_in(other, fitted.parts)],
        }

    def infer(
        self, fitted: FittedBody, data: Recording, *, draws: int | None, seed: int, **settings: Any
    ) -> xr.DataTree:
        return infer_body(fitted, data, draws=draws, seed=seed, **settings)

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        return labeled_points(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        from pgm_motion.models.body.results.body_page import body_page  # Matplotlib is slow to import

        return body_page(posterior)

    def program_of(self, posterior: xr.DataTree) -> Callable[[], Any]:
        from pgm_motion.models.body.results.bound_program import bound_program  # and so is torch

        return bound_program(posterior)

    def predictions(self, posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        from pgm_motion.models.body.results.body_predictions import predictions

        return predictions(posterior, draws)

    def film(self, posterior: xr.DataTree, video: PathLike) -> "Film":
        from pgm_motion.models.body.results.body_overlay import body_film

        return body_film(posterior)


FAMILY = BodyFamily()
