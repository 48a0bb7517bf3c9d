"""What a kind of model provides, and the list of kinds."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from pgm_motion.data.formats.registry import recordings_in
from pgm_motion.data.netcdf import read_netcdf
from pgm_motion.data.readers import RecordingLike, read
from pgm_motion.data.series import Series
from pgm_motion.errors import InputError
from pgm_motion.files import PathLike
from pgm_motion.models import KINDS
from pgm_motion.models.fitted import Fitted
from pgm_motion.models.schema import Model
from pgm_motion.plugins import Registry
from pgm_motion.posterior.page import Page, estimates, general_page
from pgm_motion.progress import steps
from pgm_motion.workers import check_cpu

if TYPE_CHECKING:
    from pgm_motion.vision.overlay import Film


class Family(ABC):
    """A kind of model. `fit`, `infer`, `load`, the report and the commands know models only through this.

    Attributes:
        declaration: The class of its settings, whose `kind` is this family's name in `FAMILIES`.
        command: The one that applies it to files.
    """

    declaration: type[Model]
    command = "infer"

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


FAMILIES = Registry[Family]("pgm_motion.models", {kind: f"pgm_motion.models.{kind}.family:FAMILY" for kind in KINDS})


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
        return FAMILIES[kind].restore(tree)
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
