"""The action recogniser (Filipovych and Ribeiro 4.2): for each action, a constellation of dynamics and poses."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from pgm_motion.models.actions.action_declaration import Actions
from pgm_motion.models.actions.repertoire import Repertoire
from pgm_motion.models.actions.weighing import Scale
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.origin import Origin

if TYPE_CHECKING:
    from pgm_motion.models.actions.action_program import ActionProgram

NO_ACTION = "no action"
NO_CLASS = "like no class"
FORMER = ("temperature", "least", "softness", "worth")
RESERVED = (NO_ACTION, NO_CLASS, "file", "action", "start", "stop", "x", "y", "time", "person")  # the tables' own words


@dataclass(frozen=True, eq=False, repr=False)
class FittedActions(Fitted):
    """Attributes:
    constellations: One for each action. They share their whitenings and clutter.
    scale: How well each matches its own clips and others.
    repertoire: None in a model of format 1.
    former: What formats 1 and 2 had in place of the scale, which is made of it.
    held_out: Each training clip's matches to a model that lacks it, and its action. They are not saved.
    """

    declaration: Actions
    names: list[str]
    constellations: list[FittedConstellation]
    scale: Scale
    repertoire: Repertoire | None
    former: dict[str, xr.Variable] = field(default_factory=dict)
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    origin: Origin = field(default=Origin(), kw_only=True)

    def describe(self) -> str:
        return f"{len(self.names)} actions ({', '.join(self.names)})"

    @property
    def by_name(self) -> dict[str, FittedConstellation]:
        return dict(zip(self.names, self.constellations, strict=True))

    def program(self, *, span: Any = None) -> "ActionProgram":
        """`span` is an (action, measure) tensor to take the place of the scale's."""
        from pgm_motion.models.actions.action_program import ActionProgram  # importing Pyro takes seconds

        return ActionProgram(self.scale, span)

    def simulate(self, clips: int, /, *, seed: int = 0) -> np.ndarray:
        """Draw the (clip, action, measure) matches of some clips. Each constellation simulates its own points."""
        from pgm_motion.models.sites import seeded

        with seeded(seed):
            return self.program()(clips).numpy()

    def parameters(self) -> xr.DataTree:
        variables: dict[str, Any] = {**self.scale.variables(), **self.former}
        if self.repertoire:
            variables["words"] = (("word", "flow"), self.repertoire.words)
            variables["usage"] = (("action", "word"), self.repertoire.usage)
        root = xr.Dataset(variables, {"action": self.names})
        return xr.DataTree(
            root, {f"action_{n}": constellation.to_tree() for n, constellation in enumerate(self.constellations)}
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        saved = tree.to_dataset()
        declaration = Actions(**saved_settings(tree))
        names = [str(name) for name in saved["action"].values]
        constellations = [FittedConstellation.from_tree(tree.children[f"action_{n}"]) for n in range(len(names))]
        repertoire = Repertoire(saved["words"].values, saved["usage"].values) if "words" in saved else None
        former = {name: saved[name].variable for name in FORMER if name in saved}
        return cls(declaration, names, constellations, Scale.from_dataset(saved), repertoire, former)
