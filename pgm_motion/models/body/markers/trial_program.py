"""The trial's model as a Pyro program: a random field over names and joins, given the measured distances.

`density` scores the same names in compiled code. Here every table is worked out from the priors, which may be tensors.
"""

from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pgm_motion.models.body.markers.density import IMPOSSIBLE
from pgm_motion.models.body.markers.evidence import Evidence, insisted_parts, names_open_to
from pgm_motion.models.body.markers.joining.field import Field
from pgm_motion.models.body.markers.spacing import mean_twist
from pgm_motion.models.body.markers.target import LEVELS, MIRRORED_ODDS, POSTURES, SIZES, TURNS, USUAL_ROOM
from pgm_motion.models.body.markers.template import Template
from pgm_motion.models.body.markers.trial_priors import NamePriors
from pgm_motion.ops.indices import MISSING


class _BodySites(NamedTuple):
    level: Tensor
    size: Tensor
    posture: Tensor
    mirrored: Tensor
    axes: Tensor  # from the model's to the trial's


class TrialProgram:
    """Some bodies among a trial's tracks. Call it with no arguments.

    Each body has the sites `level_<body>`, `size_<body>`, `posture_<body>`, `mirrored_<body>` and
    `turn_<body>_<axis>`. Each track has `name_<track>`: zero
    for none, or else one more than its code in `density`. Each tracklet in doubt has `track_of_<tracklet>`, which picks
    one of its options. `bodies`, `in_use` and `spares` follow from the names.
    """

    def __init__(
        self, template: Template, evidence: Evidence, priors: NamePriors, bodies: int = 1, joins: Field | None = None
    ) -> None:
        self.template: Any = Template(*map(torch.as_tensor, template))  # type: ignore[arg-type]
        self.evidence: Any = Evidence(*map(torch.as_tensor, evidence))  # type: ignore[arg-type]
        self.priors: Any = NamePriors(*map(_tensor, priors))  # type: ignore[arg-type]
        self.is_insisted = torch.as_tensor(insisted_parts(evidence))
        self.names_open = torch.as_tensor(names_open_to(evidence))
        self.bodies = bodies
        self.joins = joins
        self.parts = len(template.kind)

    def __call__(self) -> None:
        shapes = [self._shape(body) for body in range(self.bodies)]
        choices = torch.zeros(2 * self.bodies * self.parts + 1)
        codes = _stacked([_choose(f"name_{track}", choices) - 1 for track in range(len(self.evidence.room))])
        is_named = codes != MISSING
        names = codes.clamp(min=0) // 2
        holds = one_hot(names, self.bodies * self.parts) * is_named[..., None]
        pyro.factor("tracks", self._alone(codes, names, is_named).sum(-1))
        pyro.factor("counts", self._counts(holds, is_named))
        for body, shape in enumerate(shapes):
            is_own = is_named & (names // self.parts == body)
            pyro.factor(f"ties_{body}", self._ties(names % self.parts, codes % 2, is_own, shape).sum(-1))
            own_holds = holds[..., body * self.parts : (body + 1) * self.parts]
            pyro.factor(f"corners_{body}", self._corners(own_holds, shape.level, shape.mirrored).sum(-1))
        if self.joins:
            _join(self.joins)

    def _shape(self, body: int) -> _BodySites:
        priors = self.priors
        level = _choose(f"level_{body}", torch.linspace(0, 1, LEVELS).double() * priors.loosest_odds.log())
        scale = _between(priors.least_size, priors.most_size, level)[..., None]
        size = _choose(f"size_{body}", -2 * ((_tensor(SIZES).log() / scale) ** 2 / 3).log1p())
        posture = _choose(f"posture_{body}", torch.linspace(0, 1, POSTURES).double() * priors.unlike_odds.log())
        mirrored = _choose(f"mirrored_{body}", _tensor([1, MIRRORED_ODDS]).log())
        turn = _tensor(TURNS)[_stacked([_choose(f"turn_{body}_{axis}", torch.zeros(len(TURNS))) for axis in "xyz"])]
        axes = torch.linalg.cross(*torch.broadcast_tensors(torch.eye(3).double(), turn[..., None, :])).matrix_exp()
        return _BodySites(level, size, posture, mirrored, axes * (1 - 2 * mirrored)[..., None, None])

    def _alone(self, codes: Tensor, names: Tensor, is_named: Tensor) -> Tensor:
        """(..., track): what each shows by itself, what people called it, and whether another has its name."""
        priors = self.priors
        evidence = self.evidence
        part = names % self.parts
        shown = priors.brevity * evidence.coverage.log() + evidence.stillness * priors.still_odds.log()
        shown = shown + evidence.lags * priors.lagging_odds.log()
        odds = priors.displaced_odds * priors.unanchored_odds ** self.template.is_unanchored[part].double()
        placed = codes % 2 * odds.log() - odds.log1p()
        is_anothers = (evidence.subject != MISSING) & (evidence.subject != names // self.parts)
        shares = ((names[..., None] == names[..., None, :]) & is_named[..., None, :]).tril(-1)
        log_returning = (priors.returning_odds / self.names_open).log()
        returning = (shares * torch.where(evidence.clashes, IMPOSSIBLE, log_returning)).sum(-1)
        called = evidence.called[torch.arange(names.shape[-1]), torch.where(is_named, part, -1)]
        return called + is_named * (shown + placed + IMPOSSIBLE * is_anothers + returning)

    def _counts(self, holds: Tensor, is_named: Tensor) -> Tensor:
        priors = self.priors
        in_use = holds.any(-2).unflatten(-1, (self.bodies, self.parts))
        is_there = in_use.any(-1)
        kinds = one_hot(self.template.kind, 3).double()
        used = torch.stack([priors.usual_used, priors.optional_used, priors.calibration_used])
        unused = torch.stack([priors.usual_unused, priors.optional_unused, priors.calibration_unused])
        count = in_use.double() @ kinds
        names = (_log_beta(used + count, unused + kinds.sum(0) - count) - _log_beta(used, unused)).sum(-1)
        lopsided = (in_use & ~in_use[..., self.template.twin]).sum(-1) * priors.lopsided_odds.log()
        bodies = is_there.sum(-1)
        presence = bodies.clamp(max=1) * priors.body_odds.log()
        presence = presence + (bodies - 1).clamp(min=0) * priors.further_body_odds.log()
        spares = (~is_named * self.evidence.coverage**2 * (1 - self.evidence.stillness)).sum(-1)
        before = torch.arange(is_named.shape[-1])
        each = (priors.spare_odds * (priors.first_spare + before) / (priors.many_spares + before)).log()
        pyro.deterministic("bodies", bodies, event_dim=0)
        pyro.deterministic("in_use", in_use, event_dim=2)
        pyro.deterministic("spares", spares, event_dim=0)
        return (
            presence
            + (is_there * (names + lopsided)).sum(-1)
            + ((spares[..., None] - before).clamp(0, 1) * each).sum(-1)
        )

    def _offset(self, part: Tensor, displaced: Tensor | int, level: Tensor) -> Tensor:
        """The variance of a marker's place along a tie."""
        priors = self.priors
        room = self.template.room[part]
        usual = _between(priors.least_offset, priors.most_offset, level) * (room / USUAL_ROOM) ** priors.sparseness
        further = (priors.displaced_offset * usual) ** 2 + (
            level.double() / (LEVELS - 1) * priors.displaced_room * room
        ) ** 2
        further = further + self.is_insisted[part] * room**2
        inferred = self.template.is_inferred[part] * priors.inferred_offset**2
        return displaced * further + (1 - displaced) * usual**2 + inferred

    def _ties(self, part: Tensor, displaced: Tensor, is_own: Tensor, shape: _BodySites) -> Tensor:
        """(..., track): the weighted mean of its ties' log ratios, counted for a point's degrees of freedom."""
        priors = self.priors
        template = self.template
        evidence = self.evidence
        level = shape.level
        pair = part[..., None], part[..., None, :]
        length = template.distance[pair]
        trained = template.spread[pair]
        apart = 1 - torch.minimum(evidence.together, evidence.together.T)
        spread = (evidence.spread**2 + (priors.unseen * evidence.distance * apart) ** 2 + 1e-30).sqrt()
        is_rigid = template.shares_segment[pair]
        offset = self._offset(part, displaced, level[..., None])
        build = _between(priors.least_build, priors.most_build, level)[..., None, None]
        bending = _between(priors.least_bending, priors.most_bending, shape.posture, POSTURES)[..., None, None]
        variance = offset[..., None] + offset[..., None, :] + (build**2 + ~is_rigid * bending**2) * length**2
        variance = variance + (priors.moving * spread) ** 2 + (priors.trained * trained) ** 2
        miss = (
            evidence.distance
            - _tensor(SIZES)[shape.size][..., None, None] * length
            + priors.flexing * (spread - trained)
        )
        room = (evidence.room[:, None] * evidence.room).sqrt()
        rival = priors.gain * room**priors.crowding * length ** (1 - priors.crowding)
        share = torch.where(is_rigid, priors.rigid_spread, priors.jointed_spread)
        tolerance = priors.least_spread + share * length + priors.trained_spread * trained
        ratio = (rival / variance.sqrt()).log() - priors.tail * (miss**2 / (priors.freedom * variance)).log1p()
        ratio = ratio - priors.slackness * ((spread / tolerance) ** 2).log1p()
        ratio = ratio + self._directions(pair, (offset[..., None] + offset[..., None, :]) / length**2, shape)
        weight = (2 / (1 + length / template.room[part][..., None])) ** priors.nearness
        weight = (
            weight
            * priors.shadowed ** template.shadow[pair]
            * (1 + priors.rigid_weight / (1 + (spread / priors.rigid) ** 2))
        )
        for change in (trained, spread):
            weight = weight / (1 + (change / (priors.steady * length)) ** 2)
        weight = weight * priors.displaced_weight ** displaced[..., None, :] * evidence.together
        weight = weight * template.is_tied[pair] * is_own[..., None] * is_own[..., None, :]
        freedoms = _between(priors.tightest_freedoms, priors.loosest_freedoms, level)[..., None]
        return freedoms * (weight * ratio).sum(-1) / (priors.least_weight + weight.sum(-1))

    def _directions(self, pair: tuple[Tensor, Tensor], offset_angle: Tensor, shape: _BodySites) -> Tensor:
        """(..., track, other): the log ratio of each tie's mean direction, against any."""
        priors = self.priors
        trained = self.template.direction.movedim(0, -1)[pair]
        seen = self.evidence.direction.movedim(0, -1)
        constancies = [direction.norm(dim=-1) + 1e-6 for direction in (trained, seen)]
        expected = (shape.axes[..., None, None, :, :] * trained[..., None, :]).sum(-1)
        cosine = (expected * seen).sum(-1) / constancies[0] / constancies[1]
        turn = _between(priors.least_turn, priors.most_turn, shape.posture, POSTURES)
        variance = turn[..., None, None] ** 2 + priors.turning_offset**2 * offset_angle
        variance = variance + priors.wandering * sum((1 / constancy - 1).clamp(min=0) for constancy in constancies)
        return priors.turn_weight * ((1 + 2 / variance) / (1 + (1 - cosine) / variance) ** 2).log()

    def _corners(self, holds: Tensor, level: Tensor, mirrored: Tensor) -> Tensor:
        """(..., corner): whether the first tracks with its four names lie the same way round as in training."""
        priors = self.priors
        template = self.template
        tracks = holds.argmax(-2)[..., template.corners]
        is_whole = holds.any(-2)[..., template.corners].all(-1)
        distinct, row = np.unique(tracks.reshape(-1, 4).numpy(), axis=0, return_inverse=True)
        poses = self.evidence.poses.numpy(), self.evidence.shown.numpy()
        twist = _tensor([mean_twist(*poses, *corner) for corner in distinct])[row].reshape(is_whole.shape)
        offset = self._offset(template.corners, 0, level[..., None, None]).mean(-1)
        variance = (priors.corner_offset / template.corner_size) ** 2 * offset
        variance = variance + template.twist_spread**2 + priors.corner_bending**2
        agreement = (1 - 2 * mirrored[..., None]) * twist * template.twist / variance
        ratio = 1 + agreement / (1 + agreement**2).sqrt() / (1 + priors.odd_corner)
        return priors.corner_weight * is_whole * ratio.log()


def _join(field: Field) -> None:
    chosen = [
        _choose(f"track_of_{tracklet}", _tensor(scores))
        for tracklet, scores in zip(field.tracklets, field.unary, strict=True)
    ]
    for number, ((one, other), table) in enumerate(zip(field.pairs, field.tables, strict=True)):
        pyro.factor(f"join_{number}", _tensor(table)[chosen[one], chosen[other]])


def _between(least: Tensor, most: Tensor, step: Tensor, count: int = LEVELS) -> Tensor:
    return least * (most / least) ** (step.double() / (count - 1))


def _log_beta(one: Tensor, other: Tensor) -> Tensor:
    return one.lgamma() + other.lgamma() - (one + other).lgamma()


def _choose(name: str, logits: Tensor) -> Tensor:
    return pyro.sample(name, dist.Categorical(logits=logits.double()), infer={"enumerate": "parallel"})


def _stacked(values: list[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*values), -1)


def _tensor(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64)
