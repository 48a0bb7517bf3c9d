"""What a kind of model provides, and the list of kinds."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.data.fingerprints import marks_of_points
from pgm_motion.data.formats.registry import recordings_in
from pgm_motion.data.netcdf import read_netcdf
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.recording import Recording
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.models import KINDS
from pgm_motion.models.estimation.fit_recipes import FitRecipe, as_fit_recipe
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.origin import Origin
from pgm_motion.models.schema import Model
from pgm_motion.plumbing.files import PathLike
from pgm_motion.plumbing.plugins import Registry
from pgm_motion.plumbing.progress import steps
from pgm_motion.plumbing.workers import check_cpu
from pgm_motion.posterior.page import Page, estimates, general_page

if TYPE_CHECKING:
    from pgm_motion.models.estimation.joint import Joint
    from pgm_motion.vision.drawing import Film


class Family(ABC):
    """A kind of model. `fit`, `infer`, `load`, the report and the commands know models only through this.

    Attributes:
        declaration: The class of its settings, whose `kind` is this family's name in `FAMILIES`.
        command: The one that applies it to files.
        samples_all: Whether its `joint` has all of its parameters.
    """

    declaration: type[Model]
    command = "infer"
    samples_all = True

    def find(self, sources: Sequence[Path]) -> list[Path]:
        """What a command is to read, of these files and folders."""
        return list(recordings_in(sources))

    def read(self, source: Any, fps: float | None) -> Any:
        """One recording, as `infer` takes it. What it returns must be read again unchanged."""
        return read(source, fps=fps)

    def training_data(self, sources: Any, fps: float | None) -> Any:
        """One recording or several, as `fit` takes them."""
        every = listed(sources)
        return [self.read(source, fps) for source in steps(every, "Reading", len(every))]

    @abstractmethod
    def fit(self, declaration: Any, data: Any, seed: int) -> Fitted: ...

    def joint(self, fitted: Any, data: Any, seed: int) -> "Joint":
        """The parameters and the training data as one Pyro program, given what `fit` made of them."""
        raise NotImplementedError

    def needs_joint(self, declaration: Any) -> bool:
        """Whether it declares anything that `fit` does not know of."""
        return bool(declaration.priors)

    def runs_joint(self, declaration: Model, recipe: FitRecipe | None) -> bool:
        return self.needs_joint(declaration) or bool(recipe and recipe.gives_draws)

    def marks(self, fitted: Any, data: Any) -> Iterable[np.ndarray]:
        """Hashes of what it uses of what `read` gave, by which a model knows its training data again."""
        return [marks_of_points(data)] if isinstance(data, Recording) else []

    def training_marks(self, fitted: Any, data: Any) -> Iterable[np.ndarray]:
        return (marks for recording in data for marks in self.marks(fitted, recording))

    def checked_recipe(self, declaration: Model, recipe: FitRecipe | PathLike | None) -> FitRecipe | None:
        chosen = None if recipe is None else as_fit_recipe(recipe)
        if type(self).joint is Family.joint and (declaration.priors or (chosen and chosen.gives_draws)):
            raise InputError(
                f"a model of {declaration.kind} takes no priors, and only the recipe 'em'; "
                "to give it priors, put its `program()` in a Pyro model of your own"
            )
        return chosen

    def learn(self, declaration: Model, data: Any, recipe: FitRecipe | None, seed: int) -> Fitted:
        """`fit`, and then the recipe."""
        fitted = self.fit(declaration, data, seed)
        posterior = None
        if self.runs_joint(declaration, recipe):
            from pgm_motion.models.estimation.estimating import estimate  # importing Pyro takes seconds

            fitted, posterior = estimate(self.joint(fitted, data, seed), recipe, seed)
        return fitted.with_origin(Origin.of(self.training_marks(fitted, data))._replace(posterior=posterior))

    @abstractmethod
    def restore(self, tree: xr.DataTree) -> Fitted:
        """The model that was saved as this tree."""

    def settings(self, fitted: Any, *, device: str = "cpu") -> dict[str, Any]:
        """Check the keywords of `pgm.infer` that this kind takes, and return those for `infer`."""
        check_cpu(device, "this model")
        return {}

    @abstractmethod
    def infer(self, fitted: Any, data: Any, *, draws: int | None, seed: int) -> xr.DataTree:
        """The posterior, with draws and a log likelihood unless `draws` is zero. Its attribute `kind` is ours."""

    def apply(self, fitted: Fitted, data: Any, **settings: Any) -> xr.DataTree:
        return self.without_training_score(self.infer(fitted, data, **settings), fitted, data)

    def without_training_score(self, posterior: xr.DataTree, fitted: Fitted, data: Any) -> xr.DataTree:
        """Under an estimate that was fitted to these very data, their log likelihood is no prediction."""
        is_estimate = fitted.origin.posterior is None or not self.samples_all
        if is_estimate and "log_likelihood" in posterior.children and fitted.origin.has_seen(self.marks(fitted, data)):
            del posterior["log_likelihood"]
        return posterior

    def predictions(self, posterior: xr.DataTree, draws: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
        """`posterior_predictive`, for the first `draws` of each chain, and any `observed_data` that it lacks."""
        raise InputError(f"a posterior of {self.declaration.kind} cannot predict")

    def table(self, posterior: xr.DataTree) -> pd.DataFrame:
        """What the command `infer` writes."""
        return estimates(posterior)

    def page(self, posterior: xr.DataTree) -> Page:
        """What the report says."""
        return general_page(posterior)

    def film(self, posterior: xr.DataTree, video: PathLike) -> "Film":
        """What to draw over each frame of the video."""
        raise InputError(f"a posterior of {self.declaration.kind} cannot be drawn over a video")

    def program_of(self, posterior: xr.DataTree) -> Callable[[], Any]:
        """The Pyro model of which this is the posterior, bound to its recording."""
        raise InputError(f"a posterior of {self.declaration.kind} does not give its program")

    def checked_settings(self, fitted: Fitted, given: dict[str, Any]) -> dict[str, Any]:
        """A setting applies or is refused. None and False say nothing."""
        taken = inspect.signature(self.settings).parameters
        given = {name: value for name, value in given.items() if value is not None and value is not False}
        if unknown := [name for name in given if name not in taken]:
            raise InputError(f"{unknown[0]} does not apply to a model of {self.declaration.kind}")
        return self.settings(fitted, **given)


FAMILIES = Registry[Family]("pgm_motion.models", {kind: f"pgm_motion.models.{kind}:FAMILY" for kind in KINDS})


def family_of(declaration: Model) -> Family:
    if declaration.kind not in FAMILIES:
        raise InputError(f"the kind of model {declaration.kind!r} is not in `pgm.models.FAMILIES`; register it")
    return FAMILIES[declaration.kind]


def _is_array_of_paths(sources: Any) -> bool:
    return getattr(sources, "ndim", 0) == 1 and all(isinstance(item, str | os.PathLike) for item in sources)


def listed(sources: Any) -> list:
    is_one = isinstance(sources, RecordingLike | Series) or hasattr(sources, "shape")
    every = [sources] if is_one and not _is_array_of_paths(sources) else list(sources)
    if not every:
        raise InputError("no recording was given")
    return every


def open_saved(path: PathLike) -> Fitted | xr.DataTree:
    tree = read_netcdf(path)
    kind = tree.attrs["pgm_motion_kind"]
    if kind == "posterior":
        return tree
    if kind not in FAMILIES:
        raise InputError(f"{path} holds a model of {kind!r}; install the package that adds that kind")
    try:
        return FAMILIES[kind].restore(tree).with_origin(Origin.from_tree(tree))
    except (LookupError, ValueError, TypeError, StopIteration) as error:
        raise InputError(f"{path} is a damaged model file: {error}") from error


def open_model(path: PathLike, command: str | None = None) -> Any:
    """A saved model that this command can apply."""
    fitted = open_saved(path)
    if not isinstance(fitted, Fitted):
        raise InputError(f"{path} is not a model, but a posterior")
    family = family_of(fitted.declaration)
    if command not in (None, family.command):
        raise InputError(f"{path} is a model of {fitted.declaration.kind}; apply it with `pgm-motion {family.command}`")
    return fitted
