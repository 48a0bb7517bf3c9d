"""Which of 100 electricity meters are faulty? The tutorial in docs/pyro.md; nothing here moves."""

import arviz_stats
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, SVI, Trace_ELBO
from pyro.optim import Adam

from pgm_motion.inference import JunctionTreeGuide, SamplePropagation, trace_model
from pgm_motion.posterior import diagnose, to_datatree, write_report

METERS = 100
FAULT_CHANCE = torch.tensor([[0.05, 0.3], [0.5, 0.8]])  # given the two meters up the street


def street(readings=None):
    bias = pyro.param("bias", torch.tensor(1.0))
    faulty = [torch.tensor(0), torch.tensor(0)]
    for n in range(METERS):
        chance = FAULT_CHANCE[faulty[-2], faulty[-1]]
        faulty.append(pyro.sample(f"faulty_{n}", dist.Bernoulli(chance)).long())
        pyro.sample(f"reading_{n}", dist.Normal(bias * faulty[-1], 1.0), obs=None if readings is None else readings[n])


def main():
    pyro.set_rng_seed(0)
    truth = pyro.poutine.trace(pyro.poutine.substitute(street, {"bias": torch.tensor(3.0)})).get_trace().nodes
    readings = torch.stack([truth[f"reading_{n}"]["value"] for n in range(METERS)])
    pyro.clear_param_store()

    traced = trace_model(street, readings)
    print(f"treewidth {traced.treewidth}, {len(traced.junction_tree())} cliques, {traced.memory} bytes")

    guide = JunctionTreeGuide(street)
    svi = SVI(street, guide, Adam({"lr": 0.2}), loss=guide.loss)
    for _ in range(40):
        svi.step(readings)
    exact = guide.posterior(readings)
    print(f"bias {pyro.param('bias'):.2f}, log evidence {exact.log_evidence():.2f}")
    print(f"ELBO {-Trace_ELBO().loss(street, guide, readings):.2f}")

    mcmc = MCMC(SamplePropagation(street), num_samples=50, warmup_steps=10, num_chains=2, disable_progbar=True)
    mcmc.run(readings)
    tree = to_datatree(mcmc)
    doubtful = min(exact.marginals().items(), key=lambda item: item[1].max())[0]
    print(f"{doubtful}: exactly {exact.marginals()[doubtful][1]:.2f}")
    print(arviz_stats.summary(tree, var_names=[doubtful]))
    print(diagnose(tree).sort_values("r_hat", ascending=False).head(3))
    write_report(tree, "meters.html")


if __name__ == "__main__":  # MCMC may run its chains in other processes, which import this file
    main()
