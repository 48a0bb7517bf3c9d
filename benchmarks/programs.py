"""The gallery's Pyro programs: gradients against NumPyro, and tours against samplers written for one model."""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pyro
import torch
from pyro.infer import MCMC
from pyro.ops.stats import effective_sample_size
from timing import milliseconds

import pgm_motion as pgm
from pgm_motion.inference import SamplePropagation, SwitchingGibbs

sys.path.append(str(Path(__file__).parents[1] / "examples"))
DRAWS = 500
UV = os.environ.get("UV", "uv")
PEER = [UV, "run", "-q", "--isolated", "--no-project", "--with", "numpyro", "--with", "funsor", "python", "-B"]
SIZES = {
    "panel_hmm": [(20, 10), (100, 100)],
    "semi_markov": [(100,), (1000,)],
    "capture_recapture": [(8, 100), (15, 2000)],
}


def ready(model, *data):
    """A kernel that is set up, and the seconds that that took."""
    kernel = SamplePropagation(model)
    started = time.perf_counter()
    kernel.setup(10, *data)
    return kernel, time.perf_counter() - started


def by_peer(name, data, *draws):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := f"{folder}/data.npz", *data)
        return json.loads(
            subprocess.check_output([*PEER, Path(__file__).with_name("programs_peer.py"), name, file, *draws])
        )


def whole_run(name, size):
    example = import_module(f"gallery.{name}")
    data = example.simulated(*size)
    theirs = by_peer(name, data, str(DRAWS))
    mcmc = MCMC(SamplePropagation(example.model), DRAWS, DRAWS, disable_progbar=True)
    seconds = milliseconds(lambda: mcmc.run(*data), 1) / 1000
    draws = mcmc.get_samples(group_by_chain=True)
    effective = min(effective_sample_size(draws[site]).min().item() for site in theirs["sites"])
    ratio = effective / seconds / (theirs["effective"] / theirs["seconds"])
    print(
        f"{name} {size}: a whole run gives {effective:.0f} effective samples in {seconds:.1f} s; "
        f"NumPyro {theirs['effective']:.0f} in {theirs['seconds']:.1f} s: {ratio:.1f}x"
    )


def gradients(name, size):
    """Both sides are at zero, in the unconstrained space, and must agree on the potential there."""
    example = import_module(f"gallery.{name}")
    data = example.simulated(*size)
    theirs = by_peer(name, data)
    kernel, seconds = ready(example.model, *data)
    nuts = kernel.chain.nuts
    zeros = np.zeros_like(nuts.position)
    np.testing.assert_allclose(nuts.potential(zeros)[0], theirs["potential"], rtol=1e-4)
    ours = milliseconds(lambda: nuts.potential(zeros), 101)
    print(
        f"{name} {size}: a gradient in {ours:.3f} ms, after {seconds:.1f} s; NumPyro {theirs['milliseconds']:.3f} ms, "
        f"after {theirs['seconds']:.1f} s: {theirs['milliseconds'] / ours:.1f}x"
    )


def checkerboard(shades, likelihood, agreement, rng):
    """One sweep of a Potts image in NumPy: all black squares at once, and then all white ones."""
    is_black = np.indices(shades.shape).sum(0) % 2 == 0
    for is_due in (is_black, ~is_black):
        same = np.pad(shades[..., None] == np.arange(3), ((1, 1), (1, 1), (0, 0))).astype(float)
        scores = likelihood + agreement * (same[:-2, 1:-1] + same[2:, 1:-1] + same[1:-1, :-2] + same[1:-1, 2:])
        shades[is_due] = (scores[is_due] + rng.gumbel(size=(is_due.sum(), 3))).argmax(1)


def potts(side):
    example = import_module("gallery.potts_image")
    image = example.bands(side) + example.NOISE * torch.randn(side, side)
    kernel, seconds = ready(example.model, image)
    likelihood = -((image.numpy()[..., None] - np.arange(3)) ** 2) / (2 * example.NOISE**2)
    shades, rng = np.zeros((side, side), int), np.random.default_rng(0)
    sweep = milliseconds(lambda: checkerboard(shades, likelihood, example.AGREEMENT, rng), 101)
    tour = milliseconds(lambda: kernel.sample({}), 101)
    print(f"Potts image of {side**2} pixels: a tour in {tour:.2f} ms, after {seconds:.1f} s: {tour / sweep:.1f} sweeps")


def switching(steps):
    """The mean, since only some tours try a leap."""
    example = import_module("gallery.switching_system")
    y = example.simulated(steps)
    kernel, seconds = ready(example.model, y, 0.3)
    special = SwitchingGibbs(
        pgm.fit(pgm.models.SwitchingLinear(regimes=2, states=2, restarts=1), y.numpy()), learn=False
    )
    special.setup(0, y.numpy())
    tour, sweep = (milliseconds(lambda k=k: [k.sample({}) for _ in range(20)], 7) / 20 for k in (kernel, special))
    print(
        f"switching system of {steps} steps: a tour in {tour:.2f} ms, after {seconds:.1f} s: {tour / sweep:.1f} sweeps"
    )


if __name__ == "__main__":
    pyro.set_rng_seed(0)
    ready(import_module("gallery.panel_hmm").model, torch.randn(2, 2), torch.randn(2, 2))  # to load the kernels
    wanted = sys.argv[1:] or [*SIZES, "potts", "switching"]
    for name in (name for name in SIZES if name in wanted):
        for size in SIZES[name]:
            gradients(name, size)
        whole_run(name, SIZES[name][0])
    for side in (16, 32, 64) if "potts" in wanted else ():
        potts(side)
    for steps in (100, 1000) if "switching" in wanted else ():
        switching(steps)
