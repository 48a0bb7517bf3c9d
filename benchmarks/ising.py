"""Loopy propagation on a 20 by 20 Ising grid, against PGMax. Each has its graph built, and is compiled, beforehand."""

import jax
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pgmax import fgraph, fgroup, infer, vgroup
from timing import milliseconds

from pgm_motion.inference import LoopyGuide, trace_model
from pgm_motion.inference.engines.loopy import Loopy

SIDE, COUPLING = 20, 0.25
CELLS = list(np.ndindex(SIDE, SIDE))
PAIRS = [
    ((row, column), other)
    for row, column in CELLS
    for other in ((row - 1, column), (row, column - 1))
    if min(other) >= 0
]


def grid(field: torch.Tensor) -> None:
    spins = {cell: 2 * pyro.sample(f"spin{cell}", dist.Bernoulli(logits=field[cell])) - 1 for cell in CELLS}
    for one, other in PAIRS:
        pyro.factor(f"bond{one}{other}", COUPLING * spins[one] * spins[other])


def peer(field: np.ndarray, iterations: int):
    spins = vgroup.NDVarArray(num_states=2, shape=(SIDE, SIDE))
    graph = fgraph.FactorGraph(variable_groups=spins)
    bonds = [[spins[one], spins[other]] for one, other in PAIRS]
    graph.add_factors(fgroup.PairwiseFactorGroup(bonds, log_potential_matrix=COUPLING * (2 * np.eye(2) - 1)))
    propagation = infer.build_inferer(graph.bp_state, backend="bp")

    @jax.jit
    def marginals(evidence):
        arrays = propagation.init(evidence_updates={spins: evidence})
        arrays = propagation.run(arrays, num_iters=iterations, damping=0.0, temperature=1.0)
        return infer.get_marginals(propagation.get_beliefs(arrays))[spins]

    evidence = np.stack([0 * field, field], -1)
    return lambda: np.asarray(marginals(evidence))[..., 1].ravel()


if __name__ == "__main__":
    torch.manual_seed(0)
    field = torch.randn(SIDE, SIDE)
    graph = trace_model(grid, field).tracing.graph
    ours = torch.stack(list(Loopy(graph).marginals().values()))[:, 1].numpy()
    iterations = next(count for count in range(5, 200, 5) if np.abs(peer(field.numpy(), count)() - ours).max() < 1e-5)
    own, theirs = milliseconds(lambda: Loopy(graph).marginals()), milliseconds(peer(field.numpy(), iterations))
    print(
        f"to the same marginals: ours {own:.1f} ms; PGMax {theirs:.1f} ms in {iterations} rounds ({theirs / own:.2f}x)"
    )
    guide = LoopyGuide(grid)
    print(f"a call of `LoopyGuide`, with its run and its draws: {milliseconds(lambda: guide(field), 7):.0f} ms")
