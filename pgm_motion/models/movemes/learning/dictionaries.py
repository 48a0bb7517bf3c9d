"""Learning the limb model and its dictionaries (Fanti 5.4.2 to 5.4.4)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from pgm_motion.errors import InputError, suggest
from pgm_motion.models.movemes.alignment import similarities
from pgm_motion.models.movemes.codewords import Codewords, Dictionary, compressed, cut
from pgm_motion.models.movemes.encoder import Encoder
from pgm_motion.models.switching.switching_declaration import SwitchingLinear
from pgm_motion.models.switching.switching_learning import SwitchingLearner
from pgm_motion.ops.distances import pair_distances
from pgm_motion.ops.gpb2 import System
from pgm_motion.plumbing.progress import steps as progress
from pgm_motion.plumbing.workers import spread

CONSTANT_VELOCITY = SwitchingLinear(regimes=5, dynamics="fixed", restarts=1, iterations=15, tolerance=1e-3)
SYSTEM_STEPS = 3000
MOST_CODEWORDS = 400
EXEMPLARS = 3
POWER = 0.5


def fit_codewords(
    encoder: Encoder,
    posture: np.ndarray,
    limbs: Mapping[str, Sequence[str]] | None,
    count: int,
    steps: float,
    rng: np.random.Generator,
) -> Codewords:
    parts, axes = encoder.template.shape
    parents, chains = _skeleton(encoder, posture, limbs) if axes > 1 else ({}, {})
    links = np.eye(parts)
    for part, parent in parents.items():
        links[parent, part] = -1
    relative = np.kron(links, np.eye(axes))
    seed = int(rng.integers(2**31))
    coordinates = posture @ relative

    def system(column: int) -> System:
        return (
            SwitchingLearner.of(CONSTANT_VELOCITY, [compressed(coordinates[:SYSTEM_STEPS, column], POWER)])
            .fit(seed)
            .system
        )

    systems = list(progress(spread(system, range(parts * axes)), "Fitting the limb model", parts * axes))
    model = Codewords(relative, systems, steps, {}, POWER)
    descriptors = model.descriptors(coordinates)
    dictionaries = {}
    for limb, members in ({"body": list(range(parts))} | chains).items():
        columns = (np.array(members)[:, None] * axes + np.arange(axes)).ravel()
        words = np.split(descriptors[:, columns], cut(coordinates[:, columns], steps)[1:-1])
        dictionaries[limb] = _dictionary(
            columns, [words[n] for n in rng.permutation(len(words))[:MOST_CODEWORDS]], count
        )
    return replace(model, dictionaries=dictionaries)


def _skeleton(
    encoder: Encoder, posture: np.ndarray, limbs: Mapping[str, Sequence[str]] | None
) -> tuple[dict[int, int], dict[str, list[int]]]:
    """Each part's parent in the steadiest tree, and each limb's moving parts. A found limb ends in a leaf."""
    poses = posture[:: 1 + len(posture) // 1000].reshape(-1, *encoder.template.shape) + encoder.template / encoder.size
    tree = nx.minimum_spanning_tree(nx.from_numpy_array(pair_distances(poses)[1] + 1e-9))
    parents = dict(nx.bfs_predecessors(tree, nx.center(tree)[0]))
    if limbs is None:
        tips = [
            tip
            for tip in parents
            if tree.degree[tip] == 1 and tree.degree[parents[tip]] == 2 and parents[tip] in parents
        ]
        return parents, {encoder.names[tip]: [parents[tip], tip] for tip in tips}
    if unknown := [name for chain in limbs.values() for name in chain if name not in encoder.names]:
        raise InputError(f"limbs: {unknown[0]!r} is not a part; {suggest(unknown[0], encoder.names)}")
    chains = {limb: [encoder.names.index(name) for name in chain] for limb, chain in limbs.items()}
    parents |= {part: parent for chain in chains.values() for parent, part in pairwise(chain)}
    return parents, {limb: chain[1:] for limb, chain in chains.items()}


def _joined(words: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(np.concatenate(words)), np.cumsum([0, *map(len, words)])


def _dictionary(columns: np.ndarray, words: list[np.ndarray], count: int) -> Dictionary:
    """Cluster (5.4.4.2) and keep each cluster's most central codewords. Average linkage would make one huge cluster."""
    similar = similarities(*_joined(words), *_joined(words))
    clusters = (
        fcluster(linkage(squareform(1 - similar, checks=False).clip(0), "ward"), count, "maxclust")
        if len(words) > 1
        else np.ones(1)
    )
    chosen = []
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        chosen.append(members[np.argsort(-similar[np.ix_(members, members)].sum(1), kind="stable")[:EXEMPLARS]])
    owner = np.arange(len(chosen)).repeat([len(exemplars) for exemplars in chosen])
    return Dictionary(columns, *_joined([words[n] for n in np.concatenate(chosen)]), owner)
