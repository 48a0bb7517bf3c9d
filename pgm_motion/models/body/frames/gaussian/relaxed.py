"""The thesis's recipes that pass messages (Fanti 3.3.1 to 3.3.4.1).

Each runs an engine on the relaxed program, given a phase and the globals. The labelings that it proposes are
repaired, so that no two parts share a point, and are then scored in the full program.
"""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field

from pgm_motion.errors import InputError
from pgm_motion.inference.engines.elimination import MEMORY_LIMIT, plan
from pgm_motion.inference.engines.variables import Variable
from pgm_motion.models.body.displays import Displays
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.gaussian.beliefs import distinct, rescore
from pgm_motion.models.body.frames.gaussian.factor_tables import Starts, candidates, family_table
from pgm_motion.models.body.frames.gaussian.gaussian_families import Families
from pgm_motion.models.body.frames.gaussian.seeds import ranked_seeds
from pgm_motion.models.body.frames.recipe import Problem, Recipe
from pgm_motion.models.body.frames.summary import Summary
from pgm_motion.models.body.graphs import is_decomposable
from pgm_motion.models.engine_recipes import LoopyOptions
from pgm_motion.ops.indices import MISSING

if TYPE_CHECKING:
    from pgm_motion.inference.engines.factors import FactorGraph

_BATCH_BYTES = 2**27  # of tables at once, which keeps memory flat
_ALTERNATIVE = "use the recipe 'search'"


def relaxed_graph(
    families: Families, displays: Displays, starts: Starts, slots: list[np.ndarray], device: str = "cpu"
) -> "FactorGraph":
    """The relaxed program's tables, with the starts as a plate. Variable `str(part)` indexes that part's slots."""
    import torch  # only these recipes need it, and it takes seconds to import

    from pgm_motion.inference.engines.factors import Factor, FactorGraph

    variables = [Variable(str(part), choices.shape[1], (len(starts.frame),)) for part, choices in enumerate(slots)]
    factors = [
        Factor(
            scope, torch.from_numpy(family_table(families, displays, starts, slots, part)).to(device), name=str(part)
        )
        for part, scope in enumerate(families.scopes())
    ]
    return FactorGraph({variable.name: variable for variable in variables}, factors)


def repaired(labels: np.ndarray) -> np.ndarray:
    """Make each (..., part) labeling valid in two ways: the first part to claim a point keeps it, or the last does."""
    same = (labels[..., :, None] == labels[..., None, :]) & (labels[..., None] != MISSING)
    return np.stack([np.where(clash.any(-1), MISSING, labels) for clash in (np.tril(same, -1), np.triu(same, 1))])


class _Relaxed(Recipe):
    """Attributes:
    starts: How many settings of the phase and globals to try in a frame. A local model needs none, and tries
        every phase.
    iterations: The most rounds of labeling given the globals, and then estimating them from the labels.
    samples: Labelings to draw in the last round, beside the best, so that probabilities reflect the alternatives.
    gate: How many deviations from a part's mean its point may be.
    device: Where torch passes the messages.
    """

    starts: int = Field(default=8, ge=1, le=1000)
    iterations: int = Field(default=2, ge=1, le=100)
    samples: int = Field(default=8, ge=0, le=10_000)
    gate: float = Field(default=6.0, gt=0)
    device: str = "cpu"

    def on(self, device: str) -> Self:
        if (device := (self.device if device == "cpu" else device).lower()) != "cpu":
            import torch

            present = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
            if device not in (choices := ["cpu", *["cuda"] * bool(present), *present]):
                raise InputError(f"torch finds no device {device!r} on this machine, only {', '.join(choices)}")
        return self.but(device=device)

    def block_size(self, fitted: FittedBody) -> int:
        return 32 if fitted.declaration.invariance != "local" else 1

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Summary:
        families = problem.families
        displays = problem.displays
        frames = len(problem.displays.origin)
        rounds = self.iterations if problem.fitted.declaration.invariance != "local" else 1
        starts = self._starts(problem, rng)
        converged = np.ones(frames, bool)
        met = [(np.arange(frames), np.full((frames, len(families.order)), MISSING))]
        for remaining in reversed(range(rounds)):
            if not len(starts.frame):
                break
            proposed, settled = self._propose(problem, starts, 0 if remaining else self.samples, rng)
            converged[starts.frame[~settled]] = False
            valid = repaired(proposed)  # (repair, proposal, start, part)
            met.append((np.broadcast_to(starts.frame, valid.shape[:-1]).ravel(), valid.reshape(-1, valid.shape[-1])))
            if remaining:
                starts = self._maximise(problem, starts, valid[0, 0])
        frame, labels, _ = distinct(*map(np.concatenate, zip(*met, strict=True)))
        return problem.summarise(rescore(families, displays, frame, labels), draws, rng)._replace(converged=converged)

    def _loopy(self, fitted: FittedBody) -> dict[str, object] | None:
        """Loopy propagation's settings, or None for the junction tree."""
        return None

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """What to add to the seeds' ranks before the best are taken as starts."""
        return np.zeros(count)

    def _starts(self, problem: Problem, rng: np.random.Generator) -> Starts:
        families = problem.families
        displays = problem.displays
        frames = len(displays.origin)
        phases = len(families.log_weight)
        if problem.fitted.declaration.invariance == "local":
            frame, phase = np.divmod(np.arange(frames * phases), phases)
            return Starts(frame, phase, np.zeros((len(frame), len(families.global_axes))))
        chosen = []
        for number in range(frames):
            *seeds, rank = ranked_seeds(families, problem.fitted.pairs, displays, number, self.gate)
            best = np.argsort(-rank - self._noise(len(rank), rng))[: self.starts]
            chosen.append(np.stack([np.full(len(best), number), *(column[best] for column in seeds)]))
        frame, phase, part, point = np.hstack(chosen)
        labels = np.where(np.arange(len(families.order)) == part[:, None], point[:, None], MISSING)
        seeded = rescore(families, displays, frame, labels, phase)
        return Starts(seeded.frame, seeded.phase, seeded.mean)

    def _maximise(self, problem: Problem, starts: Starts, labels: np.ndarray) -> Starts:
        """The M-step (3.30): each distinct labeling's best phase, and its globals in that phase."""
        frame, labels, _ = distinct(starts.frame, labels)
        scored = rescore(problem.families, problem.displays, frame, labels)
        phases = len(problem.families.log_weight)
        best = np.arange(len(frame)) * phases + scored.score.reshape(-1, phases).argmax(1)
        return Starts(scored.frame[best], scored.phase[best], scored.mean[best])

    def _propose(
        self, problem: Problem, starts: Starts, samples: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The E-step (3.28): (1 + samples, start, part) labelings, the best first, and which starts converged."""
        slots = candidates(problem.families, problem.displays, starts, self.gate)
        scopes = problem.families.scopes()
        if (settings := self._loopy(problem.fitted)) is None:
            tree = plan([Variable(str(part), choices.shape[1]) for part, choices in enumerate(slots)], scopes)
            tree.check_memory(MEMORY_LIMIT, 8, f"{_ALTERNATIVE} or 'loopy'")
            needed = tree.memory()
        elif (needed := 32 * sum(np.prod([float(slots[int(n)].shape[1]) for n in s]) for s in scopes)) > MEMORY_LIMIT:
            raise InputError(f"the families have too many candidate points for {self.name!r}; {_ALTERNATIVE}")
        results = []
        for rows in np.array_split(
            np.arange(len(slots[0])), min(len(slots[0]), 1 + len(slots[0]) * needed // _BATCH_BYTES)
        ):
            some = [choices[rows] for choices in slots]
            graph = relaxed_graph(
                problem.families, problem.displays, Starts(*(array[rows] for array in starts)), some, self.device
            )
            chosen, settled = _solve(graph, settings, samples, int(rng.integers(2**31)))
            labels = [choices[np.arange(len(rows)), index] for choices, index in zip(some, chosen, strict=True)]
            results.append((np.stack(labels, -1), settled))
        return np.concatenate([labels for labels, _ in results], 1), np.concatenate(
            [converged for _, converged in results]
        )


def _solve(
    graph: "FactorGraph", loopy: dict[str, object] | None, samples: int, seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each variable's (1 + samples, start) slots, and whether each start converged."""
    import torch

    from pgm_motion.inference.engines.factors import ancestral_sample
    from pgm_motion.inference.engines.junction import JunctionTree
    from pgm_motion.inference.engines.loopy import Loopy, LoopySettings

    engine = JunctionTree(graph) if loopy is None else Loopy(graph, LoopySettings.of(loopy | {"seed": seed}))
    chosen = [best[None] for best in engine.map().values()]
    if samples:
        drawn = ancestral_sample(engine, samples, torch.Generator(chosen[0].device).manual_seed(seed))
        chosen = [torch.cat(pair) for pair in zip(chosen, drawn.values(), strict=True)]
    settled = np.ones(graph.shared_batch, bool)
    if isinstance(engine, Loopy):
        settled = (engine.convergence(maximise=True).residuals <= engine.settings.tolerance).cpu().numpy()
    return [indices.cpu().numpy() for indices in chosen], settled


class DynamicProgrammingRecipe(_Relaxed):
    """Song's algorithm (3.3.1): the best labeling of a triangulated graph. It draws no samples, so it is too sure."""

    name = "dynamic-programming"
    samples: Literal[0] = 0

    def check(self, fitted: FittedBody) -> None:
        super().check(fitted)
        if not is_decomposable(fitted.edges):
            raise InputError(
                "the recipe 'dynamic-programming' needs a decomposable graph, and this model's has loops; "
                f"{_ALTERNATIVE} or 'loopy'"
            )


class JunctionTreeRecipe(_Relaxed):
    """Belief propagation (3.3.2): the best labeling and exact samples, on any graph whose cliques fit in memory."""

    name = "junction-tree"


class LoopyRecipe(_Relaxed, LoopyOptions):
    """Loopy belief propagation (3.3.3). `sweeps`, `damping`, `schedule` and `restarts` are the engine's."""

    name = "loopy"
    sweeps: int = Field(default=10, ge=1)
    restarts: int = Field(default=1, ge=0)

    def _loopy(self, fitted: FittedBody) -> dict[str, object] | None:
        return self.for_engine() | {"tolerance": 1e-3}


class CentroidEMRecipe(LoopyRecipe):
    """Hard EM between labels and globals (3.3.4.1), with restarts, by max-product (loopy if the graph is).

    The `starts` are drawn at random from the seeds; the higher the `temperature`, the less their support counts.
    """

    name = "centroid-em"
    starts: int = Field(default=10, ge=1, le=1000)
    iterations: int = Field(default=4, ge=1, le=100)
    samples: int = Field(default=0, ge=0, le=10_000)
    temperature: float = Field(default=1.0, gt=0)

    def check(self, fitted: FittedBody) -> None:
        super().check(fitted)
        if fitted.declaration.invariance == "local":
            raise InputError(
                "the recipe 'centroid-em' estimates a centroid, which a model with local invariance does not have; "
                f"{_ALTERNATIVE} or 'loopy'"
            )

    def _loopy(self, fitted: FittedBody) -> dict[str, object] | None:
        return None if is_decomposable(fitted.edges) else super()._loopy(fitted)

    def _noise(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.temperature * rng.gumbel(size=count)
