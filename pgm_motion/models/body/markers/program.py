"""The trial's model as a Pyro program. `chain` scores the same density, as a ratio against no body."""

import math
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions import constraints
from torch import Tensor

from pgm_motion.models.body.markers import densities, template
from pgm_motion.models.body.markers.chain import State
from pgm_motion.models.body.markers.evidence import Evidence
from pgm_motion.models.body.markers.spacing import mean_twist
from pgm_motion.models.body.markers.template import ELSEWHERE, FAR, SPARE, Template
from pgm_motion.ops.indices import MISSING


class TrialProgram:
    """One body among some tracks. Call it with `Evidence`, whose ties and corners say which sites there are.

    The latent sites are `session`, `size`, `mirrored`, and for each track `state_<track>`: four times its place plus
    its placement, or the last value if it is elsewhere. Every tie has `linked_<tie>`.

    `labels` is (track, part + 1): the log likelihood of what each track was called, by a person, the input or the
    search of single frames, if it is that part or none. That it was so called is the observed site `called_<track>`.
    """

    def __init__(self, model: Template) -> None:
        self.template = model
        self.parts = len(model.distance)
        states = torch.arange(self.parts * ELSEWHERE + 1)
        self.place = (states // ELSEWHERE).clamp(max=self.parts - 1)
        self.placement = torch.where(states == states[-1], ELSEWHERE, states % ELSEWHERE)

    def __call__(self, evidence: Evidence, labels: np.ndarray | None = None, *, observed: bool = True) -> None:
        session = _choose("session", torch.full((2,), 0.5))
        size = _choose("size", _tensor(template.size_log_chances()).exp()[session])
        mirrored = _choose("mirrored", _tensor([1 - template.MIRRORED_CHANCE, template.MIRRORED_CHANCE]))
        states: list[Tensor] = []
        for track, coverage in enumerate(evidence.coverage):
            states.append(_choose(f"state_{track}", self._state_chances(session, states, len(evidence.coverage))))
            kind = (self.placement[states[-1]] - FAR).clamp(min=0)
            pyro.sample(f"coverage_{track}", _Coverage(kind), obs=_tensor(coverage) if observed else None)
            if evidence.is_among_moving[track]:
                is_still = _tensor(evidence.is_still[track]) if observed else None
                pyro.sample(f"still_{track}", dist.Bernoulli(_tensor(template.STILL_CHANCES)[kind]), obs=is_still)
            if labels is not None:
                name = torch.where(self.placement < SPARE, self.place, self.parts)[states[-1]]
                chance = _tensor(labels[track] - labels[track].max()).exp()[name]
                pyro.sample(f"called_{track}", _categorical(torch.stack([1 - chance, chance], -1)), obs=torch.tensor(1))
        for tie, tracks in enumerate(evidence.ties):
            seen = (_tensor(evidence.distance[tie]), _tensor(evidence.spread[tie])) if observed else (None, None)
            self._tie(tie, [states[track] for track in tracks], session, size, evidence.chance_spread[tie], *seen)
        twists = self._twists() if len(evidence.corners) else None
        for corner, tracks in enumerate(evidence.corners):
            chance = self._right_handed(twists, [states[track] for track in tracks], mirrored)
            pyro.sample(
                f"hand_{corner}", dist.Bernoulli(chance), obs=_tensor(evidence.hand[corner] > 0) if observed else None
            )

    def simulate(self, layout: Evidence) -> tuple[Evidence, State]:
        """New evidence on the same ties and corners, with the state that gave it."""
        nodes: Any = poutine.trace(self).get_trace(layout, observed=False).nodes

        def values(site: str) -> np.ndarray:
            return np.array([node["value"].item() for name, node in nodes.items() if name.rpartition("_")[0] == site])

        drawn = {name: values(name) for name in ("coverage", "distance", "spread")}
        drawn["is_still"] = layout.is_still.copy()
        drawn["is_still"][layout.is_among_moving] = values("still")
        placement = self.placement.numpy()[values("state")]
        place = np.where(placement == ELSEWHERE, MISSING, self.place.numpy()[values("state")])
        shared = np.array([nodes[name]["value"].item() for name in ("session", "size", "mirrored")])
        return layout._replace(**drawn, hand=2.0 * values("hand") - 1), State(place, placement, shared)

    def _state_chances(self, session: Tensor, earlier: list[Tensor], tracks: int) -> Tensor:
        """A track is named with the chance that the count's prior leaves, and then takes any name that is free."""
        taken = torch.zeros(self.parts, dtype=torch.bool)
        for state in earlier:
            taken = taken | (
                (self.place[state][..., None] == torch.arange(self.parts)) & (self.placement[state] < SPARE)[..., None]
            )
        named = taken.sum(-1, keepdim=True)
        chance = _tensor(_chances_of_a_name(tracks, self.parts)[len(earlier)])[named]
        placements = _tensor(template.PLACEMENT_CHANCES)[session[..., None], self.placement.clamp(max=FAR)]
        as_part = chance * ~taken[..., self.place] / (self.parts - named).clamp(min=1) * placements
        nameless = torch.where(
            self.placement == SPARE, _tensor(template.SPARE_CHANCE / self.parts), 1 - template.SPARE_CHANCE
        )
        return torch.where(self.placement < SPARE, as_part, (1 - chance) * nameless)

    def _tie(
        self,
        tie: int,
        states: list[Tensor],
        session: Tensor,
        size: Tensor,
        chance_spread: float,
        distance: Tensor | None,
        spread: Tensor | None,
    ) -> None:
        model = self.template
        places = self.place[states[0]], self.place[states[1]]
        usual, variance, steadiness, holds = (_tensor(np.nan_to_num(a, nan=1.0))[places] for a in model[:4])
        on_body = (self.placement[states[0]] < ELSEWHERE) & (self.placement[states[1]] < ELSEWHERE)
        linked = _choose(f"linked_{tie}", torch.stack([1 - holds * on_body, holds * on_body], -1)) == 1
        scale = torch.where(linked, steadiness, chance_spread)
        spread = pyro.sample(
            f"spread_{tie}", dist.FoldedDistribution(dist.StudentT(densities.FREEDOM, 0 * scale, scale)), obs=spread
        )
        expected = _tensor(template.SIZES)[size] * usual
        offsets = sum(_tensor(model.offset)[self.place[s], self.placement[s].clamp(max=SPARE)] for s in states)
        variance = variance + offsets + (_tensor(template.BUILD)[session] * expected) ** 2 + spread**2
        centre = torch.where(linked, expected, densities.UNRELATED_DISTANCE)
        deviation = torch.where(linked, variance.sqrt(), densities.UNRELATED_DEVIATION)
        pyro.sample(f"distance_{tie}", dist.StudentT(densities.FREEDOM, centre, deviation), obs=distance)

    def _twists(self) -> Tensor:
        shape = (self.parts,) * 4
        return _tensor([mean_twist(self.template.poses, *corner) for corner in np.ndindex(shape)]).reshape(shape)

    def _right_handed(self, twists: Tensor | None, states: list[Tensor], mirrored: Tensor) -> Tensor:
        assert twists is not None
        twist = twists[tuple(self.place[state] for state in states)] * (1 - 2 * mirrored)
        for state in states:
            twist = twist * (self.placement[state] < FAR)
        return 0.5 + (0.5 - densities.ODD_TWIST) * twist / (twist**2 + densities.FLAT_TWIST**2).sqrt()


class _Coverage(dist.MixtureSameFamily):
    support = constraints.unit_interval

    def __init__(self, kind: Tensor) -> None:
        shapes = _tensor(template.COVERAGE_SHAPES).expand(*kind.shape, -1)
        super().__init__(
            _categorical(_tensor(template.COVERAGE_WEIGHTS)[kind]), dist.Beta(shapes, torch.ones_like(shapes))
        )


def _chances_of_a_name(tracks: int, parts: int) -> np.ndarray:
    """(track, named before it): that it is named, if the count is drawn first and then which tracks."""
    counts = template.count_log_chances(tracks, parts)
    ways = np.zeros(tracks + parts + 2)
    ways[: len(counts)] = np.exp(counts) / [math.comb(tracks, named) for named in range(len(counts))]
    chances = np.zeros((tracks, parts + 1))
    for track in reversed(range(tracks)):
        either = ways + np.append(ways[1:], 0)
        chances[track] = ways[1 : parts + 2] / either[: parts + 1].clip(1e-300)
        ways = either
    return chances


def _choose(name: str, chances: Tensor) -> Tensor:
    return pyro.sample(name, _categorical(chances), infer={"enumerate": "parallel"})


def _categorical(chances: Tensor) -> dist.Categorical:
    """By logits, since torch would raise a chance of zero to its epsilon."""
    return dist.Categorical(logits=chances.double().log())


def _tensor(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64)
