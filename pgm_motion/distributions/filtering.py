"""The compiled GPB2 filter as a differentiable function of tensors, which a replay takes as one step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pgm_motion.compiling.calls import flattened
from pgm_motion.compiling.hooks import through
from pgm_motion.ops.gpb2 import StepEvidence, System, filter_sights
from pgm_motion.ops.gpb2_gradient import filter_gradient


def step_log_likelihoods(system: Sequence[Tensor], values: Tensor, evidence: Tensor) -> Tensor:
    """(sequence, step), each given the steps before it. It runs on the CPU, wherever the tensors are.

    Each tensor is as in `System.in_time` or `StepEvidence`, with the sequences in front, and chances as logarithms.
    """
    tensors = [*system, values, evidence]
    shapes = [tensor.shape for tensor in tensors]
    return through(_Filtering(shapes), flattened(tensors)).reshape(values.shape[:2]).to(values.dtype)


class _Filtering:
    def __init__(self, shapes: list[torch.Size]) -> None:
        self.shapes = shapes
        self.edges = np.cumsum([0, *(shape.numel() for shape in shapes)]).tolist()

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self.filtered = []
        log_likelihoods = [np.empty(0)]
        for log_initial, log_transition, *matrices, values, evidence in self._by_sequence(inputs.copy()):
            system = System(np.exp(log_initial), np.exp(log_transition), *matrices)
            sights = StepEvidence(values, evidence)
            belief, log_likelihood = filter_sights(system, sights)
            self.filtered.append((system, sights, belief))
            log_likelihoods.append(log_likelihood)
        return np.concatenate(log_likelihoods)

    def backward(self, of_results: np.ndarray) -> np.ndarray:
        gradient = np.empty(self.edges[-1])
        weights = np.array(of_results, float).reshape(self.shapes[-2][:2])
        for filtered, own, places in zip(self.filtered, weights, self._by_sequence(gradient), strict=True):
            of_system, of_sights = filter_gradient(*filtered, own)
            for place, values in zip(places, (*of_system, *of_sights), strict=True):
                place[...] = values
        return gradient

    def _by_sequence(self, flat: np.ndarray) -> zip:
        pieces = zip(self.edges, self.edges[1:], self.shapes, strict=False)
        return zip(*(flat[start:stop].reshape(shape) for start, stop, shape in pieces), strict=True)
