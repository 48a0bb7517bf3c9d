"""What a clip shows, and how well each action then matches it, as a Pyro program."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pgm_motion.models.actions.weighing import CLARITY_PAIRS, FREEDOM, KINSHIPS, Scale
from pgm_motion.models.sites import ENUMERATE, sample_variant


class ActionProgram:
    """Call it with (clip, action, measure) matches, or with a number of clips to simulate theirs.

    A match is a constellation's score and a repertoire's resemblance. Each clip has the sites `shown`, which is an
    action's number or, after those, an untaught action; and its `clarity` in the two measures.
    Its motion has a `kinship` to each other action. After `svi` or `nuts`, it has a `variant` of the spans too.
    """

    def __init__(self, scale: Scale, span: Tensor | None = None) -> None:
        self.scale = scale
        self.spans = torch.as_tensor(scale.spans if span is None else span[None], dtype=torch.float64)

    def observe(self, matches: Any) -> Tensor:
        return torch.as_tensor(matches, dtype=torch.float64)

    def __call__(self, matches: Any = 1) -> Tensor:
        scale = self.scale
        observed = None if isinstance(matches, int) else self.observe(matches)
        with pyro.plate("clips", matches if observed is None else len(observed), dim=-2):
            shown = _choice("shown", scale.log_shown)
            clarity = torch.as_tensor(CLARITY_PAIRS)[_choice("clarity", scale.log_clarity)]
            variant = sample_variant(len(self.spans), None)
            with pyro.plate("actions", len(scale.span), dim=-1) as index:
                span = self.spans[variant, index]
                is_shown = shown == torch.as_tensor(index)
                kinship = _choice("kinship", scale.log_kinship).where(~is_shown, len(KINSHIPS) - 1)
                gain = clarity * torch.as_tensor(KINSHIPS)[kinship][..., None] * span
                floor, growth = torch.as_tensor(scale.noises)
                is_used = torch.as_tensor(scale.is_used)
                deviation = (floor * span + growth * gain).where(is_used, 1.0)
                match = dist.StudentT(FREEDOM, torch.as_tensor(scale.base) + gain, deviation).mask(is_used)
                return pyro.sample("matches", match.to_event(1), obs=observed)


def _choice(name: str, logits: Any) -> Tensor:
    return pyro.sample(name, dist.Categorical(logits=torch.as_tensor(logits)), infer=ENUMERATE)
