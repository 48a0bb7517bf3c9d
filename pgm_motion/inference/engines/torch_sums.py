"""The junction tree's passes in torch's own operations, which run on any device and have all derivatives."""

from collections import defaultdict
from collections.abc import Callable

from torch import Tensor

from pgm_motion.inference.engines.elimination import Plan
from pgm_motion.inference.engines.factors import Factor, FactorGraph, check_possible, exponentiate, product, safe_log

# From a clique's log table: what to keep for the way back, and the message over all but its last variable.
Reduction = Callable[[Tensor], tuple[Tensor, Tensor]]
RECENTRING = 16  # messages, after which one's level is set aside, lest a long chain's total swamp its differences


class TorchSums:
    """`constants` are the factors that are left with no variable."""

    def __init__(self, graph: FactorGraph, plan: Plan) -> None:
        self.graph = graph
        self.plan = plan
        self.conditionals, self.constants = collect(graph, plan, _sum_out)

    def conditional(self, name: str) -> Factor:
        return self.conditionals[name]

    def marginals(self) -> dict[str, Tensor]:
        children: dict[str, list[str]] = defaultdict(list)
        for name, separator in self.plan.separators.items():
            children[separator[-1] if separator else ""].append(name)
        sent: dict[str, Factor] = {}
        marginals = {}
        for name in reversed(self.plan.turns):
            clique = self.conditionals[name]
            total = clique.table.sum(-1)
            share = 1 / total.masked_fill(total == 0, 1)
            if name in sent:
                share = share * sent.pop(name).table
            joint = Factor(clique.scope, clique.table * share[..., None])
            sent.update((child, _marginalise(joint, self.plan.separators[child])) for child in children[name])
            smallest = min((sent[child] for child in children[name]), key=lambda f: len(f.scope), default=joint)
            marginals[name] = _marginalise(smallest, (name,)).table
        return {name: marginals[name] for name in self.graph.variables}


def max_out(table: Tensor) -> tuple[Tensor, Tensor]:
    best = table.detach().max(-1, keepdim=True)
    return best.indices, best.values.squeeze(-1)


def _sum_out(table: Tensor) -> tuple[Tensor, Tensor]:
    weights, peak = exponentiate(table)
    return weights, safe_log(weights.sum(-1)) + peak


def collect(graph: FactorGraph, plan: Plan, reduce: Reduction) -> tuple[dict[str, Factor], list[Factor]]:
    """Pass messages to the roots. Returns what each clique kept, and the factors left with no variable."""
    turn = plan.turns
    buckets: dict[str | None, list[Factor]] = defaultdict(list)
    for factor in graph.factors:
        buckets[min(factor.scope, key=turn.__getitem__, default=None)].append(factor)
    kept = {}
    for name, separator in plan.separators.items():
        variable = graph.variables[name]
        scope = (*separator, name)
        factors = buckets.pop(name, None) or [
            Factor((name,), graph.factors[0].table.new_zeros((*variable.batch, variable.size)))
        ]
        table = product(factors, scope, variable.batch, variable.scale)
        memo, message = reduce(table.expand(*variable.batch, *table.shape[len(variable.batch) :]))
        kept[name] = Factor(scope, memo)
        if separator and turn[name] % RECENTRING == RECENTRING - 1:
            level = message.detach().flatten(len(variable.batch)).amax(-1).nan_to_num(0, 0, 0)
            message = message - level.reshape(*level.shape, *[1] * len(separator))
            buckets[None].append(Factor((), level, variable.scale, name))
        buckets[separator[-1] if separator else None].append(Factor(separator, message, variable.scale, name))
    for constant in buckets[None]:
        check_possible(constant.table, f"the sites tied to {constant.name!r}")
    return kept, buckets[None]


def _marginalise(joint: Factor, kept: tuple[str, ...]) -> Factor:
    """Sum a table of probabilities over the variables that are not kept."""
    dims = [index - len(joint.scope) for index, name in enumerate(joint.scope) if name not in kept]
    return Factor(tuple(name for name in joint.scope if name in kept), joint.table.sum(dims) if dims else joint.table)
