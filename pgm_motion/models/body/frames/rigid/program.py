"""The body program's densities under rigid invariance."""

import math

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pgm_motion.models.body.frames.program import BodyProgram, Marks
from pgm_motion.models.body.frames.rigid.families import FREEDOM, SUBSET_OF_MASK, SUBSET_SIZE
from pgm_motion.ops.indices import MISSING

_Places = list[tuple[Tensor, Tensor]]


class RigidProgram(BodyProgram):
    """It has no globals. A part's factor is the mean of its log densities in the orders; simulation uses the first."""

    def _globals(self, deviation: Tensor | None, marks: Marks) -> None:
        return None

    def _log_density(self, part: int, phase: Tensor, shared: None, places: _Places) -> tuple[Tensor, list[int]]:
        orders = len(self.families.order)
        dimensions = self.fitted.dimensions
        total = torch.tensor(0.0)
        for order in range(orders):
            subset, size, origin, axes = self._frame(order, part, places)
            offset = pad(places[part][0], (0, 3 - dimensions)) - origin
            cartesian = (axes * offset[..., None, :]).sum(-1)
            distance = offset.norm(dim=-1)
            axial = cartesian[..., 0]
            radial = (distance**2 - axial**2).clamp(min=0).sqrt()
            first = torch.where(size == 2, axial, distance)
            second = torch.where(size == 2, radial, 0.0)
            local = torch.where(
                (size == dimensions)[..., None], cartesian, torch.stack([first, second, 0 * second], -1)
            )
            radius = torch.where(size == 2, radial, distance).clamp(min=self.families.least_radius)
            ring = torch.where(dimensions - size == 1, 2 * math.pi * radius, 4 * math.pi * radius**2)
            mean, whitener, log_norm = self._moments(order, part, subset)
            spread = ((whitener * (local - mean)[..., None, :]).sum(-1) ** 2).sum(-1) / FREEDOM
            density = (
                log_norm - (FREEDOM + size) / 2 * spread.log1p() - torch.where(size == dimensions, 0.0, ring.log())
            )
            total = total + torch.where(size == 0, self.families.log_anywhere, density) / orders
        return total, sorted(set(self.families.neighbours[:, part].ravel().tolist()) - {MISSING})

    def place(self, phase: Tensor, shared: None, seen: list[Tensor], given: list[Tensor] | None = None) -> list[Tensor]:
        dimensions = self.fitted.dimensions
        zeros = torch.zeros(len(phase), 3, dtype=torch.float64)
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
        arrays = self.families.mean, self.families.whitener, self.families.log_norm
        return [torch.as_tensor(array[order, part])[subset] for array in arrays]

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
        along = normalize(parents[1] - parents[0], dim=-1)
        normal = normalize(torch.linalg.cross(along, parents[2] - parents[0]), dim=-1)
        normal = normal if dimensions == 3 else along.new_tensor([0, 0, 1]).expand(along.shape)
        axes = torch.stack([along, torch.linalg.cross(normal, along), normal], -2)
        return subset, torch.as_tensor(SUBSET_SIZE)[subset], parents[0], axes
