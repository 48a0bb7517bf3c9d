"""Published Bayesian networks, from pgmpy's wheel, against pyAgrum."""

import gzip
from importlib.metadata import distribution

import pyagrum
import pyro
import pyro.distributions as dist
import pytest
import torch

from pgm_motion.inference import trace_model


@pytest.mark.parametrize("name", ["alarm", "asia", "insurance", "hepar2", "win95pts", "hailfinder"])
def test_marginals_given_some_leaves(name, tmp_path, double):
    packed = distribution("pgmpy").locate_file(f"pgmpy/utils/example_models/{name}.bif.gz")
    (tmp_path / "network.bif").write_bytes(gzip.decompress(packed.read_bytes()))
    network = pyagrum.loadBN(str(tmp_path / "network.bif"))
    order = [network.variable(node).name() for node in network.topologicalOrder()]
    tables = {node: torch.tensor(network.cpt(node).toarray()) for node in order}

    def model():
        values = {}
        for node in order:
            parents = network.cpt(node).names[:0:-1]
            values[node] = pyro.sample(node, dist.Categorical(tables[node][tuple(values[p] for p in parents)]))
        return values

    drawn = model()
    evidence = {node: drawn[node] for node in [node for node in order if not network.children(node)][:8]}
    peer = pyagrum.LazyPropagation(network)
    peer.setEvidence({node: value.item() for node, value in evidence.items()})
    exact = trace_model(pyro.condition(model, evidence)).exact()
    assert exact.log_evidence().exp().item() == pytest.approx(peer.evidenceProbability(), rel=1e-4)
    marginals = exact.marginals()
    assert len(marginals) == len(order) - len(evidence)
    for node, marginal in marginals.items():
        assert marginal.numpy() == pytest.approx(peer.posterior(node).toarray(), abs=1e-5)
