"""The action recogniser (Filipovych and Ribeiro 4.2): for each action, a constellation of dynamics and poses."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import xarray as xr

from pgm_motion.data.recording import Recording
from pgm_motion.models.actions.declaration import Actions
from pgm_motion.models.actions.repertoire import Repertoire
from pgm_motion.models.constellation.fitted import FittedConstellation
from pgm_motion.models.fitted import Fitted, saved_settings
from pgm_motion.models.origin import Origin

if TYPE_CHECKING:
    from pgm_motion.models.actions.program import ActionProgram

NO_ACTION = "no action"
NO_CLASS = "like no class"
RESERVED = (NO_ACTION, NO_CLASS, "file", "action", "start", "stop", "x", "y", "time", "person")  # the tables' own words


@dataclass(frozen=True, eq=False, repr=False)
class FittedActions(Fitted):
    """Attributes:
    constellations: One for each action. They share their whitenings and clutter.
    temperature: By which scores are divided to give probabilities.
    least: For each action, the evidence at which a clip is as likely to show some other motion.
    softness: For each action, the further evidence that raises the log odds against that by one.
    worth: For each action, of resemblance to its repertoire. The evidence is a score plus this much of that.
    repertoire: None in a model of format 1.
    """

    declaration: Actions
    names: list[str]
    constellations: list[FittedConstellation]
    temperature: float
    least: np.ndarray
    softness: np.ndarray
    worth: np.ndarray
    repertoire: Repertoire | None
    origin: Origin = field(default=Origin(), kw_only=True)

    def describe(self) -> str:
        return f"{len(self.names)} actions ({', '.join(self.names)})"

    @property
    def by_name(self) -> dict[str, FittedConstellation]:
        return dict(zip(self.names, self.constellations, strict=True))

    def log_odds_of_a_class(self, scores: np.ndarray, resemblance: np.ndarray) -> np.ndarray:
        """For each row of (clip, action) scores: that it shows its best action, and not one that was never taught."""
        best = np.nan_to_num(scores).argmax(1)
        return ((scores + self.worth * resemblance - self.least) / self.softness)[np.arange(len(best)), best]

    def program(self) -> "ActionProgram":
        from pgm_motion.models.actions.program import ActionProgram  # importing Pyro takes seconds

        return ActionProgram(self.by_name)

    def simulate(self, spans: int, /, *, seed: int = 0) -> Recording:
        """Draw the features of some spans, one to a frame, each with the `action` that it shows. They are no video."""
        return self.program().simulate(spans, seed)

    def parameters(self) -> xr.DataTree:
        variables: dict[str, tuple] = {
            "least": ("action", self.least),
            "softness": ("action", self.softness),
            "worth": ("action", self.worth),
            "temperature": ((), self.temperature),
        }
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
        temperature = float(saved["temperature"])
        softness = saved["softness"].values if "softness" in saved else np.full(len(names), temperature)
        worth = saved["worth"].values if "worth" in saved else np.zeros(len(names))
        repertoire = Repertoire(saved["words"].values, saved["usage"].values) if "words" in saved else None
        return cls(declaration, names, constellations, temperature, saved["least"].values, softness, worth, repertoire)
