"""The one driver of expectation maximisation."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pgm_motion.plumbing.progress import steps

Parameters = TypeVar("Parameters")


class Climb(NamedTuple, Generic[Parameters]):
    parameters: Parameters
    objectives: list[float]
    converged: bool


def run_em(
    step: Callable[[Parameters], tuple[Parameters, float]],
    start: Parameters,
    *,
    iterations: int,
    tolerance: float,
    description: str | None = None,
) -> Climb[Parameters]:
    """Repeat `step`, which returns better parameters and the objective of those it was given.

    Stops once the objective changes by less than `tolerance`. The change is absolute, since a log density's level
    depends on the unit of length and its changes do not.
    """
    parameters = start
    objectives = []
    for _ in steps(range(iterations), description, iterations):
        parameters, objective = step(parameters)
        if not np.isfinite(objective):
            raise FloatingPointError(f"EM reached an objective of {objective}")
        objectives.append(objective)
        if len(objectives) > 1 and abs(objective - objectives[-2]) < tolerance:
            return Climb(parameters, objectives, True)
    return Climb(parameters, objectives, False)
