"""What a fitted model keeps of its fit: how to know its training data again, and its parameters' posterior."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from pgm_motion.posterior.groups import CHAINS, SAMPLE

KEPT_MARKS = 128  # of each recording, so that a twentieth of it is nearly always known again
LEAST_MATCHES = 3  # fewer may be chance, where values are whole numbers
Values = dict[str, np.ndarray]


class Origin(NamedTuple):
    marks: np.ndarray = np.empty(0, np.uint64)
    posterior: xr.DataTree | None = None

    @classmethod
    def of(cls, marks: Iterable[np.ndarray]) -> Self:
        """From each training recording's."""
        return cls(np.unique(np.concatenate([np.empty(0, np.uint64), *(np.unique(own)[:KEPT_MARKS] for own in marks)])))

    def has_seen(self, marks: Iterable[np.ndarray]) -> bool:
        """Whether the model was fitted to some of these recordings, or to part of one."""
        small = (own[own <= self.marks.max(initial=0)] for own in marks)
        return any(np.isin(self.marks, own).sum() >= min(LEAST_MATCHES, len(self.marks) or 1) for own in small)

    def draws(self, count: int) -> list[Values]:
        """Of the parameters, evenly spaced: this many from each chain in turn. Without a posterior, there are none."""
        if self.posterior is None:
            return []
        sites = self.posterior["posterior"].to_dataset().transpose(*SAMPLE, ...)
        arrays = {str(name): site.values for name, site in sites.data_vars.items()}
        numbers = np.arange(count) * sites.sizes["draw"] // count
        return [{name: array[chain, n] for name, array in arrays.items()} for chain in range(CHAINS) for n in numbers]

    def relabeled(self, dim: str, labels: list[str]) -> Self:
        if self.posterior is None:
            return self
        posterior = self.posterior.copy()
        posterior["posterior"] = posterior["posterior"].to_dataset().assign_coords({dim: labels})
        return self._replace(posterior=posterior)

    def groups(self) -> dict[str, xr.DataTree]:
        """For the model's file."""
        groups = {"marks": xr.DataTree(xr.Dataset({"halves": ("half_mark", self.marks.view(np.uint32))}))}
        return groups | ({} if self.posterior is None else {"estimate": self.posterior})

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        groups = tree.children
        marks = np.asarray(groups["marks"]["halves"]).view(np.uint64) if "marks" in groups else cls().marks
        if "estimate" not in groups:
            return cls(marks)
        posterior = xr.DataTree.from_dict(
            {name: node.to_dataset() for name, node in groups["estimate"].children.items()}
        )
        posterior.attrs = groups["estimate"].attrs
        return cls(marks, posterior)
