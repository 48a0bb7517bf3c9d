"""Groups of elements that share no term of a model, and so can be resampled at once."""

import numpy as np
from scipy.sparse import csc_array


def coloured(sources: csc_array) -> list[tuple[np.ndarray, csc_array]]:
    """From (term, element) dependence: each colour's elements, and the terms of each of those."""
    taken = [0] * sources.shape[0]  # by each term's elements, as bits
    colours = []
    for terms in np.split(sources.indices, sources.indptr[1:-1]):
        around = 0
        for term in terms.tolist():
            around |= taken[term]
        free = ~around & (around + 1)
        for term in terms.tolist():
            taken[term] |= free
        colours.append(free.bit_length())
    groups = [np.flatnonzero(np.equal(colours, colour)) for colour in sorted(set(colours))]
    return [(elements, sources[:, elements].T.astype(float)) for elements in groups]
