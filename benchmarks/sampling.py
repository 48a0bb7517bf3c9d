"""Effective samples a second on the body model: sample propagation against single-site Gibbs.

Both integrate out the phase and globals with the same compiled potentials, and start from the same labelings. The
time of the search that finds those is charged to sample propagation alone. A frame's figure is the least effective
sample size of any label's indicator, among those that a wide search finds between 5% and 95% probable.
"""

import time

import arviz_stats
import numba
import numpy as np
from displays import displays, walks

import pgm_motion as pgm
from pgm_motion.data.frames import Frames
from pgm_motion.models.body.displays import is_taken
from pgm_motion.models.body.frames.gaussian.potentials import accumulate, family_potential, integrate, prior_potential
from pgm_motion.models.body.frames.gaussian.propagation_recipe import LabelSampler
from pgm_motion.models.body.frames.recipe import Problem
from pgm_motion.models.scene import CompleteScene
from pgm_motion.ops.indices import MISSING

FRAMES, CHAINS, WARMUP, DRAWS = 40, 4, 50, 250


@numba.njit(fastmath={"nsz", "arcp", "contract", "afn", "reassoc"}, error_model="numpy")
def gibbs(families, whitened, involves, target, labels, sweeps):
    shape = whitened.fixed.shape[2:]
    own, base, total, lane = np.empty((len(labels), *shape)), np.empty(shape), np.empty(shape), np.empty(shape[1])
    draws, scores = np.empty((sweeps, len(labels)), np.int16), np.empty(len(target.points) + 1)
    for family in range(len(labels)):
        family_potential(families, whitened, target.points, target.log_rival, labels, family, lane, own[family])
    for sweep in range(sweeps):
        for part in range(len(labels)):
            touched = np.nonzero(involves[:, part])[0]
            prior_potential(families, target.variance, base)
            for family in np.nonzero(~involves[:, part])[0]:
                accumulate(base, own[family], base)
            for slot in range(len(scores) + 1):  # the last round draws, and restores the potentials
                labels[part] = MISSING
                if slot == len(scores):
                    slot = np.argmax(scores + np.random.gumbel(0.0, 1.0, len(scores)))  # noqa: NPY002
                if slot and is_taken(labels, slot - 1):
                    scores[slot] = -np.inf
                    continue
                labels[part] = slot - 1
                for family in touched:
                    family_potential(
                        families, whitened, target.points, target.log_rival, labels, family, lane, own[family]
                    )
                    accumulate(base if family == touched[0] else total, own[family], total)
                scores[slot] = integrate(families, total, lane)
        draws[sweep] = labels
    return draws


def effective(draws: np.ndarray, cells: np.ndarray) -> float:
    """An indicator that never moves, although it should, counts as one sample."""
    series = [(draws[..., part] == point).astype(float) for point, part in cells]
    return min(float(arviz_stats.ess(each, method="mean")) if each.std() else 1.0 for each in series)


if __name__ == "__main__":
    fitted, people, rng = pgm.fit(pgm.models.Body(), walks("train")), walks("test"), np.random.default_rng(0)
    for visible in (4, 7, 11):
        shown = displays(people, visible, FRAMES, share=1)
        scene = CompleteScene.model_validate_json(pgm.infer(fitted, shown, single_frames=True).attrs["scene"])
        frames = Frames.of(shown, fitted.features)
        families = fitted.families(scene)
        problem = Problem(fitted, families, families, fitted.displays(frames, scene))
        sampler = LabelSampler(problem, 64)
        starts = [sampler.start(rng) for _ in range(CHAINS)]
        arguments = families, sampler.whitened, sampler.route.involves
        sampler.advance(starts[0].copy(), 1, rng), gibbs(*arguments, sampler.targets[0], starts[0][0].copy(), 1)

        clock = time.perf_counter()
        sampler = LabelSampler(problem, 64)
        ours = np.stack([sampler.advance(start.copy(), WARMUP + DRAWS, rng)[0] for start in starts], 1)[:, :, WARMUP:]
        our_time, clock = time.perf_counter() - clock, time.perf_counter()
        peer = [
            [gibbs(*arguments, target, s[n].copy(), WARMUP + DRAWS) for s in starts]
            for n, target in enumerate(sampler.targets)
        ]
        peer, peer_time = np.array(peer)[:, :, WARMUP:], time.perf_counter() - clock

        rates = []
        reference = pgm.inference.Search(beam=2000, margin=20).run(problem, 0, rng).marginal.reshape(FRAMES, -1, 14)
        for one, two, marginal in zip(ours, peer, reference, strict=True):
            if len(cells := np.argwhere(np.abs(marginal - 0.5) < 0.45)):
                rates.append((effective(one, cells) * FRAMES / our_time, effective(two, cells) * FRAMES / peer_time))
        fast, slow = np.median(rates, axis=0)
        print(f"{visible} visible, {len(rates)} frames: {fast:,.0f} against {slow:,.0f} a second ({fast / slow:.1f}x)")
