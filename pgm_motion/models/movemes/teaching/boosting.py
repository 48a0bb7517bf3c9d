"""Boosted trees for each fold of a lesson, of two kinds.

Broad trees split at random on any descriptor, and learn most from many bouts. Plain ones split where it gains most, and
prefer the basic descriptors, so that they cannot learn a few bouts by heart.
"""

import lightgbm
import numpy as np

from pgm_motion.models.movemes.teaching.trees import LEAF, Trees
from pgm_motion.plumbing.workers import cores

BROAD_ROUNDS = 80
PLAIN_ROUNDS = 20
NOT_BASIC = 0.1  # of its gain is what such a descriptor counts to a plain tree
LEAVES = 8
MOST_ROWS = 3000  # of each behaviour
SETTINGS = {
    "objective": "multiclass",
    "learning_rate": 0.15,
    "num_leaves": LEAVES,
    "feature_fraction": 0.12,
    "lambda_l2": 30.0,
    "max_bin": 31,
    "force_col_wise": True,
    "deterministic": True,
    "feature_pre_filter": False,
    "boost_from_average": False,
    "verbose": -1,
}


def training_rows(state: np.ndarray) -> np.ndarray:
    """Steps that are spread through each behaviour's."""
    by_behaviour = [np.flatnonzero(state == number) for number in range(state.max() + 1)]
    return np.sort(np.concatenate([rows[:: 1 + len(rows) // MOST_ROWS] for rows in by_behaviour]))


def boosted(values: np.ndarray, state: np.ndarray, fold: np.ndarray, is_basic: np.ndarray) -> list[list[Trees]]:
    """For each fold, both kinds of trees of the other folds' rows.

    All behaviours weigh the same, so the trees give log likelihoods.
    """
    counts = np.bincount(state)
    leaf = int(np.clip(counts.min() // 4, 1, 20))
    settings = SETTINGS | {"num_class": len(counts), "min_data_in_leaf": leaf, "num_threads": cores()}
    data = lightgbm.Dataset(values, state, weight=(counts.mean() / counts)[state], params=settings).construct()
    kinds = [
        ({"extra_trees": True}, BROAD_ROUNDS),
        ({"feature_contri": np.where(is_basic, 1, NOT_BASIC).tolist(), "feature_fraction": 0.5}, PLAIN_ROUNDS),
    ]
    bag = []
    for number in range(fold.max() + 1):
        rows = data.subset(np.flatnonzero(fold != number).tolist())
        boosters = [lightgbm.train(settings | own | {"seed": number}, rows, rounds) for own, rounds in kinds]
        roots = [[tree["tree_structure"] for tree in booster.dump_model()["tree_info"]] for booster in boosters]
        bag.append([_as_trees(own, len(counts)) for own in roots])
    return bag


def mean_of(bag: list[list[Trees]], weights: np.ndarray) -> Trees:
    """Over the folds, with a weight for each kind."""
    weighted = [
        trees._replace(value=trees.value * weight / len(bag))
        for own in bag
        for trees, weight in zip(own, weights, strict=True)
    ]
    return Trees(*map(np.concatenate, zip(*weighted, strict=True)))


def _as_trees(roots: list[dict], behaviours: int) -> Trees:
    """LightGBM has a tree for each behaviour in turn. Nodes are numbered breadth first."""
    shape = len(roots), 2 * LEAVES - 1
    below = np.full(shape, LEAF)
    descriptor = np.zeros(shape, int)
    threshold = np.zeros(shape)
    value = np.zeros(shape)
    for tree, root in enumerate(roots):
        nodes = [root]
        for number, node in enumerate(nodes):
            if "leaf_value" in node:
                value[tree, number] = node["leaf_value"]
            else:
                below[tree, number] = len(nodes)
                descriptor[tree, number] = node["split_feature"]
                threshold[tree, number] = node["threshold"]
                nodes += [node["left_child"], node["right_child"]]
    return Trees(np.arange(len(roots)) % behaviours, descriptor, threshold, below, below + (below != LEAF), value)
