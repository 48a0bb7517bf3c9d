"""A model's density over its continuous sites, with the discrete ones summed out: its mode, and draws around that."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import block_diag, csr_array, diags_array, vstack
from scipy.sparse.csgraph import connected_components
from scipy.stats import median_abs_deviation
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.replay import Replay
from pgm_motion.errors import ImpossibleEvidence
from pgm_motion.inference.chains.continuous import ContinuousSites, potential_of
from pgm_motion.inference.chains.nuts import Potential
from pgm_motion.inference.chains.stacked_draw import Stacking
from pgm_motion.inference.chains.table_chain import summed_out
from pgm_motion.inference.tracer.tracing import Tracing

MOST_MEASURED = 10_000  # coordinates whose curvature is measured
MOST_CURVED = 600  # of them that interact
DIFFERENCE = 1e-5  # of a prior's width
MOST_CLIMBED = 300  # steps of L-BFGS
_IN_PYRO = threading.RLock()  # its handlers are on one stack for all threads
Values = dict[str, Tensor]


class Marginal:
    """The sites are one unconstrained vector, the `position`. The model is recorded once, and replayed."""

    def __init__(self, call: Callable[[], Any], *, compiled: bool = True) -> None:
        self.tracing = Tracing(call)
        self.tracing.structure.check_plates()
        summed_out(self.tracing.graph)  # which checks its tables, as must be done before they are recorded
        self.sites = ContinuousSites(self.tracing, self.tracing.free)
        self.replay = Replay(self._outputs, [self.sites.vector], refusal="" if compiled else "compiled=False")

    @property
    def is_taped(self) -> bool:
        """Whether a tape holds at all values, so that Pyro need not run again."""
        return any(not program.may_branch and not program.is_random for program in self.replay.programs)

    def potential(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log density, and its gradient."""
        return potential_of(self.replay, position, np.empty(0))

    def values_at(self, position: np.ndarray) -> Values:
        return Stacking(self.sites.like).named(self.replay(position).output(1))

    def likeliest(self, starts: Sequence[Mapping[str, Tensor]]) -> np.ndarray:
        """A site that a start lacks, or has outside its range, is drawn from its prior."""
        positions = [position for start in starts for position in self.sites.positions_around(start)]
        heights = np.nan_to_num([self.potential(position)[0] for position in positions], nan=np.inf, posinf=np.inf)
        if not np.isfinite(heights.min()):
            raise ImpossibleEvidence("the data have no finite density under the model, at any start")
        return positions[heights.argmin()]

    def mode_from(self, start: np.ndarray) -> "Standardised":
        """The density around the nearest mode."""
        around = self.around(start)
        climbed = minimize(around.bounded, 0 * start, jac=True, method="L-BFGS-B", options={"maxiter": MOST_CLIMBED})
        return self.around(around.position_of(climbed.x))

    def around(self, position: np.ndarray) -> "Standardised":
        return Standardised.at(self.potential, position, self._prior_widths())

    def _prior_widths(self) -> np.ndarray:
        widths = median_abs_deviation(self.sites.positions_around({}), scale="normal")
        return np.where(np.isfinite(widths) & (widths > 0), widths, 1.0)

    def _outputs(self) -> list[Tensor]:
        with _IN_PYRO:
            values, stretch = self.sites.constrained()
            return [-stretch - summed_out(self.tracing.graph_at(values)), flattened(list(values.values()))]


@dataclass(frozen=True, eq=False)
class Standardised:
    """A potential in coordinates in which it is about that of a standard normal: Laplace's approximation."""

    original: Potential
    centre: np.ndarray
    basis: Any  # a matrix, dense or sparse

    @classmethod
    def at(cls, potential: Potential, centre: np.ndarray, widths: np.ndarray) -> Self:
        """No direction is taken to be wider than the priors, whose `widths` stand alone where too many interact."""
        curvature = _curvature(potential, centre, widths)
        members = [] if curvature is None else _interacting(curvature)
        if curvature is None or max(map(len, members)) > MOST_CURVED:
            return cls(potential, centre, diags_array(widths))
        roots = [_inverse_root(curvature[own][:, own].toarray()) for own in members]
        basis = diags_array(widths) @ block_diag(roots, "csr")[np.argsort(np.concatenate(members))]
        return cls(potential, centre, basis if len(centre) > MOST_CURVED else basis.toarray())

    @property
    def height(self) -> float:
        return self.original(self.centre)[0]

    def position_of(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + self.basis @ standard

    def potential(self, standard: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.original(self.position_of(standard))
        return value, self.basis.T @ gradient

    def bounded(self, standard: np.ndarray) -> tuple[float, np.ndarray]:
        """For optimisers, which give up at infinity: where there is no density, a steep slope leads back."""
        value, gradient = self.potential(standard)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
        return self.height + standard @ standard, 2 * standard


def _curvature(potential: Potential, centre: np.ndarray, widths: np.ndarray) -> csr_array | None:
    """In units of the widths, at one gradient for each coordinate. None, if that is too many, or too many interact."""
    if len(centre) > MOST_MEASURED:
        return None
    gradient = potential(centre)[1].copy()
    rows = []
    for axis, width in enumerate(widths):
        moved = centre.copy()
        moved[axis] += DIFFERENCE * width
        change = np.nan_to_num((potential(moved)[1] - gradient) * widths / DIFFERENCE, posinf=0, neginf=0)
        if np.count_nonzero(change) > MOST_CURVED:
            return None
        rows.append(csr_array(change[None]))
    curvature = vstack(rows, "csr")
    return (curvature + curvature.T) / 2


def _interacting(curvature: csr_array) -> list[np.ndarray]:
    """The coordinates of each independent block."""
    count, group = connected_components(curvature, directed=False)
    return [np.flatnonzero(group == number) for number in range(count)]


def _inverse_root(curvature: np.ndarray) -> np.ndarray:
    sharpness, axes = np.linalg.eigh(curvature)
    return axes / np.sqrt(np.abs(sharpness).clip(1))
