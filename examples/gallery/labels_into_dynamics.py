"""One program in which a body names the points, and a switching system follows the point that is its left ankle.

The body explains the positions. The ankle's forward velocity switches between stance and swing, and every other
point's is broadly normal. So the dynamics help to name the ankle, and doubt about the name reaches the dynamics.
"""

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC

import pgm_motion as pgm

FRAMES = 40
body = pgm.fit(pgm.models.Body(phases=8, velocity=False), [pgm.models.walker(person=n) for n in range(3)])
walk = pgm.models.walker(FRAMES, person=4)
program = body.program(pgm.models.Scene(presence=1, clutter=1, reach=(1, 1)))
shown = program.observe(walk)
velocities = torch.tensor(walk.table["vx"].to_numpy()).reshape(FRAMES, -1)
background = dist.Normal(velocities.mean(), velocities.std())
ankle = body.parts.index("left_ankle")


def around(mean, deviation):
    return dist.Normal(mean[..., None], deviation).to_event(1)


def model():
    with pyro.plate("frames", FRAMES, dim=-1) as frame:
        _, labels = program.score(shown, frame)
    is_seen = labels[ankle] > 0
    velocity = velocities[frame, (labels[ankle] - 1).clamp(min=0)]
    speeds = pyro.sample("speeds", dist.Normal(torch.tensor([0.0, 2.0]).double(), 0.5).to_event(1))
    one = torch.eye(1).double()
    gait = pgm.distributions.SwitchingLinearHMM(
        initial_logits=torch.zeros(2),
        initial_dist=around(speeds, 0.5),
        transition_logits=3 * torch.eye(2),
        transition_matrix=0.7 * one,
        transition_dist=around(0.3 * speeds, 0.15),
        observation_matrix=one,
        observation_dist=around(torch.zeros(()).double(), 0.1),
    )
    followed = gait.log_prob(velocity.where(is_seen, torch.nan)[:, None])
    pyro.factor("ankle", followed - (background.log_prob(velocity) * is_seen).sum())


mcmc = MCMC(pgm.inference.SamplePropagation(model), num_samples=30, warmup_steps=30, disable_progbar=True)
mcmc.run()
draws = mcmc.get_samples()
named = walk.labels.reshape(FRAMES, -1)[range(FRAMES), draws["label_left_ankle"].long().numpy() - 1]
print(f"The ankle is named rightly in {(named == 'left_ankle').mean():.0%} of the draws.")
print("Its speeds in stance and swing:", draws["speeds"].mean(0).numpy().round(1))
