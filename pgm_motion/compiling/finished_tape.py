"""A finished tape, with the calls between its stretches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_motion.compiling import tape
from pgm_motion.compiling.calls import TapeStep
from pgm_motion.compiling.capture import TapeWriter
from pgm_motion.compiling.passes import Graph, mark_used, simplify


class TapeStage(NamedTuple):
    """Some runs, and then a call."""

    runs: np.ndarray
    step: TapeStep
    inputs: np.ndarray
    space: np.ndarray  # for their values
    moving: np.ndarray  # those of them that have a gradient
    results: slice


class Program:
    """The inputs are its first nodes. After `forward`, it holds that run's outputs and gives its gradient."""

    def __init__(self, recorder: TapeWriter, outputs: Sequence[np.ndarray]) -> None:
        graph = _graph_of(recorder)
        standing, moves, levels = simplify(graph)
        inputs = np.concatenate([np.empty(0, np.int32), *recorder.input_nodes])
        guarded = standing[np.concatenate([np.empty(0, np.int32), *(guard.nodes for guard in recorder.guards)])]
        is_used = np.zeros(len(standing), bool)
        is_used[np.concatenate([inputs, guarded, *(standing[output] for output in outputs)])] = True
        called = [number for number in np.flatnonzero(mark_used(graph, is_used)) if len(recorder.calls[number].results)]
        for number in called:
            is_used[recorder.calls[number].results] = True
        order, runs, run_levels = _sorted(graph, np.flatnonzero(is_used), moves, levels)
        place = np.zeros(len(standing), np.uint32)
        place[order] = np.arange(len(order))
        place = place[standing]
        self.operations = graph.operations[order]
        self.operands = np.ascontiguousarray(place[graph.operands[order] * (self.operations > tape.RESULT)[:, None]].T)
        self.values = np.concatenate([graph.values[order], np.frombuffer(b"".join(recorder.draft.tables))[::-1]])
        self.input_size = len(inputs)
        self.may_branch = recorder.may_branch
        self.is_random = bool(graph.is_random.any())
        self.outputs = [place[output].astype(np.intp) for output in outputs]
        self.stages = []
        done = 0
        for number in sorted(called, key=lambda number: levels[recorder.calls[number].results[0]]):
            call = recorder.calls[number]
            first = call.results[0]
            ready = run_levels.searchsorted(levels[first])
            results = slice(int(place[first]), int(place[first]) + len(call.results))
            moving = np.flatnonzero(moves[call.inputs]).astype(np.uint32)
            space = np.empty(len(call.inputs))
            self.stages.append(TapeStage(runs[done:ready], call.step, place[call.inputs], space, moving, results))
            done = ready
        self.last_runs = runs[done:]
        self._adjoints = np.zeros(len(order))
        self._to_clear = self._first_computed = int(np.count_nonzero(self.operations <= tape.RESULT))
        self._guarded = place[guarded].astype(np.intp)
        self._expected = np.concatenate([np.empty(0), *(guard.values for guard in recorder.guards)])
        self._causes = np.repeat([guard.cause for guard in recorder.guards], [len(g.nodes) for g in recorder.guards])

    def forward(self, inputs: np.ndarray, in_single: bool = False) -> str | None:
        """Returns why the tape does not hold at these inputs, if it does not."""
        values = self.values
        values[: self.input_size] = inputs
        for runs, step, its_inputs, space, _, results in self.stages:
            tape.forward(runs, self.operands, values, in_single)
            tape.gather(values, its_inputs, space)
            try:
                made = step.forward(space)
            except (RuntimeError, IndexError, ValueError) as error:  # which the plain path will raise, if it is real
                return str(error).splitlines()[0]
            if len(made) != results.stop - results.start:
                return "a tensor's shape depends on values"
            values[results] = made
        tape.forward(self.last_runs, self.operands, values, in_single)
        if len(self._guarded) and (is_broken := values.take(self._guarded) != self._expected).any():
            return str(self._causes[is_broken.argmax()])
        return None

    def output(self, number: int) -> np.ndarray:
        return self.values.take(self.outputs[number])

    def is_zero(self, number: int) -> np.ndarray:
        """Which entries of an output are zero at any inputs."""
        return (self.operations[self.outputs[number]] == tape.CONSTANT) & (self.output(number) == 0)

    def gradient(self) -> np.ndarray:
        """Of the first output, which is one number."""
        adjoints = self._adjoints
        adjoints[: self._to_clear] = 0
        self._to_clear = len(adjoints)  # in case this is interrupted
        adjoints[self.outputs[0][0]] = 1
        tape.backward(self.last_runs, self.operands, self.values, adjoints)
        for runs, step, its_inputs, _, moving, results in reversed(self.stages):
            if len(moving):
                tape.scatter_add(adjoints, its_inputs, moving, step.backward(adjoints[results]))
            tape.backward(runs, self.operands, self.values, adjoints)
        self._to_clear = self._first_computed
        return adjoints[: self.input_size].copy()


def _graph_of(recorder: TapeWriter) -> Graph:
    draft = recorder.draft
    calls = recorder.calls
    return Graph(
        draft.operations[: draft.count],
        draft.operands[: draft.count],
        draft.values[: draft.count],
        np.concatenate([np.empty(0, np.int32), *(call.inputs for call in calls)]),
        np.cumsum([0, *(len(call.inputs) for call in calls)]),
        np.array([call.is_random for call in calls], bool),
    )


def _sorted(
    graph: Graph, used: np.ndarray, moves: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes in their new order: inputs, constants, results, and then the runs; those, and their levels."""
    operations = graph.operations[used].astype(np.int64)
    is_computed = operations > tape.RESULT
    firsts, seconds = (graph.operands[used] * is_computed[:, None]).T
    bits = moves[used] * (moves[firsts] + 2 * (moves[seconds] & (operations != tape.KEEP)))
    keys = np.where(
        is_computed, (levels[used].astype(np.int64) << 8) + (operations << 2) + bits, operations != tape.INPUT
    )
    order = keys.argsort(kind="stable")
    keys = keys[order]
    starts = np.flatnonzero((np.diff(keys, prepend=-1) != 0) & is_computed[order])
    stops = np.append(starts[1:], len(keys))[: len(starts)]
    runs = np.stack([operations[order[starts]], starts, stops, bits[order[starts]]], 1)
    return used[order], runs, keys[starts] >> 8
