"""All marginals of 14 sites with 45 states and triangle factors, against pyAgrum and stock Pyro."""

import numpy as np
import pyagrum
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceEnum_ELBO, config_enumerate
from timing import milliseconds

from pgm_motion.inference import JunctionTreeGuide, trace_model
from pgm_motion.inference.engines.junction import JunctionTree

SITES, STATES = 14, 45
TRIANGLES = [(n - 2, n - 1, n) for n in range(2, SITES)]


def model(tables: torch.Tensor) -> None:
    sites = []
    for n in pyro.markov(range(SITES), history=2):
        sites.append(pyro.sample(f"x{n}", dist.Categorical(tables.new_ones(STATES))))
        if n >= 2:
            pyro.factor(f"f{n}", tables[n - 2][tuple(sites[-3:])])


def markov_field(tables: torch.Tensor) -> pyagrum.MarkovRandomField:
    field = pyagrum.MarkovRandomField()
    for n in range(SITES):
        field.add(pyagrum.RangeVariable(f"x{n}", "", 0, STATES - 1))
    for table, triangle in zip(tables, TRIANGLES, strict=True):
        factor = field.addFactor([f"x{n}" for n in triangle])
        factor[:] = table.exp().numpy().transpose([triangle.index(int(name[1:])) for name in factor.names[::-1]]).copy()
    return field


def agrum_marginals(field: pyagrum.MarkovRandomField) -> list[np.ndarray]:
    engine = pyagrum.ShaferShenoyMRFInference(field)
    engine.makeInference()
    return [engine.posterior(f"x{n}").toarray() for n in range(SITES)]


if __name__ == "__main__":
    torch.manual_seed(0)
    tables = torch.randn(len(TRIANGLES), STATES, STATES, STATES, dtype=torch.float64)
    graph, field = trace_model(model, tables).tracing.graph, markov_field(tables)
    np.testing.assert_allclose(list(JunctionTree(graph).marginals().values()), agrum_marginals(field), rtol=1e-6)
    elbo = TraceEnum_ELBO(max_plate_nesting=0)
    ours = milliseconds(lambda: JunctionTree(graph).marginals())
    agrum = milliseconds(lambda: agrum_marginals(field))
    stock = milliseconds(lambda: elbo.compute_marginals(config_enumerate(model), lambda _: None, tables))
    print(f"ours {ours:.2f} ms; pyAgrum {agrum:.1f} ms ({agrum / ours:.1f}x)", end="; ")
    print(f"stock Pyro {stock:.0f} ms ({stock / ours:.1f}x)")
    guide = JunctionTreeGuide(model)
    first, later = (
        milliseconds(lambda: trace_model(model, tables).exact()),
        milliseconds(lambda: guide.posterior(tables)),
    )
    print(f"tracing: {first:.0f} ms the first time, with its checks; {later:.0f} ms in a guide's later calls")
    field = None  # or SWIG prints a warning at exit
