"""A hierarchical prior on how often each of a body's 14 parts is seen."""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

import pgm_motion as pgm

body = pgm.fit(pgm.models.Body(phases=8), [pgm.models.walker(person=n) for n in range(3)])
truth = {part: 0.4 if part.startswith("left") else 0.9 for part in body.parts}
scene = pgm.models.Scene(presence=1, clutter=5)
shown = body.program(scene).observe(body.simulate(40, scene.but(detection=truth)))


def model():
    usual = pyro.sample("usual", dist.Normal(0.0, 1.5))
    spread = pyro.sample("spread", dist.HalfNormal(1.5))
    log_odds = pyro.sample("log_odds", dist.Normal(usual, spread).expand([len(body.parts)]).to_event(1))
    body.program(scene.but(detection=log_odds.sigmoid()))(shown)


mcmc = MCMC(pgm.inference.SamplePropagation(model), num_samples=100, warmup_steps=100, disable_progbar=True)
mcmc.run()
rates = dict(zip(body.parts, torch.sigmoid(mcmc.get_samples()["log_odds"]).mean(0).tolist(), strict=True))
for part, rate in rates.items():
    print(f"{part}: {rate:.2f}, and in truth {truth[part]}")
print(f"They miss by {sum(abs(rates[part] - truth[part]) for part in rates) / len(rates):.3f} on average.")
