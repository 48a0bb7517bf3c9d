import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from support.scoring import labels, recall

import pgm_motion as pgm
from pgm_motion.models import Body
from pgm_motion.models.body.graphs import directed, entropy_cost, greedy_graph, is_decomposable
from pgm_motion.ops.incomplete import conditional_moments


def random_covariance(rng, size):
    root = rng.normal(size=(size, 2 * size))
    return root @ root.T / size


@given(st.integers(0, 10_000))
def test_conditional_moments_match_a_dense_gaussian(seed):
    rng = np.random.default_rng(seed)
    mean, covariance, pose = rng.normal(size=6), random_covariance(rng, 6), rng.normal(size=6)
    gone = rng.permutation(6) < rng.integers(6)
    density, filled, spread = conditional_moments(np.where(gone, np.nan, pose)[None], mean, covariance, np.array([2.0]))
    seen = covariance[np.ix_(~gone, ~gone)]
    gain = covariance[:, ~gone] @ np.linalg.inv(seen)
    assert density[0] == pytest.approx(multivariate_normal.logpdf(pose[~gone], mean[~gone], seen))
    assert filled[0] == pytest.approx(mean + gain @ (pose - mean)[~gone])
    assert spread == pytest.approx(2 * (covariance - gain @ covariance[~gone]), abs=1e-9)


@given(st.integers(0, 10_000), st.integers(0, 3), st.booleans())
def test_greedy_graphs_keep_their_limits(seed, fan_in, decomposable):
    cost = entropy_cost(np.ones(1), random_covariance(np.random.default_rng(seed), 14)[None], 2)
    parents = greedy_graph(cost, 7, fan_in, decomposable)
    assert nx.is_directed_acyclic_graph(directed(parents)) and max(map(len, parents)) == fan_in
    assert is_decomposable(parents) or not decomposable


def test_fan_in_one_finds_the_chow_liu_tree():
    covariance = random_covariance(np.random.default_rng(0), 8)
    correlation = np.abs(covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))) - np.eye(8)
    found = directed(greedy_graph(entropy_cost(np.ones(1), covariance[None], 1), 8, 1, True)).to_undirected()
    assert set(map(frozenset, found.edges)) == set(
        map(frozenset, nx.maximum_spanning_tree(nx.Graph(correlation)).edges)
    )


def test_planted_phases_are_recovered_with_a_third_of_the_parts_missing():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(2, 6, 2))
    means -= means.mean(1, keepdims=True)
    poses = (
        means[(rng.random(1500) < 0.7).astype(int)] + rng.normal(0, 0.05, (1500, 6, 2)) + rng.normal(0, 9, (1500, 1, 2))
    )
    poses[rng.random((1500, 6)) < 1 / 3] = np.nan
    fitted = pgm.fit(Body(phases=2), poses)
    order = fitted.mixture.weight.argsort()
    assert fitted.mixture.weight[order] == pytest.approx([0.3, 0.7], abs=4 * np.sqrt(0.21 / 1500))
    assert fitted.means[order] == pytest.approx(means, abs=0.02)
    assert fitted.history[-1] > fitted.history[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.drop(columns=["vx", "vy"]),
        lambda table: table.assign(z=0.0, vz=0.0),
        lambda table: table.assign(vx=0.0, vy=0.0),
        lambda table: table.sample(frac=0.7, random_state=0),
    ],
    ids=["no velocities", "a constant coordinate", "nothing moves", "occluded and shuffled"],
)
def test_other_kinds_of_training_data(change, walks):
    fitted = pgm.fit(Body(), [change(walk.table) for walk in walks])
    test = pgm.read(change(pgm.models.among_clutter(pgm.models.walker(40, person=9), visible=14, clutter=5).table))
    assert recall(labels(fitted, test), test) > 0.8


def test_one_pose_repeated_is_enough(walks):
    pose = walks[0].table.query("frame == 0")
    fitted = pgm.fit(Body(), pd.concat([pose.assign(frame=frame) for frame in range(60)]))
    assert labels(fitted, pose).tolist() == pose["label"].tolist()


def test_a_saved_model_opens_whole(fitted, display, tmp_path):
    fitted.save(tmp_path / "model.nc")
    loaded = pgm.load(tmp_path / "model.nc")
    assert (loaded.declaration, loaded.parts, loaded.parents) == (fitted.declaration, fitted.parts, fitted.parents)
    assert pgm.infer(loaded, display).identical(pgm.infer(fitted, display))


def test_the_same_seed_gives_the_same_model(walks, fitted):
    assert pgm.fit(fitted.declaration, walks).to_tree().identical(fitted.to_tree())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[body]\nfan_inn = 2", "unknown key 'fan_inn'; did you mean 'fan_in'"),
        ("[bodi]\nfan_in = 2", "did you mean 'body'"),
        ("phases = 2", "under one table"),
        ("[body]\nphases = 0", "phases = 0"),
        ("[body]\ninvariance = 'globl'", "'global'"),
        ("[body]\ngraph = {a = ['b'], b = ['a']}", "their own ancestors"),
        ("[body]\nparts = ['head', 'neck']\ngraph = {head = ['nek']}", "did you mean 'neck'"),
        ("[body\n", "line 1"),
    ],
)
def test_a_bad_declaration_is_explained(text, message, tmp_path):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(pgm.InputError, match=f"model.toml: .*{message}"):
        pgm.declare(tmp_path / "model.toml")


def test_a_declared_part_that_is_never_seen_is_named(walks):
    with pytest.raises(pgm.InputError, match="'tail'"):
        pgm.fit(Body(parts=["head", "neck", "tail"]), walks)


def test_real_walkers_generalise_to_other_people(data):
    fitted = pgm.fit(Body(), sorted(data.glob("walks/train/*_0[12].csv.gz")))
    walk = pgm.read(data / "walks/test/08_01.csv.gz")
    assert recall(labels(fitted, walk), walk) > 0.98
