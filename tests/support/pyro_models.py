"""Small Pyro models that have nothing to do with bodies."""

import networkx as nx
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine


def hierarchy(data, mask=True):
    shift = pyro.param("shift", torch.tensor(0.3))
    regime = pyro.sample("regime", dist.Bernoulli(0.3))
    with pyro.plate("groups", data.shape[1], dim=-1):
        kind = pyro.sample("kind", dist.Categorical(torch.tensor([[0.2, 0.3, 0.5], [0.6, 0.4, 0.0]])[regime.long()]))
        with pyro.plate("items", data.shape[0], dim=-2), poutine.mask(mask=mask):
            odd = pyro.sample("odd", dist.Bernoulli(0.1 + 0.2 * kind))
            pyro.sample("y", dist.Normal(kind * shift + odd - regime, 1.0), obs=data)


def mixture(data, subsample=None):
    with pyro.plate("data", len(data), subsample=subsample) as rows:
        z = pyro.sample("z", dist.Categorical(torch.tensor([0.3, 0.7])))
        pyro.sample("y", dist.Normal(torch.tensor([-1.0, 1.0])[z], 1.0), obs=data[rows])


def second_order_chain(table, data):
    states = [torch.tensor(0), torch.tensor(0)]
    for t, value in enumerate(data):
        states.append(pyro.sample(f"x{t}", dist.Categorical(table[states[-2], states[-1]])))
        pyro.sample(f"y{t}", dist.Normal(states[-1].double(), 1.0), obs=value)
    return torch.stack(states)


def spins(graph, coupling, fields):
    def model():
        sites = {n: 2 * pyro.sample(f"x{n}", dist.Bernoulli(logits=fields[n])) - 1 for n in graph}
        for a, b in graph.edges:
            pyro.factor(f"f{a}_{b}", coupling * sites[a] * sites[b])

    return model


def grid(side):
    return nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))


def clusters(data):
    with pyro.plate("components", 2):
        means = pyro.sample("means", dist.Normal(torch.tensor([-1.0, 1.0]), 3.0))
    with pyro.plate("data", len(data)):
        z = pyro.sample("z", dist.Categorical(torch.ones(2)))
        pyro.sample("y", dist.Normal(means[z], 0.5), obs=data)
