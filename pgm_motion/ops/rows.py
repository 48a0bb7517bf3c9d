"""Arrays that may vary from step to step, or not."""

import numpy as np

from pgm_motion.ops.compiled import view


@view
def row_of(array: np.ndarray, number: int) -> np.ndarray:
    """One row serves for all."""
    return array[min(number, len(array) - 1)]
