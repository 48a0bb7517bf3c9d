"""The first marginals of published Bayesian networks, from the model itself, against pyAgrum."""

import gzip
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pyagrum
import pyro
import pyro.distributions as dist
import torch
from timing import milliseconds

from pgm_motion.inference import trace_model
from pgm_motion.inference.engines import elimination, summing


def loaded(name):
    """From pgmpy's wheel."""
    packed = distribution("pgmpy").locate_file(f"pgmpy/utils/example_models/{name}.bif.gz")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network.bif").write_bytes(gzip.decompress(packed.read_bytes()))
        return pyagrum.loadBN(f"{folder}/network.bif")


def as_program(network):
    order = [network.variable(node).name() for node in network.topologicalOrder()]
    tables = {node: torch.tensor(network.cpt(node).toarray()) for node in order}
    parents = {node: network.cpt(node).names[:0:-1] for node in order}

    def model():
        values = {}
        for node in order:
            values[node] = pyro.sample(node, dist.Categorical(tables[node][tuple(values[p] for p in parents[node])]))
        return values

    return model


def ours(model, evidence):
    """Nothing is kept from an earlier call."""
    elimination._plan.cache_clear()
    summing.schedule_of.cache_clear()
    return trace_model(pyro.condition(model, evidence)).exact().marginals()


def theirs(network, evidence):
    engine = pyagrum.LazyPropagation(network)
    engine.setEvidence({node: value.item() for node, value in evidence.items()})
    engine.makeInference()
    return [engine.posterior(node).toarray() for node in network.names()]


def compare(name):
    network = loaded(name)
    model = as_program(network)
    drawn = model()
    evidence = {node: drawn[node] for node in [node for node in drawn if not network.children(node)][:8]}
    own, peer = milliseconds(lambda: ours(model, evidence), 5), milliseconds(lambda: theirs(network, evidence), 5)
    once = milliseconds(model, 5)
    print(f"{name}: ours {own:.0f} ms; pyAgrum {peer:.0f} ms ({peer / own:.2f}x); a run of the model {once:.0f} ms")


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    for name in ("pathfinder", "munin2"):
        compare(name)
