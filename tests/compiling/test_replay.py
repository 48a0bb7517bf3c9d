"""The tape against torch and autograd, at other values than it was recorded at."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from torch.nn import functional

from pgm_motion.compiling import nodes
from pgm_motion.compiling.replay import Replay
from pgm_motion.compiling.sources import sources_of
from pgm_motion.ops import elementary

pytestmark = pytest.mark.usefixtures("double")
T = torch.tensor
ORDER = T([2, 0, 0])


def written_to(x):
    table = torch.zeros(3, 3)
    row = table[1]
    table[:, 0] = x[0]
    table[1].add_(x[2])
    table[ORDER[:2]] = table[:2].clone() * x[1]
    return table.clone().mul_(row.clone()).masked_fill_(x > 1, 2)


def positive(x):
    return x @ x.T + torch.eye(3)


def varying_index(x):
    return (x > 0).long().sum(1).clamp(max=2)


ON_THE_TAPE = {  # each takes a 3 by 3 matrix to another
    "a constant table": lambda x: x * (torch.arange(40.0) ** 1.5)[(x > 0).long() * 7 + (x.T > 0.5).long() * 20],
    "arithmetic": lambda x: (1 - x) * x.T / (2 + x**2) - torch.add(x, x[0], alpha=3) + (-x).lerp(x[1], 0.3),
    "powers": lambda x: x.abs() ** x.T + 2**x + x**3 + (1 + x * x).rsqrt() + x.abs().sqrt() + x.exp2(),
    "logs": lambda x: (x * x).log1p() + x.expm1() + x.exp().reciprocal() + torch.xlogy(x.relu(), x.abs()),
    "waves": lambda x: x.sin() * x.cos().T + x.tanh() + x.erf() + x.lgamma() + x.floor() + x.sign(),
    "sigmoids": lambda x: x.sigmoid() + functional.softplus(x, 2) + functional.logsigmoid(x),
    "entropy": lambda x: functional.binary_cross_entropy_with_logits(x, x.T.sigmoid(), reduction="none"),
    "bounds": lambda x: x.clamp(-0.5, 0.7) + x.maximum(x.T + 0.1) + x.minimum(x[0] + 0.1) + x.clamp(min=x[1] - 0.1),
    "truths": lambda x: torch.where((x > 0) & (x.T <= 1) | ~(x >= -1), x, 2 * x.T) + (x != x.T) + (3 * x).long(),
    "sums": lambda x: x.sum() + x.mean(0) + x.prod(1, keepdim=True) + x.amax(-1) + x.min() + x.cumsum(1) * x.cumprod(0),
    "any": lambda x: x * (x > 1).any(0) + (x < 1).all() + x.isfinite(),
    "softmax": lambda x: x.softmax(0) + x.log_softmax(-1) + x.logsumexp((0, 1)) + x.logaddexp(x.T) + x[:1].softmax(0),
    "impossible": lambda x: x.masked_fill(torch.eye(3) > 0, -torch.inf).softmax(1),
    "products": lambda x: x @ x + x @ x[0] + x[0] @ x[1] + functional.linear(x, x, x[0]) + (x[None] @ x[None])[0],
    "factors": lambda x: torch.linalg.solve_triangular(torch.linalg.cholesky(positive(x)), x, upper=False),
    "upper": lambda x: torch.linalg.solve_triangular(positive(x).triu(), x, upper=True),
    "moves": lambda x: x[ORDER].flip(0).roll(1, 1) + x[0].diag() + x.tril() + torch.cat([x[2:], torch.ones(2, 3)]),
    "padding": lambda x: functional.pad(x[:2], (0, 0, 1, 0), value=3) + x.gather(1, ORDER.expand(3, 3)),
    "adding at": lambda x: x.index_add(1, ORDER, x.T),
    "picking": lambda x: x[varying_index(x)] + x[:, varying_index(x)] + x[varying_index(x.T), varying_index(x)],
    "gathering": lambda x: x.gather(1, varying_index(x)[:, None]) + x.index_select(0, varying_index(x)),
    "one index": lambda x: (
        x[varying_index(x)[0]] + x[None, ..., varying_index(x)[1], None][0] + x[ORDER, varying_index(x)[2]]
    ),
    "in place": written_to,
    "detached": lambda x: x * x.detach().T + x.data,
}
CALLED = {
    "a shift": lambda x: x * ((x > 0).long() << 2),
    "sorted": lambda x: x.sort(1).values + x.max(0).indices,
    "inverted": lambda x: positive(x).inverse() + x.det() + x.atan(),
    "large": lambda x: (x.repeat(20, 20) @ x.repeat(20, 20))[:3, :3] / 60,
    "random": lambda x: x * torch.randn(3) + functional.dropout(x)[torch.randperm(3)],
}


def replay_of(function):
    x = torch.randn(3, 3, requires_grad=True)
    weights = torch.randn(3, 3)
    replay = Replay(lambda: [((result := function(x)) * weights).sum(), result], [x])
    replay.record(replay.values())
    return replay, weights


def assert_as_torch(function, replay, weights):
    for seed in range(3):
        x = torch.randn(3, 3, requires_grad=True)
        torch.manual_seed(seed)
        run = replay(x.detach().numpy().ravel())
        found = run.output(1), run.gradient()
        torch.manual_seed(seed)
        result = function(x)
        expected = result.detach(), *torch.autograd.grad((result * weights).sum(), x)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs.numpy().ravel(), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ON_THE_TAPE | CALLED)
def test_an_operation_and_its_gradient(name):
    function = (ON_THE_TAPE | CALLED)[name]
    replay, weights = replay_of(function)
    assert_as_torch(function, replay, weights)
    assert replay.path.plain == 0, replay.reason
    assert bool(replay.programs[0].stages) == (name in CALLED)


@given(st.lists(st.sampled_from(list(ON_THE_TAPE | CALLED)), min_size=2, max_size=5), st.integers(0, 99))
def test_any_series_of_operations(names, seed):
    def function(x):
        for name in names:
            x = (ON_THE_TAPE | CALLED)[name](x).tanh() + x.T
        return x

    torch.manual_seed(seed)
    replay, weights = replay_of(function)
    assert_as_torch(function, replay, weights)
    assert replay.path.plain == 0, replay.reason


@pytest.mark.feature
def test_what_a_loop_repeats_is_done_once():
    def looped(count):
        return replay_of(lambda x: sum(x.softmax(0) + x.atan() for _ in range(count)))[0].programs[0]

    assert len(looped(21).values) - len(looped(1).values) == 20 * 9 and len(looped(21).stages) == 1


def test_each_way_through_a_branch_gets_a_tape():
    def function(x):
        return x.exp() if x[0, 0] > 0 else x * x

    replay = replay_of(function)[0]
    for values in np.random.default_rng(0).normal(size=(20, 9)):
        assert replay(values).output(1) == pytest.approx(function(T(values).view(3, 3)).numpy().ravel())
    assert len(replay.programs) == 2 and replay.path.plain <= 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x[0, 0].item(), "Python reads a tensor that varies, at test_replay.py"),
        (lambda x: x * T(np.sin(x.detach().numpy())), "Python reads"),
        (lambda x: x * T(x[0].tolist()), "Python reads"),
        (lambda x: x * T([x[0, 0].detach(), 1.0, 2.0]), "Python reads"),
    ],
)
def test_a_value_that_leaves_torch_is_never_replayed_stale(function, reason):
    replay, weights = replay_of(function)
    assert_as_torch(function, replay, weights)
    assert replay.path.plain >= 2 and reason in replay.path.reason


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: 2 * gradient)


@pytest.mark.parametrize("function", [lambda x: x + random.random(), Doubling.apply])
def test_what_cannot_be_seen_is_found_by_the_checks(function):
    replay = replay_of(function)[0]
    assert not replay.programs and "differs from a plain run" in replay.reason


def test_a_tape_has_a_limit(monkeypatch):
    monkeypatch.setattr(nodes, "MOST_NODES", 2000)
    replay, weights = replay_of(function := lambda x: x.repeat(30, 30).exp()[:3, :3])
    assert_as_torch(function, replay, weights)
    assert "scalar operations" in replay.path.reason


@pytest.mark.parametrize("name", ["sums", "moves", "in place", "adding at", "factors"])
def test_the_sources_of_each_output_are_those_of_its_jacobian_or_more(name):
    function = ON_THE_TAPE[name]
    found = sources_of(replay_of(function)[0].programs[0], 1, np.arange(9)).toarray() > 0
    slopes = [torch.autograd.functional.jacobian(function, torch.randn(3, 3)).view(9, 9) for _ in range(20)]
    expected = torch.stack(slopes).any(0).numpy()
    assert (found >= expected).all() and (name == "in place" or (found == expected).all())


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_the_elementary_functions_are_numpys(name):
    ours = getattr(elementary, name)
    sizes = np.append(10 ** np.linspace(-300, 300, 500), np.linspace(0, 699, 500))
    values = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan, -1]])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values)
    np.testing.assert_allclose(njit(lambda xs: [ours(x) for x in xs])(values), expected, rtol=1e-12, atol=1e-303)
