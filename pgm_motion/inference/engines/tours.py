"""The tour that every sampler of sample propagation makes of its junction tree (Paskin 2003)."""

from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

import networkx as nx

Clique = TypeVar("Clique", bound=Hashable)


class Visit(NamedTuple, Generic[Clique]):
    """A sampler redraws what it will in the `clique`, and then sends one message, to the `following` clique."""

    clique: Clique
    following: Clique | None  # None in a tree of one clique
    is_outward: bool  # whether that is further from the first
    incoming: list[int]  # the visits that send this clique its messages
    returning: int | None  # the one among them that the following clique sends, and so is left out of this message


def tour(forest: "nx.Graph[Clique]") -> list[Visit[Clique]]:
    """A closed walk from the first clique, which crosses each edge once each way.

    Each message towards the first clique comes after all that it needs. The trees of a forest are joined there by
    edges that share nothing.
    """
    tree = nx.Graph(forest)
    first = next(iter(tree))
    tree.add_edges_from((first, min(part)) for part in nx.connected_components(forest) if first not in part)  # type: ignore[type-var]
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
