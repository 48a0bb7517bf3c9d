"""What each moveme looks like: its bouts, stretched to one length and seen from one side."""

import numpy as np
import xarray as xr

from pgm_motion.posterior.groups import group

MOMENTS = 12  # into which a bout is divided
MOST_BOUTS = 200


class BoutSteps:
    """One individual's bouts, in the model's steps."""

    def __init__(self, posterior: xr.DataTree, individual: int) -> None:
        self.steps = group(posterior, "steps").isel(individual=individual)
        self.up = int(posterior.attrs["up"])
        self.labels = self.steps["moveme"].where(self.steps.get("known", True), -1).values  # -1 for no verdict
        self.names = self.steps["moveme_name"].values
        self.edges = np.flatnonzero(np.r_[True, np.diff(self.labels) != 0, True])
        self.kind = self.labels[self.edges[:-1]]
        self.seconds = np.diff(self.edges) / posterior.attrs["rate"]
        self.usage = np.bincount(self.labels + 1, minlength=len(self.names) + 1)[1:] / max((self.labels >= 0).sum(), 1)
        self.used = np.argsort(-self.usage, kind="stable")[: np.count_nonzero(self.usage)]
        self.posture = self.steps["posture"].values

    def examples(self, moveme: int) -> np.ndarray:
        """Its bouts as (bout, moment, part, axis), those of the most typical length first."""
        bouts = np.flatnonzero(self.kind == moveme)
        bouts = bouts[np.abs(self.seconds[bouts] - np.median(self.seconds[bouts])).argsort(kind="stable")[:MOST_BOUTS]]
        at = np.linspace(self.edges[bouts], self.edges[bouts + 1] - 1, MOMENTS).T.round().astype(int)
        return self.posture[at] + self._way(at)[:, :, None]

    def _way(self, at: np.ndarray) -> np.ndarray:
        """(bout, moment, axis): how far the middle has come, as seen from where the bout starts."""
        if not self.steps.sizes.get("middle_axis"):
            return np.zeros((*at.shape, 1))
        radius = np.sqrt((self.posture[at].mean((0, 1)) ** 2).sum(1).mean())
        middle = self.steps["middle"].values[at]
        way = radius * (middle - middle[:, :1])
        ground = [axis for axis in range(3) if axis != self.up]
        flat = way[..., ground] @ [1, 1j] * (self.steps["heading"].values[at[:, :1]] @ [1, -1j])
        way[..., ground] = np.stack([flat.real, flat.imag], -1)
        return way


def mean_bouts(posterior: xr.DataTree) -> xr.Dataset:
    """Each moveme's mean `path`, over all individuals, and the number of `bouts` behind it."""
    saved = group(posterior, "steps")
    total = np.zeros((saved.sizes["moveme_name"], MOMENTS, saved.sizes["name"], saved.sizes["axis"]))
    count = np.zeros(len(total))
    for individual in range(saved.sizes["individual"]):
        runs = BoutSteps(posterior, individual)
        for moveme in runs.used:
            examples = runs.examples(moveme)
            total[moveme] += examples.sum(0)
            count[moveme] += len(examples)
    path = ("moveme", "moment", "name", "axis"), total / count.clip(1)[:, None, None, None]
    coordinates = {"moveme": saved["moveme_name"].values, "name": saved["name"].values}
    return xr.Dataset({"path": path, "bouts": ("moveme", count)}, coordinates, {"up": int(posterior.attrs["up"])})


def seen_flat(bouts: np.ndarray, up: int) -> np.ndarray:
    """(..., moment, part, axis) as (..., xy). 3D is seen across its main motion, and a channel's x is the moment."""
    if bouts.shape[-1] == 1:
        return np.concatenate([np.broadcast_to(np.arange(MOMENTS)[:, None, None], bouts.shape), bouts], -1)
    if bouts.shape[-1] == 2:
        return bouts
    flat = np.delete(bouts, up, -1)
    motion = flat - flat[..., :1, :, :]
    across = np.linalg.svd(motion.reshape(-1, 2), full_matrices=False)[2][0]
    return np.stack([flat @ across, bouts[..., up]], -1)
