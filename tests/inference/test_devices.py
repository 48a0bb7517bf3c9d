"""The torch paths follow their inputs' device. With a GPU they are compared with the CPU."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch

import pgm_motion as pgm
from pgm_motion.distributions import SwitchingLinearHMM
from pgm_motion.inference.engines.factors import Factor, FactorGraph, ancestral_sample
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.loopy import Loopy, LoopySettings
from pgm_motion.inference.engines.variables import Variable

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=gpu)]


def answers(tensors):
    tables, logits, matrices, values = tensors
    scopes = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")]
    graph = FactorGraph({name: Variable(name, 3, (5,)) for name in "abcd"}, list(map(Factor, scopes, tables)))
    found = []
    for engine in (JunctionTree(graph), Loopy(graph, LoopySettings.of({"restarts": 1}))):
        found += [engine.marginals()["a"], engine.map()["a"]]
        assert ancestral_sample(engine, 2, torch.Generator(tables.device))["a"].device == tables.device
    noise = dist.Normal(0 * values[0, 0], 1 + 0 * values[0, 0]).to_event(1)
    chain = SwitchingLinearHMM(logits[0], noise, logits, matrices, noise, matrices, noise)
    assert chain.sample().device == tables.device
    return [each.cpu().double().numpy() for each in (*found, chain.log_prob(values))]


@pytest.mark.parametrize("device", DEVICES)
def test_no_tensor_is_made_on_the_default_device(device):
    tensors = [torch.randn(shape, dtype=torch.float64) for shape in [(4, 5, 3, 3), (3, 3), (3, 2, 2), (5, 9, 2)]]
    moved = [each.to(device) for each in tensors]
    with torch.device("meta"):  # which cannot be mixed with any other
        found = answers(moved)
    for ours, expected in zip(found, answers(tensors), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)


@gpu
@pytest.mark.parametrize("recipe", ["dynamic-programming", "centroid-em"])
def test_labels_on_a_gpu_are_those_on_the_cpu(fitted, display, recipe):
    on_cpu, on_gpu = (pgm.infer(fitted, display, recipe=recipe, device=device) for device in ("cpu", "cuda"))
    assert (on_cpu["labels"]["label"] == on_gpu["labels"]["label"]).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("label model.nc none.csv -o out.csv --device cuda", "'search' is compiled for the CPU"),
        ("label model.nc none.csv -o out.csv --recipe loopy --device cuda:99", "no device 'cuda:99'"),
        ("fit body none.csv -o out.nc --device cuda", "fitting is compiled for the CPU"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(command, fitted, line, message):
    fitted.save("model.nc")
    code, _, error = command(line)
    assert code == 1 and message in error
