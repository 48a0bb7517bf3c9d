"""Paskin's sample propagation on factor tables (Fanti 3.3.4.2): blocked Gibbs sampling along a junction tree.

A conditional message fixes the sampled variables that lie behind it, and sums out the rest. It stays a list of small
factors, so no clique's full table is ever built, and a step to a neighbouring clique recomputes only one message.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from math import prod

import torch
from torch import Tensor

from pgm_motion.errors import ImpossibleEvidence, Intractable
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, gibibytes, plan
from pgm_motion.inference.engines.factors import Factor, FactorGraph, ancestral_sample, draw, product, with_zeros
from pgm_motion.inference.engines.junction import JunctionTree
from pgm_motion.inference.engines.loopy import Loopy
from pgm_motion.inference.engines.tours import tour
from pgm_motion.inference.engines.variables import Scope, within

BLOCK_STATES = 4096  # weighed at once; more would mix better but cost more than it gains


def support_of(graph: FactorGraph) -> FactorGraph:
    """The graph that weighs every possible assignment equally. Its first factor is empty."""
    zeros = with_zeros(graph)
    allowed = [Factor(f.scope, f.table.detach().masked_fill(f.table > -torch.inf, 0), name=f.name) for f in zeros]
    nothing = Factor((), graph.factors[0].table.new_zeros([1] * len(graph.factors[0].batch)))
    return FactorGraph(graph.variables, [nothing, *allowed])


def possible_start(graph: FactorGraph) -> dict[str, Tensor]:
    """An assignment drawn evenly from the possible ones, so that chains start far apart."""
    support = support_of(graph)
    if len(support.factors) == 1:
        device = graph.factors[0].table.device
        return {name: torch.randint(v.size, v.batch, device=device) for name, v in graph.variables.items()}
    try:
        return JunctionTree(support).sample()
    except Intractable:
        return possible_sample(Loopy(support))


def possible_sample(engine: Loopy, attempts: int = 200) -> dict[str, Tensor]:
    """Show that the evidence is possible, which propagation alone cannot, by drawing an assignment that has weight."""
    graph = engine.graph
    drawn = ancestral_sample(engine, attempts, None)
    possible = graph.score(drawn, graph.shared_batch) > -torch.inf
    if not possible.any(0).all():
        raise ImpossibleEvidence(f"none of {attempts} assignments had any probability; the evidence may be impossible")
    first = possible.long().argmax(0, keepdim=True)
    return {name: values.gather(0, first.expand(1, *values.shape[1:]))[0] for name, values in drawn.items()}


class Walk:
    """A Markov chain over the variables that are not `summed`, which sums Rao-Blackwellised marginals of all.

    A clique with over `block_states` joint states is resampled in several blocks.
    """

    def __init__(
        self,
        graph: FactorGraph,
        start: dict[str, Tensor],
        summed: Collection[str] = (),
        block_states: int = BLOCK_STATES,
    ) -> None:
        self.summed = set(summed)
        self.state = {name: value for name, value in start.items() if name not in self.summed}
        self.plan = plan(graph.variables.values(), (factor.scope for factor in graph.factors))
        directed, self.home = self.plan.cliques()
        self.visits = tour(directed.to_undirected())
        self.blocks = {clique: self._split(clique, block_states) for clique in directed}
        self.forget()
        self.load(graph)

    def load(self, graph: FactorGraph) -> None:
        """Take new tables for the same scopes, and send the messages that the first clique needs."""
        self.graph = graph
        self.own: dict[Scope, list[Factor]] = defaultdict(list)
        for factor in graph.factors:
            if factor.scope:
                self.own[self.home[min(factor.scope, key=self.plan.turns.__getitem__)]].append(factor)
        self.possible: JunctionTree | None = None
        if len((support := support_of(graph)).factors) > 1:
            with suppress(Intractable):
                self.possible = JunctionTree(support)
        self._collect()

    def _collect(self) -> None:
        self.messages: dict[int, list[Factor]] = {}
        for number, visit in enumerate(self.visits):
            if not visit.is_outward:
                self._send(number)

    def forget(self) -> None:
        """Start the estimates afresh."""
        self.totals: dict[str, Tensor] = {}
        self.counted: Counter[str] = Counter()

    def marginals(self) -> dict[str, Tensor]:
        return {name: self.totals[name] / self.counted[name] for name in self.graph.variables if name in self.totals}

    def advance(self) -> None:
        """Make one full tour."""
        if self.possible:
            self._leap(self.possible.sample())
        for number, (clique, *_) in enumerate(self.visits):
            factors = self._gather(number, None)
            for block in self.blocks[clique]:
                fixed = {name: self.state[name] for name in clique if name in self.state and name not in block}
                self._resample(block, clique, [factor.given(fixed) for factor in factors])
            self._send(number)

    def _count(self, marginals: dict[str, Tensor]) -> None:
        for name, marginal in marginals.items():
            self.totals[name] = marginal.double() + self.totals.get(name, 0.0)
            self.counted[name] += 1

    def completed(self) -> dict[str, Tensor]:
        """The state, with the summed variables drawn from their exact conditional."""
        if not self.summed:
            return dict(self.state)
        return self.state | JunctionTree(self.graph.given(self.state)).sample()

    def _leap(self, proposed: dict[str, Tensor]) -> None:
        """A Metropolis step to any possible assignment, since zeros can wall Gibbs steps in."""
        batch = self.graph.shared_batch
        gain = self.graph.score(proposed, batch) - self.graph.score(self.completed(), batch)
        accepted = torch.rand_like(gain).log() < gain
        self.state = {name: torch.where(accepted, proposed[name], value) for name, value in self.state.items()}
        if accepted.any():
            self._collect()

    def _split(self, clique: Scope, most: int) -> list[Scope]:
        blocks: list[Scope] = [()]
        for name in clique:
            if name not in self.summed:
                if blocks[-1] and prod(self.plan.variables[other].size for other in (*blocks[-1], name)) > most:
                    blocks.append(())
                blocks[-1] += (name,)
        return blocks

    def _gather(self, number: int, but: int | None) -> list[Factor]:
        visit = self.visits[number]
        incoming = (self.messages[other] for other in visit.incoming if other != but)
        return [*self.own[visit.clique], *(factor for message in incoming for factor in message)]

    def _send(self, number: int) -> None:
        source, target, _, _, returning = self.visits[number]
        if target is None:
            return
        fixed = {name: self.state[name] for name in source if name in self.state and name not in target}
        factors = [
            factor.given(fixed) for factor in self._gather(number, returning) if not fixed.keys() >= set(factor.scope)
        ]
        behind = {name for factor in factors for name in factor.scope} - set(target)
        for name in (name for name in self.plan.separators if name in behind) if behind else ():
            factors = self._sum_out(name, factors)
        alike: dict[tuple[Scope, tuple[int, ...], float], list[Factor]] = defaultdict(list)
        for factor in factors:
            if factor.scope:
                alike[factor.scope, factor.batch, factor.scale].append(factor)
        self.messages[number] = [Factor(key[0], product(group, *key), key[2]) for key, group in alike.items()]

    def _sum_out(self, name: str, factors: list[Factor]) -> list[Factor]:
        """Sum out a variable, unless that would tie together the copies of one in a plate; then it travels on."""
        variables = self.graph.variables
        touching = [factor for factor in factors if name in factor.scope]
        rest = tuple(dict.fromkeys(other for factor in touching for other in factor.scope if other != name))
        batch = variables[name].batch
        scale = variables[name].scale
        if not all(within(batch, variables[other].batch) for other in rest):
            return factors
        if (needed := 24 * prod(batch) * prod(variables[other].size for other in (*rest, name))) > MEMORY_LIMIT:
            raise Intractable(f"summing out {name!r} would need about {gibibytes(needed)}; sample it instead")
        message = Factor(rest, product(touching, (*rest, name), batch, scale).logsumexp(-1), scale)
        return [message, *(factor for factor in factors if name not in factor.scope)]

    def _resample(self, block: Scope, clique: Scope, factors: list[Factor]) -> None:
        factors = [factor for factor in factors if factor.scope]
        names = dict.fromkeys([*block, *(name for factor in factors for name in factor.scope)])
        local = FactorGraph({name: self.graph.variables[name] for name in names}, factors)
        kinds = {(variable.batch, variable.scale) for variable in local.variables.values()}
        small = prod(variable.size for variable in local.variables.values()) <= BLOCK_STATES
        if len(kinds) == 1 and small:
            drawn, marginals = _from_joint(local, *kinds.pop())
        else:
            tree = JunctionTree(local)
            drawn = tree.sample()
            marginals = tree.marginals()
        self.state.update((name, drawn[name]) for name in block)
        self._count({name: marginals[name] for name in clique if name in marginals})


def _from_joint(
    graph: FactorGraph, batch: tuple[int, ...], scale: float
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """A sample and the marginals, straight from one small table, which is quicker than passing messages."""
    scope = tuple(graph.variables)
    sizes = [variable.size for variable in graph.variables.values()]
    joint = product(graph.factors, scope, batch, scale).expand(*batch, *sizes).reshape(*batch, -1).softmax(-1)
    index = draw(joint)
    drawn = {}
    marginals = {}
    for position, name in enumerate(scope):
        after = prod(sizes[position + 1 :])
        drawn[name] = index // after % sizes[position]
        marginals[name] = joint.reshape(*batch, -1, sizes[position], after).sum((-3, -1))
    return drawn, marginals
