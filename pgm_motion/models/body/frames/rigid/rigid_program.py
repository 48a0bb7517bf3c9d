"""The body program's densities under rigid invariance."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pgm_motion.models.body.frames.frame_program import BodyProgram, Observed
from pgm_motion.models.body.frames.rigid.placement import PLACEMENT_SD, SIZE_SD
from pgm_motion.models.body.frames.rigid.rigid_body import RigidBody
from pgm_motion.models.body.frames.rigid.rigid_families import are_used, log_student_norm, widened
from pgm_motion.models.body.frames.rigid.shape import FREEDOM, SUBSET_OF_MASK, SUBSET_SIZE, members_of
from pgm_motion.models.body.frames.rigid.sightings import WIDTHS
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.ops.indices import MISSING

_Places = list[tuple[Tensor, Tensor]]


class RigidProgram(BodyProgram):
    """It has no globals. A part's factor is the mean of its log densities in the orders; simulation uses the first."""

    def __init__(self, fitted: RigidBody, scene: CompleteScene, *, relaxed: bool = False) -> None:
        super().__init__(fitted, scene, relaxed=relaxed)
        families = self.families
        self.moments = [torch.as_tensor(array) for array in (families.mean, families.whitener, families.log_norm)]
        self.least_radius = torch.tensor(families.least_radius, dtype=torch.float64)

    def _log_density(self, part: int, shared: None, places: _Places) -> tuple[Tensor, list[int]]:
        orders = len(self.families.order)
        dimensions = self.fitted.dimensions
        total = torch.tensor(0.0)
        for order in range(orders):
            subset, size, origin, axes = self._frame(order, part, places)
            local = _local(pad(places[part][0], (0, 3 - dimensions)) - origin, axes, size, dimensions)
            radius = torch.where(size == 2, local[..., 1], local[..., 0]).maximum(self.least_radius)
            ring = torch.where(dimensions - size == 1, 2 * math.pi * radius, 4 * math.pi * radius**2)
            mean, whitener, log_norm = self._moments(order, part, subset)
            spread = ((whitener * (local - mean)[..., None, :]).sum(-1) ** 2).sum(-1) / FREEDOM
            density = (
                log_norm - (FREEDOM + size) / 2 * spread.log1p() - torch.where(size == dimensions, 0.0, ring.log())
            )
            total = total + torch.where(size == 0, self.families.log_anywhere, density) / orders
        return total, sorted(set(self.families.neighbours[:, part].ravel().tolist()) - {MISSING})

    def place(self, shared: None, seen: list[Tensor], given: list[Tensor] | None = None) -> list[Tensor]:
        dimensions = self.fitted.dimensions
        zeros = torch.zeros(len(seen[0]), 3, dtype=torch.float64)
        places = [(zeros[:, :dimensions], visible) for visible in seen]
        in_space = torch.arange(3) < dimensions
        for part in self.families.order[0]:
            name = self.fitted.parts[part]
            (subset, size, origin, axes) = self._frame(
                0, part, list(zip(given, seen, strict=True)) if given else places
            )
            mean, whitener, _ = self._moments(0, part, subset)
            noise = pyro.sample(f"local_{name}", dist.MultivariateStudentT(FREEDOM, zeros, torch.eye(3).double()))
            local = mean + torch.linalg.solve_triangular(whitener, noise[..., None], upper=False)[..., 0]
            turn = pyro.sample(f"turn_{name}", dist.Normal(zeros, 1.0).to_event(1)) * in_space
            around = normalize(turn - (turn * axes[..., 0, :]).sum(-1, keepdim=True) * axes[..., 0, :], dim=-1)
            anywhere = (dist.Normal(0.0, 1.0).cdf(turn) - 0.5) * pad(
                torch.tensor(self.scene.window), (0, 3 - dimensions)
            )
            offset = (local[..., None] * axes * in_space[:, None]).sum(-2)
            size = size[..., None]
            partial = torch.where(
                size == 2,
                local[:, :1] * axes[..., 0, :] + local[:, 1:2] * around,
                local[:, :1] * normalize(turn, dim=-1),
            )
            place = torch.where(size == 0, anywhere, origin + torch.where(size == dimensions, offset, partial))
            places[part] = place[:, :dimensions], seen[part]
        return [place for place, _ in places]

    def _moments(self, order: int, part: int, subset: Tensor) -> list[Tensor]:
        return [tensor[order, part][subset] for tensor in self.moments]

    def _frame(self, order: int, part: int, places: _Places) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The subset of neighbours that are a part's parents, their number, and their frame's origin and axes."""
        dimensions = self.fitted.dimensions
        mask = torch.tensor(0)
        count = torch.tensor(0)
        parents = [torch.zeros(3, dtype=torch.float64)] * 3
        for slot, neighbour in enumerate(self.families.neighbours[order, part]):
            if neighbour != MISSING:
                place = pad(places[neighbour][0], (0, 3 - dimensions))
                used = places[neighbour][1] & (count < dimensions)
                parents = [torch.where((used & (count == n))[..., None], place, parents[n]) for n in range(3)]
                mask = mask + (used.long() << slot)
                count = count + used.long()
        subset = torch.as_tensor(SUBSET_OF_MASK)[mask]
        subset = subset * torch.as_tensor(self.families.log_norm[order, part])[subset].isfinite()
        return subset, torch.as_tensor(SUBSET_SIZE)[subset], parents[0], _axes(parents, dimensions)


class PlacementProgram:
    """A rigid body on one recording's people. Call it as a `BodyProgram`.

    Its further sites are `placement`, each part's offset in `fitted.reference`, and `log_widths`.
    """

    def __init__(self, fitted: RigidBody, scene: Scene | None = None) -> None:
        self.fitted = fitted
        self.scene = scene

    def body(self) -> BodyProgram:
        """Sample those, and return the program of a body that has them."""
        fitted = self.fitted
        shape = fitted.shape
        reference = torch.as_tensor(np.nan_to_num(fitted.reference))
        variance = reference.new_full((reference.numel(),), (PLACEMENT_SD * fitted.radius) ** 2)
        prior = dist.LowRankMultivariateNormal(0 * variance, SIZE_SD * reference.reshape(-1, 1), variance)
        placement = pyro.sample("placement", prior).reshape(reference.shape)
        log_widths = pyro.sample("log_widths", dist.Uniform(*torch.as_tensor(np.log(WIDTHS))).to_event(1))
        noise, stretch, bend, share = log_widths.exp() * reference.new_tensor([fitted.radius, 1, 1, 1])
        members = members_of(shape.neighbours)
        is_shifted = torch.as_tensor(~np.isnan(fitted.reference[members]).any((-1, -2)))
        shift = (_located(reference + placement, members) - _located(reference, members)) * is_shifted[..., None]
        is_known = torch.as_tensor(~np.isnan(shape.mean[..., 0]))
        mean = (torch.as_tensor(shape.mean).nan_to_num() + shift) * is_known[..., None]
        eye = torch.eye(3, dtype=torch.float64)
        scatter, leverage = map(torch.as_tensor, (shape.scatter, shape.leverage))
        covariance = widened(mean, share * scatter, leverage, eye, noise, stretch, bend)
        root = torch.linalg.cholesky(covariance.where(torch.as_tensor(are_used(SUBSET_SIZE)), eye))
        log_norm = torch.as_tensor(log_student_norm(SUBSET_SIZE)) - root.diagonal(0, -2, -1).log().sum(-1)
        program = fitted.program(self.scene)
        assert isinstance(program, RigidProgram)
        program.moments = [mean, root.inverse(), log_norm]
        program.least_radius = noise
        return program

    def __call__(self, frames: Observed | int) -> dict[str, Tensor] | None:
        return self.body()(frames)


def _axes(parents: list[Tensor], dimensions: int) -> Tensor:
    along = normalize(parents[1] - parents[0], dim=-1)
    normal = normalize(torch.linalg.cross(along, parents[2] - parents[0]), dim=-1)
    normal = normal if dimensions == 3 else along.new_tensor([0, 0, 1]).expand(along.shape)
    return torch.stack([along, torch.linalg.cross(normal, along), normal], -2)


def _local(offset: Tensor, axes: Tensor, size: Tensor, dimensions: int) -> Tensor:
    """Cartesian coordinates; or, with too few parents, axial and radial ones, or the distance alone."""
    cartesian = (axes * offset[..., None, :]).sum(-1)
    distance = offset.norm(dim=-1)
    axial = cartesian[..., 0]
    radial = (distance**2 - axial**2).clamp(min=1e-200).sqrt()
    first = torch.where(size == 2, axial, distance)
    second = torch.where(size == 2, radial, 0.0)
    return torch.where((size == dimensions)[..., None], cartesian, torch.stack([first, second, 0 * second], -1))


def _located(pose: Tensor, members: np.ndarray) -> Tensor:
    dimensions = pose.shape[1]
    *parents, part = pad(pose, (0, 3 - dimensions))[torch.as_tensor(members)].unbind(-2)
    return _local(part - parents[0], _axes(parents, dimensions), torch.as_tensor(SUBSET_SIZE), dimensions)
