"""Movemes as profile HMMs (Fanti 5.5): a few Gaussian stages in a row, each of which may repeat or be skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from pgm_motion.models.movemes.encoder import SeenFeatures
from pgm_motion.models.movemes.markov import Decoded, Saved, Seed, log_normal
from pgm_motion.models.movemes.stepping import by_pattern
from pgm_motion.models.movemes.tilting import Tilt
from pgm_motion.ops import profile_hmm
from pgm_motion.ops.hmm import in_reverse
from pgm_motion.ops.profile_hmm import Moves

if TYPE_CHECKING:
    from torch import Tensor

LEAST_LOG_LIKELIHOOD = -80  # against a step's likeliest state; single precision holds no less


@dataclass(frozen=True, eq=False)
class Profiles(Saved):
    """The profiles of several fits, in one chain. When a bout ends, another fit may take over.

    Steps that follow one another say much the same. So each `stride` of them is one observation: the mean of their
    features, which is drawn from the Gaussian of the state in their middle.
    """

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = {
        "mean": ("stage", "fit", "profile", "feature"),
        "variance": ("stage", "fit", "profile", "feature"),
        "inside": ("stage", "next_stage"),
        "entry": ("stage",),
        "following": ("fit", "profile", "next_profile"),
        "moveme": ("fit", "profile"),
    }
    mean: np.ndarray
    variance: np.ndarray
    inside: np.ndarray
    entry: np.ndarray
    following: np.ndarray
    moveme: np.ndarray
    change: float
    stride: int

    @property
    def classes(self) -> int:
        return int(self.moveme.max()) + 1

    @property
    def owner(self) -> np.ndarray:
        """Each state's moveme."""
        return np.tile(self.moveme.ravel(), len(self.entry))

    @cached_property
    def moves(self) -> Moves:
        arrays = self.inside, self.entry, self.following, np.full(self.moveme.size, 1 / self.moveme.size)
        inside, entry, following, fresh = (np.ascontiguousarray(array, float) for array in arrays)
        return Moves(inside, entry, following, fresh, float(self.change))

    def looks(self, observed: SeenFeatures) -> "Strides":
        steps = len(observed.seen)
        firsts = np.arange(0, steps, self.stride)
        means = np.add.reduceat(observed.features, firsts, dtype=float) / np.diff(firsts, append=steps)[:, None]
        middles = self._middles(steps)
        is_seen = observed.seen[middles]
        return Strides(middles[is_seen], means[is_seen], observed.hidden[middles[is_seen]], observed.hidden_variance)

    def _middles(self, steps: int) -> np.ndarray:
        return np.minimum(np.arange(0, steps, self.stride) + self.stride // 2, steps - 1)

    def likelihood(self, looks: "Strides", rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """(step, stage, fit * profile), over each step's largest; and the log of that. Hidden parts widen a state."""
        within = slice(*looks.step.searchsorted([rows.start, rows.stop]))
        step = looks.step[within] - rows.start
        mean, variance = (values.reshape(-1, values.shape[-1]) for values in (self.mean, self.variance))
        likelihood = np.ones((rows.stop - rows.start, len(mean)), np.float32)
        largest = np.zeros(len(likelihood))
        for hidden, own in by_pattern(looks.hidden[within]):
            log_likelihood = log_normal(looks.mean[within][own], mean, variance + hidden @ looks.hidden_variance)
            largest[step[own]] = log_likelihood.max(1)
            below = (log_likelihood - largest[step[own], None]).astype(np.float32)
            likelihood[step[own]] = np.exp(below.clip(LEAST_LOG_LIKELIHOOD))
        return likelihood.reshape(len(largest), len(self.entry), -1), largest

    def infer(self, observed: SeenFeatures, draws: int = 0, seed: Seed = 0, tilt: Tilt | None = None) -> Decoded:
        """Exactly, a block at a time."""
        decoded = Decoded.empty(len(observed.seen), self.classes, draws)
        later = np.ones_like(self.moves.initial())
        members = np.eye(self.classes)[self.moveme.ravel()]
        for rows, block, paths in self._backwards(observed, tilt, draws, np.random.default_rng(seed)):
            moves, likelihood, largest, filtered, totals, _ = block
            profile_hmm.backward(moves, likelihood, filtered, totals, np.ones(len(totals), bool), later)
            decoded.fill(rows, filtered.sum(1) @ members, self.owner[paths], largest + np.log(totals))
        return decoded

    def draw_states(self, observed: SeenFeatures, tilt: Tilt | None, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([paths[0] for *_, paths in self._backwards(observed, tilt, 1, rng)][::-1])

    def bouts_in(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last step of each bout but the last, its profile, and the profile that follows."""
        stage, profile = np.divmod(states, self.moveme.size)
        step = np.flatnonzero((np.diff(profile) != 0) | (np.diff(stage) < 0))
        return step, profile[step], profile[step + 1]

    def _backwards(
        self, observed: SeenFeatures, tilt: Tilt | None, draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[slice, tuple, np.ndarray]]:
        """Each block's forward pass, and the (draw, step) states in it."""
        states = np.full(draws, -1)
        forward = partial(self._filtered, self.looks(observed), tilt)
        for rows, block in in_reverse(forward, len(observed.seen), self.moves.initial()):
            moves, _, _, filtered, totals, entering = block
            yield (
                rows,
                block,
                profile_hmm.sample_back(moves, filtered, entering, states, rng.random((draws, len(totals)))),
            )

    def _filtered(self, looks: "Strides", tilt: Tilt | None, rows: slice, predicted: np.ndarray) -> tuple:
        moves = self.moves.tilted(tilt.at(rows)[:, self.moveme.ravel()]) if tilt else self.moves
        likelihood, largest = self.likelihood(looks, rows)
        follows = np.ones(len(largest), bool)
        return moves, likelihood, largest, *profile_hmm.forward(moves, likelihood, predicted, predicted, follows)

    def as_modelled(self, observed: SeenFeatures) -> np.ndarray:
        """Each step's features, at its stride's mean."""
        means = self.looks(SeenFeatures.whole(observed.features)).mean
        return means.repeat(self.stride, 0)[: len(observed.seen)]

    def replicate(self, observed: SeenFeatures, tilt: Tilt | None, rng: np.random.Generator) -> np.ndarray:
        """The same, of a new run of the chain."""
        steps = len(observed.seen)
        states = self.draw_states(observed._replace(seen=np.zeros(steps, bool)), tilt, rng)[self._middles(steps)]
        mean, variance = (values.reshape(-1, values.shape[-1])[states] for values in (self.mean, self.variance))
        return rng.normal(mean, np.sqrt(variance)).repeat(self.stride, 0)[:steps]

    def to_datasets(self) -> dict[str, xr.Dataset]:
        return {"profiles": self.to_dataset()}

    def program(self, observed: "Tensor | SeenFeatures | int", tilts: Sequence[Tilt] = ()) -> "Tensor":
        """The Pyro program, with a site `state_t` for each step and `observed_t` for each look.

        It takes (step, feature) features. Given a number of steps, it simulates them, each at its stride's mean.
        With several `tilts`, the site `variant` chooses one.
        """
        import pyro  # importing it takes seconds
        import pyro.distributions as dist
        import torch

        from pgm_motion.models.sites import sample_variant

        mean, variance = (torch.as_tensor(values).flatten(0, 2) for values in (self.mean, self.variance))
        given: dict[int, tuple[Tensor | None, Tensor | float]]
        if isinstance(observed, int):
            steps = observed
            given = dict.fromkeys(self._middles(steps).tolist(), (None, 0.0))
        else:
            observed = observed if isinstance(observed, SeenFeatures) else SeenFeatures.whole(observed.numpy())
            steps = len(observed.seen)
            looks = self.looks(observed)
            values = zip(
                torch.as_tensor(looks.mean), torch.as_tensor(looks.hidden @ looks.hidden_variance), strict=True
            )
            given = dict(zip(looks.step.tolist(), values, strict=True))
        variant = sample_variant(
            len(tilts) or 1, None if isinstance(observed, int) else partial(self._evidence, observed, tilts)
        )
        width = self.moveme.size
        inside, leaving = (torch.as_tensor(array) for array in (self.inside, self.moves.leaving()))
        log_onward = torch.as_tensor(self.moves.onward()).log()
        pulls = torch.as_tensor(np.array([tilt.at(slice(steps))[:, self.moveme.ravel()] for tilt in tilts]))
        chances = torch.as_tensor(self.moves.initial().ravel())
        features = mean.new_full((steps, mean.shape[1]), torch.nan)
        for step in pyro.markov(range(steps)):
            state = pyro.sample(f"state_{step}", dist.Categorical(chances), infer={"enumerate": "parallel"})
            stage, profile = state // width, state % width
            onward = (log_onward[profile] + (pulls[variant, step] if tilts else 0.0)).softmax(-1)
            same = torch.eye(width, dtype=torch.float64)[profile]
            chances = (
                inside[stage][..., None] * same[..., None, :] + leaving[stage][..., None] * onward[..., None, :]
            ).flatten(-2)
            if step in given:
                value, unseen = given[step]
                normal = dist.Normal(mean[state], (variance[state] + unseen).sqrt()).to_event(1)
                first = step - step % self.stride
                features[first : first + self.stride] = pyro.sample(f"observed_{step}", normal, obs=value)
        return features

    def _evidence(self, observed: SeenFeatures, tilts: Sequence[Tilt]) -> list[float]:
        return [self.infer(observed, tilt=tilt).log_likelihood.sum() for tilt in tilts]


class Strides(NamedTuple):
    """The strides in which the animal is seen."""

    step: np.ndarray  # (look,): its middle
    mean: np.ndarray  # (look, feature)
    hidden: np.ndarray  # (look, part)
    hidden_variance: np.ndarray  # (part, feature)
