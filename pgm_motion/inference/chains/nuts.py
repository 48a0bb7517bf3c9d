"""The No-U-Turn sampler on one flat vector (Hoffman and Gelman 2014; multinomial, as in Betancourt 2017)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pyro.ops.dual_averaging import DualAveraging

Potential = Callable[[np.ndarray], tuple[float, np.ndarray]]  # and its gradient
DIVERGENCE = 1000.0  # an error of the energy
FIRST_BUFFER, FIRST_WINDOW, LAST_BUFFER = 30, 15, 50  # draws of warm-up: each window is twice the last
SHRINKAGE = 5  # draws' worth of trust in a diagonal mass


class NutsSettings(NamedTuple):
    """Named as Pyro's are. `full_mass` may mark which pairs of coordinates it ties."""

    step_size: float = 1.0
    adapt_step_size: bool = True
    adapt_mass_matrix: bool = True
    full_mass: Any = False
    target_accept_prob: float = 0.8
    max_tree_depth: int = 10


class _PhasePoint(NamedTuple):
    position: np.ndarray
    momentum: np.ndarray
    velocity: np.ndarray
    gradient: np.ndarray
    potential: float


class _Trajectory(NamedTuple):
    """A stretch of the trajectory, from `near` to `far` in the direction in which it was built."""

    near: _PhasePoint
    far: _PhasePoint
    momentum: np.ndarray  # summed
    log_weight: float
    chosen: _PhasePoint


class Nuts:
    """It adapts during its first `warmup` draws. `divergences` lists the later ones that diverged."""

    def __init__(
        self, potential: Potential, start: np.ndarray, warmup: int, settings: NutsSettings, rng: np.random.Generator
    ) -> None:
        self.potential = potential
        self.position = start
        self.warmup = warmup
        self.settings = settings
        self.rng = rng
        self.step_size = float(settings.step_size)
        self.divergences: list[int] = []
        self.draws = 0
        self.moves = 0  # after the warm-up
        self._window_ends = _window_ends(warmup) if settings.adapt_mass_matrix else []
        self._window: list[tuple[np.ndarray, np.ndarray]] = []
        self._set_covariance(np.ones(len(start)))
        self.refresh()
        self._restart_step_size()

    def refresh(self) -> None:
        """Call this when the potential has changed."""
        self._potential, self._gradient = self.potential(self.position)

    @property
    def height(self) -> float:
        """The potential at its position."""
        return self._potential

    def advance(self) -> None:
        with np.errstate(all="ignore"):
            chosen = self._trajectory()
        self.moves += self.draws >= self.warmup and chosen.position is not self.position
        self.position, _, _, self._gradient, self._potential = chosen
        self.draws += 1
        if self.draws <= self.warmup:
            self._adapt()
        elif self._diverged:
            self.divergences.append(self.draws - self.warmup - 1)

    def diagnostics(self) -> dict[str, Any]:
        """Named as Pyro's are."""
        return {"divergences": self.divergences, "acceptance rate": self.moves / max(1, self.draws - self.warmup)}

    def _trajectory(self) -> _PhasePoint:
        chosen = start = self._kicked()
        self._energy = _energy_of(start)
        self._acceptance = 0.0
        self._steps = 0
        self._diverged = False
        tree = _Trajectory(start, start, start.momentum, 0.0, start)
        step = self.step_size
        for depth in range(self.settings.max_tree_depth):
            if self.rng.random() < 0.5:
                tree = tree._replace(near=tree.far, far=tree.near)
                step = -step
            further = self._built(tree.far, step, depth)
            if further is None:
                break
            if math.log(1 - self.rng.random()) < further.log_weight - tree.log_weight:
                chosen = further.chosen
            if (joined := _joined(tree, further, chosen)) is None:
                break
            tree = joined
        return chosen

    def _built(self, start: _PhasePoint, step: float, depth: int) -> _Trajectory | None:
        """None if it diverges or turns back."""
        if not depth:
            point = self._leapfrog(start, step)
            gain = self._energy - _energy_of(point)
            self._steps += 1
            if not -DIVERGENCE < gain < math.inf:
                self._diverged = True
                return None
            self._acceptance += math.exp(min(gain, 0))
            return _Trajectory(point, point, point.momentum, gain, point)
        first = self._built(start, step, depth - 1)
        second = first and self._built(first.far, step, depth - 1)
        if first is None or second is None:
            return None
        share = math.exp(second.log_weight - _log_sum(first.log_weight, second.log_weight))
        return _joined(first, second, second.chosen if self.rng.random() < share else first.chosen)

    def _leapfrog(self, point: _PhasePoint, step: float) -> _PhasePoint:
        momentum = point.momentum - step / 2 * point.gradient
        position = point.position + step * self._times_covariance(momentum)
        potential, gradient = self.potential(position)
        momentum -= step / 2 * gradient
        return _PhasePoint(position, momentum, self._times_covariance(momentum), gradient, potential)

    def _kicked(self) -> _PhasePoint:
        momentum = self._times_mass_root(self.rng.standard_normal(len(self.position)))
        return _PhasePoint(self.position, momentum, self._times_covariance(momentum), self._gradient, self._potential)

    def _set_covariance(self, covariance: np.ndarray) -> None:
        """The inverse of the mass: a matrix, or its diagonal."""
        if covariance.ndim == 1:
            self._times_covariance: Any = covariance.__mul__
            self._times_mass_root: Any = (covariance**-0.5).__mul__
        else:
            self._times_covariance = covariance.dot
            self._times_mass_root = np.linalg.inv(np.linalg.cholesky(covariance)).T.dot

    def _adapt(self) -> None:
        if self.settings.adapt_step_size:
            self._averaging.step(self.settings.target_accept_prob - self._acceptance / self._steps)
            latest, averaged = self._averaging.get_state()
            self.step_size = math.exp(min(averaged if self.draws == self.warmup else latest, 100))
        if self._window_ends and self.draws > self._window_ends[0]:
            self._window.append((self.position, self._gradient))
        if self.draws in self._window_ends[1:]:
            positions, gradients = np.array(self._window).swapaxes(0, 1)
            self._set_covariance(_covariance_of(positions, gradients, self.settings.full_mass))
            self._window = []
            self._restart_step_size()

    def _restart_step_size(self) -> None:
        """Double or halve it until one step's acceptance crosses a half."""

        def is_accepted() -> bool:
            with np.errstate(all="ignore"):
                return _energy_of(start) - _energy_of(self._leapfrog(start, self.step_size)) > math.log(0.5)

        if self.settings.adapt_step_size:
            start = self._kicked()
            grows = is_accepted()
            while 1e-10 < self.step_size < 1e10 and is_accepted() == grows:
                self.step_size *= 2 if grows else 0.5
            self._averaging = DualAveraging(prox_center=math.log(10 * self.step_size))


def _energy_of(point: _PhasePoint) -> float:
    return point.potential + float(point.momentum.dot(point.velocity)) / 2


def _log_sum(one: float, two: float) -> float:
    return max(one, two) + math.log1p(math.exp(-abs(one - two)))


def _joined(first: _Trajectory, second: _Trajectory, chosen: _PhasePoint) -> _Trajectory | None:
    """None if the whole turns back, or either half with the next point of the other."""
    momentum = first.momentum + second.momentum
    if _turns(first.near, second.far, momentum):
        return None
    if first.near is not first.far and (
        _turns(first.near, second.near, first.momentum + second.near.momentum)
        or _turns(first.far, second.far, second.momentum + first.far.momentum)
    ):
        return None
    return _Trajectory(first.near, second.far, momentum, _log_sum(first.log_weight, second.log_weight), chosen)


def _turns(one: _PhasePoint, two: _PhasePoint, momentum: np.ndarray) -> bool:
    return one.velocity.dot(momentum) <= 0 or two.velocity.dot(momentum) <= 0


def _window_ends(warmup: int) -> list[int]:
    """The draw after which the first window starts, and that at which each ends."""
    last = warmup - min(LAST_BUFFER, warmup // 5)
    ends = [min(FIRST_BUFFER, warmup // 6)]
    size = FIRST_WINDOW
    while ends[-1] + 3 * size <= last:
        ends.append(ends[-1] + size)
        size *= 2
    return [*ends, last] if last - ends[-1] >= FIRST_WINDOW else []


def _covariance_of(positions: np.ndarray, gradients: np.ndarray, full_mass: Any) -> np.ndarray:
    """The gradients' spread is the inverse of the positions', and tells it from far fewer draws (Seyboldt et al.)."""
    tiny = 1e-20
    variances = np.sqrt((positions.var(0) + tiny) / (gradients.var(0) + tiny))
    if full_mass is False:
        return variances
    tied = np.atleast_2d(np.cov(positions.T)) * (full_mass | np.eye(len(variances), dtype=bool))
    return (len(positions) * tied + SHRINKAGE * np.diag(variances)) / (len(positions) + SHRINKAGE)
