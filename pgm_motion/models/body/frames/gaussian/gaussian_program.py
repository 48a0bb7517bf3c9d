"""The body program's densities under global or local invariance."""

from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgm_motion.models.body.frames.frame_program import BodyProgram, Marks, Observed
from pgm_motion.models.body.frames.gaussian.gaussian_body import GaussianBody
from pgm_motion.models.body.frames.gaussian.style import BUILD_FRAMES, GAIT_FRAMES, WEIGHT_FRAMES
from pgm_motion.models.scene import CompleteScene, Scene
from pgm_motion.models.sites import ENUMERATE
from pgm_motion.ops.gaussian import LOG_TWO_PI
from pgm_motion.ops.indices import MISSING


class _Normal(dist.MultivariateNormal):
    """Scores every point against every mean by matrix products, which makes enumeration several times as fast."""

    def log_prob(self, value: Tensor) -> Tensor:
        root = self._unbroadcasted_scale_tril
        whitener = torch.linalg.solve_triangular(root, torch.eye(root.shape[-1], dtype=root.dtype), upper=False)
        precision = (whitener[..., None] * whitener[..., None, :]).sum(-3)
        pull = (precision * self.loc[..., None, :]).sum(-1)
        log_determinant = root.diagonal(0, -2, -1).log().sum(-1)
        constant = -0.5 * ((pull * self.loc).sum(-1) + value.shape[-1] * LOG_TWO_PI) - log_determinant
        weights = torch.cat([-0.5 * precision.flatten(-2).expand(*pull.shape[:-1], -1), pull, constant[..., None]], -1)
        squares = (value[..., :, None] * value[..., None, :]).flatten(-2)
        powers = torch.cat([squares, value, torch.ones_like(value[..., :1])], -1)
        return torch.einsum("...a,...a->...", weights, powers)


class Globals(NamedTuple):
    phase: Tensor
    continuous: Tensor  # (..., global): the centroid's axes, scale - 1 and speed - 1


class GaussianProgram(BodyProgram):
    """Its globals are the sites `phase`, `centroid` (from the frame's origin), `scale` and `speed`."""

    fitted: GaussianBody

    def __init__(
        self, fitted: GaussianBody, scene: CompleteScene, *, relaxed: bool = False, means: Tensor | None = None
    ) -> None:
        super().__init__(fitted, scene, relaxed=relaxed)
        self.log_weight = torch.as_tensor(self.families.log_weight)
        self.offset = torch.as_tensor(self.families.offset)
        self.loading = torch.as_tensor(self.families.loading)
        if means is not None:
            self._follow(means.double())

    def _follow(self, means: Tensor) -> None:
        """The same offsets and loadings, as functions of the means. A local body's covariances stay as they are."""
        gain = torch.as_tensor(self.families.gain)
        is_position = torch.arange(means.shape[-1]) < self.fitted.dimensions
        by_kind = means[..., None] * torch.stack([is_position, ~is_position], -1)
        relative = by_kind[:, :, None] - torch.einsum("kipsab,kisbg->kipag", gain, by_kind[:, self.families.parents])
        self.offset = relative.sum(-1)
        if self.fitted.declaration.invariance == "global":
            self.loading = torch.cat([self.loading[..., :-2], relative], -1)

    def _clutter_rate(self, points: Tensor) -> Tensor:
        usual = super()._clutter_rate(points)
        return usual.maximum(points - len(self.fitted.parts) * self.scene.bodies) if self.scene.bursts else usual

    def _globals(self, deviation: Tensor | None, marks: Marks, phase_logits: Tensor | None) -> Globals:
        logits = self.log_weight if phase_logits is None else phase_logits
        phase = pyro.sample("phase", dist.Categorical(logits=logits), infer=ENUMERATE | marks("phase"))
        if deviation is None:
            centroid_sd = self.scene.centroid_sd or self.fitted.usual_scene().centroid_sd
            deviation = torch.as_tensor(self.fitted.global_variance(np.array(centroid_sd))).sqrt()
        centroid = pyro.sample("centroid", dist.Normal(0.0, deviation[..., :-2]).to_event(1), infer=marks("centroid"))
        scale = pyro.sample("scale", dist.Normal(1.0, deviation[..., -2]), infer=marks("scale"))
        speed = pyro.sample("speed", dist.Normal(1.0, deviation[..., -1]), infer=marks("speed"))
        return Globals(phase, torch.stack(torch.broadcast_tensors(*centroid.unbind(-1), scale - 1, speed - 1), -1))

    def _log_density(self, part: int, shared: Globals, places: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, list[int]]:
        parents = [parent for parent in self.families.parents[part] if parent != MISSING]
        return self._family(part, shared, [places[n] for n in parents]).log_prob(places[part][0]), parents

    def place(self, shared: Globals, seen: list[Tensor], given: list[Tensor] | None = None) -> list[Tensor]:
        places: dict[int, Tensor] = {}
        for part in self.families.order:
            parents = [
                ((given or places)[parent], seen[parent]) for parent in self.families.parents[part] if parent != MISSING
            ]
            places[part] = pyro.sample(f"point_{self.fitted.parts[part]}", self._family(part, shared, parents))
        return [places[part] for part in range(len(seen))]

    def _family(self, part: int, shared: Globals, parents: list[tuple[Tensor, Tensor]]) -> _Normal:
        """A part's distribution given the globals and, for each parent, its place and whether it is visible."""
        phase, continuous = shared
        pattern = sum(visible.long() * 2**slot for slot, (_, visible) in enumerate(parents))
        offset = self.offset[:, part]
        loading = self.loading[:, part]
        gain = torch.as_tensor(self.families.gain[:, part])
        covariance = torch.as_tensor(self.families.covariance[:, part])
        mean = offset[phase, pattern] + (loading[phase, pattern] * continuous[..., None, :]).sum(-1)
        for slot, (place, _) in enumerate(parents):
            mean = mean + (gain[phase, pattern, slot] * place[..., None, :]).sum(-1)
        return _Normal(mean, scale_tril=torch.linalg.cholesky(covariance)[phase, pattern], validate_args=False)


class StyleProgram:
    """A body in the style of one recording's people. Call it as a `BodyProgram`.

    Its further sites are `build`, each part's offset in all phases; `gait`, its offset in each; and `phase_weights`.
    """

    def __init__(self, fitted: GaussianBody, scene: Scene | None = None) -> None:
        self.fitted = fitted
        self.scene = scene
        variance = fitted.mixture.covariance.diagonal(0, 1, 2).reshape(fitted.means.shape)
        self.deviation = torch.as_tensor(np.tensordot(fitted.weights, variance, 1)).sqrt()

    def body(self) -> BodyProgram:
        """Sample a style, and return the program of a body that has it."""
        means = torch.as_tensor(self.fitted.means)
        build = pyro.sample("build", dist.Normal(0.0, self.deviation / BUILD_FRAMES**0.5).to_event(2))
        gait = pyro.sample("gait", dist.Normal(0 * means, self.deviation / GAIT_FRAMES**0.5).to_event(3))
        weights = pyro.sample("phase_weights", dist.Dirichlet(WEIGHT_FRAMES * torch.as_tensor(self.fitted.weights)))
        program = self.fitted.program(self.scene, means=means + build + gait)
        assert isinstance(program, GaussianProgram)
        program.log_weight = weights.log()
        return program

    def __call__(self, frames: Observed | int) -> dict[str, Tensor] | None:
        return self.body()(frames)
