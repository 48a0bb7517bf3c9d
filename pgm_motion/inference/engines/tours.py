"""The tour that every sampler of sample propagation makes of its junction tree (Paskin 2003)."""

from typing import Any, NamedTuple

import networkx as nx


class Visit(NamedTuple):
    """A sampler redraws what it will in the `clique`, and then sends one message, to the `following` clique."""

    clique: Any  # a node of the tree
    following: Any  # None in a tree of one clique
    is_outward: bool  # whether that is further from the first
    incoming: list[int]  # the visits that send this clique its messages
    returning: int | None  # the one among them that the following clique sends, and so is left out of this message


def tour(forest: nx.Graph) -> list[Visit]:
    """A closed walk from the first clique, which crosses each edge once each way.

    Each message towards the first clique comes after all that it needs. The trees of a forest are joined there by
    edges that share nothing.
    """
    tree = nx.Graph(forest)
    first = next(iter(tree))
    tree.add_edges_from((first, min(part)) for part in nx.connected_components(forest) if first not in part)
    edges = [edge for edge in nx.dfs_labeled_edges(tree, first, sort_neighbors=sorted) if edge[2] != "nontree"][1:-1]
    steps = [(one, two, True) if way == "forward" else (two, one, False) for one, two, way in edges]
    number = {step[:2]: index for index, step in enumerate(steps)}
    visits = [
        Visit(
            clique, following, is_outward, [number[other, clique] for other in tree[clique]], number[following, clique]
        )
        for clique, following, is_outward in steps
    ]
    return visits or [Visit(first, None, False, [], None)]
