"""One EM iteration of a scalar five-regime system, against one pass of dynamax's single-regime smoother."""

import jax
import numpy as np
from dynamax.linear_gaussian_ssm import LinearGaussianSSM, lgssm_smoother
from timing import milliseconds

from pgm_motion.models import SwitchingLinear
from pgm_motion.models.switching.switching_learning import SwitchingLearner

STEPS = 5000

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    data = (rng.integers(-2, 3, STEPS // 50).repeat(50) + rng.normal(0, 0.3, STEPS)).cumsum() + rng.normal(
        0, 0.3, STEPS
    )
    learner = SwitchingLearner.of(SwitchingLinear(regimes=5), [data])
    system = learner.step(learner.start(rng))[0]
    parameters, observed = LinearGaussianSSM(1, 1).initialize(jax.random.PRNGKey(0))[0], jax.numpy.array(data[:, None])
    smoother = jax.jit(lgssm_smoother)
    ours = milliseconds(lambda: learner.step(system))
    peer = milliseconds(lambda: jax.block_until_ready(smoother(parameters, observed)))
    print(f"one EM iteration {ours:.1f} ms; dynamax's smoother {peer:.1f} ms ({peer / ours:.1f}x)")
