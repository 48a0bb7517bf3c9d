"""The beam's steps against sorting, and the crossover against a graph's components."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_motion.ops.beam import advance, allocate_children, offer, recombine
from pgm_motion.ops.crossover import differing_stretches
from pgm_motion.ops.indices import MISSING

ROWS, ITEMS, OPTIONS = 12, 4, 3
LAST = ITEMS - 1


def offered(seed):
    """Each row with each option of the last item. Ranks are whole numbers, so that many tie, or impossible."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(MISSING, 2, (ROWS, ITEMS)).astype(np.int16)
    labels[:, LAST] = MISSING
    ranks = np.where(rng.random((ROWS, OPTIONS + 1)) < 0.1, -np.inf, rng.integers(30, size=(ROWS, OPTIONS + 1)))
    ranks[0, 0] = -1e6
    children = allocate_children(ROWS, OPTIONS)
    for count, (row, slot) in enumerate(np.ndindex(ranks.shape)):
        offer(children, count, row, slot - 1, ranks[row, slot], 10 * row + slot)
    return labels, ranks, children


@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([4.5, 1e9]))
def test_the_best_children_within_the_margin_go_on(seed, width, margin):
    labels, ranks, children = offered(seed)
    out = np.empty((width, ITEMS), np.int16)
    count = advance(children, ranks.size, labels, LAST, width, margin, out)
    expected = np.sort(ranks[ranks >= ranks.max() - margin])[::-1][:width]
    assert sorted(children.rank[:count], reverse=True) == expected.tolist()
    row, slot = np.divmod(children.tag[:count], 10)
    assert (ranks[row, slot] == children.rank[:count]).all()
    assert (out[:count] == np.column_stack([labels[row, :LAST], slot - 1])).all()


@pytest.mark.parametrize("needs_last", [False, True])
@given(seed=st.integers(0, 1000))
def test_of_children_that_agree_on_all_that_is_needed_the_best_is_left(seed, needs_last):
    labels, ranks, children = offered(seed)
    is_needed = np.array([True, False, True, needs_last])
    expected = {}
    for row, slot in zip(*np.nonzero(np.isfinite(ranks)), strict=True):
        key = tuple(np.append(labels[row, :LAST], slot - 1)[is_needed])
        expected[key] = max(expected.get(key, -np.inf), ranks[row, slot])
    out = np.empty((ranks.size, ITEMS), np.int16)
    count = recombine(children, ranks.size, labels, LAST, is_needed, ranks.size, 1e9, 0)
    count = advance(children, count, labels, LAST, ranks.size, 1e9, out)
    assert count == len(expected)
    assert dict(zip(map(tuple, out[:count, is_needed]), children.rank, strict=False)) == expected


def test_the_best_few_are_spared_although_they_agree():
    children = allocate_children(1, 5)
    for option in range(5):
        offer(children, option, 0, option, float(option), 0)
    count = recombine(children, 5, np.zeros((1, 1), np.int16), 0, np.array([False]), 5, 10.0, 3)
    assert children.option[:count][np.isfinite(children.rank[:count])].tolist() == [2, 3, 4]


@given(st.integers(0, 1000))
def test_stretches_are_the_components_of_displacing_and_adjoining(seed):
    rng = np.random.default_rng(seed)
    own = np.maximum(rng.permutation(20) - 3, MISSING)
    donor = own.copy()
    moved = rng.permutation(20)[:10]
    donor[moved] = rng.permutation(donor[moved])
    place = rng.permutation(40)[:20]
    adjoining = rng.integers(40, size=(40, 1))
    is_joined = ((donor[:, None] == own) & (own != MISSING)) | (adjoining[place] == place)
    graph = nx.from_numpy_array(is_joined | is_joined.T).subgraph(np.flatnonzero(own != donor).tolist())
    stretches = differing_stretches(own, donor, place, adjoining)
    assert [np.flatnonzero(row).tolist() for row in stretches] == sorted(map(sorted, nx.connected_components(graph)))
