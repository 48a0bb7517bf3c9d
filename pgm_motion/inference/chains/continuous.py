"""A model's continuous sites as one unconstrained vector, and the NUTS that moves it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import biject_to

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.replay import Replay
from pgm_motion.errors import ImpossibleEvidence, InputError, Untraceable
from pgm_motion.inference.chains.nuts import Nuts, NutsSettings, Potential
from pgm_motion.inference.tracer.tracing import Tracing, bounds_of

STARTS = 16  # of each kind that are tried
SPREAD = 2.0  # of the starts that are drawn evenly, as Stan's and Pyro's are
Values = dict[str, Tensor]


class ContinuousSites:
    """`vector` is the input of the functions that use `constrained`."""

    def __init__(self, tracing: Tracing, names: Sequence[str]) -> None:
        self.tracing = tracing
        self._ranges_move = _ranges_move(tracing, list(names))
        self.sites = {name: tracing.record.terms[name].site for name in names}
        self.like = {name: tracing.record.values[name] for name in names}
        self.transforms = {name: biject_to(site["fn"].support) for name, site in self.sites.items()}
        self.shapes = {name: torch.Size(self.transforms[name].inverse_shape(self.like[name].shape)) for name in names}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        like = next(iter(self.like.values()), torch.empty(0))
        self.vector = like.new_zeros(sum(self.sizes), requires_grad=True)

    def constrained(self) -> tuple[Values, Tensor]:
        """The sites' values, and the log of the volume that the transforms add."""
        pieces = dict(zip(self.sites, self._pieces(self.vector), strict=True))
        values = {}
        stretches = []

        def constrain(name: str, distribution: Any) -> Tensor:
            transform = biject_to(distribution.support)
            unconstrained = pieces[name].view(self.shapes[name]).to(self.like[name].dtype)
            values[name] = transform(unconstrained)
            stretches.append(transform.log_abs_det_jacobian(unconstrained, values[name]))
            return values[name]

        if self._ranges_move:  # so only a run of the model can say what they are
            self.tracing.run_at(self.tracing.first_values() | {name: partial(constrain, name) for name in self.sites})
        else:
            for name, site in self.sites.items():
                constrain(name, site["fn"])
        return values, flattened(stretches).sum()

    @torch.no_grad()
    def starts(self, given: Values, strategy: Callable[[Any], Tensor] | None) -> list[np.ndarray]:
        """By a strategy of Pyro's; or else some drawn evenly, and as many from the priors."""

        def by_strategy(name: str) -> Tensor:
            assert strategy
            return self.transforms[name].inv(strategy({**self.sites[name], "value": None}))

        draws = [by_strategy] if strategy else [self._evenly, self._from_prior]
        return [self._start(given, draw) for draw in draws for _ in range(STARTS)]

    @torch.no_grad()
    def positions_around(self, given: Mapping[str, Tensor]) -> list[np.ndarray]:
        """Those of the given values that lie inside their ranges, with several draws of the other sites' priors."""
        known = {name: value for name, value in given.items() if name in self.sites}
        inside = {
            name: value
            for name, value in known.items()
            if self.sites[name]["fn"].support.check(value).all() and self.transforms[name].inv(value).isfinite().all()
        }
        return [self._start(inside, self._from_prior) for _ in range(1 if len(inside) == len(self.sites) else STARTS)]

    def _start(self, given: Mapping[str, Tensor], draw: Callable[[str], Tensor]) -> np.ndarray:
        pieces = [self.transforms[name].inv(given[name]) if name in given else draw(name) for name in self.sites]
        return flattened(pieces).cpu().numpy()

    def _evenly(self, name: str) -> Tensor:
        return SPREAD * (2 * torch.rand(self.shapes[name], device=self.vector.device) - 1)

    def _from_prior(self, name: str) -> Tensor:
        try:
            return self.transforms[name].inv(self.sites[name]["fn"].sample()).expand(self.shapes[name])
        except NotImplementedError:  # an improper one
            return self._evenly(name)

    def sampler(
        self, potential: Potential, starts: list[np.ndarray], warmup: int, nuts: Mapping[str, Any], rng: Any
    ) -> Nuts:
        """From the first possible start of a strategy, or else from the likeliest."""
        possible = ((value, start) for start in starts if np.isfinite(value := _if_smooth(*potential(start))))
        best = next(possible, None) if nuts.get("init_strategy") else min(possible, key=lambda p: p[0], default=None)
        if best is None:
            raise ImpossibleEvidence("the model has no finite density at any start; give an init_strategy")
        settings = NutsSettings(**{name: nuts[name] for name in NutsSettings._fields if name in nuts})
        return Nuts(potential, best[1], warmup, settings._replace(full_mass=self._tied(settings.full_mass)), rng)

    def _tied(self, full_mass: bool | list[tuple[str, ...]]) -> Any:
        if isinstance(full_mass, bool):
            return full_mass
        if unknown := [name for block in full_mass for name in block if name not in self.sites]:
            raise InputError(f"full_mass: {unknown[0]!r} is not a site that NUTS moves")
        numbers = {name: number for number, block in enumerate(full_mass) for name in block}
        block = np.repeat([numbers.get(name, np.nan) for name in self.sites], self.sizes)
        return block[:, None] == block

    def _pieces(self, vector: Tensor) -> Sequence[Tensor]:
        return vector.split(self.sizes) if self.sizes else ()


def potential_of(replay: Replay, position: np.ndarray, others: np.ndarray) -> tuple[float, np.ndarray]:
    """A replay's first output and its gradient. It is infinite after a step too far, which NUTS calls a divergence."""
    try:
        run = replay(np.concatenate([position, others]))
    except (ImpossibleEvidence, torch.linalg.LinAlgError):
        return np.inf, position
    return float(run.output(0)[0]), run.gradient()[: len(position)]


def _ranges_move(tracing: Tracing, names: list[str]) -> bool:
    """Whether one's range depends on another, as that of `Uniform(0, top)` does."""
    bounded = [name for name in names if any(map(torch.is_tensor, bounds_of(tracing.record.terms[name])))]
    if not bounded:
        return False
    try:
        terms, provenance = tracing.tracked(tracing.free)
    except Untraceable:
        return True
    sources = provenance.of([bounds_of(terms[name]) for name in bounded])
    if counts := sources - set(names):
        raise InputError(
            f"a continuous site's range depends on {min(counts)!r}; sample it on a fixed range and rescale"
        )
    return bool(sources)


def _if_smooth(value: float, gradient: np.ndarray) -> float:
    return value if np.isfinite(gradient).all() else np.inf
