"""Crossing two assignments. A beam is mostly right near its start, so two beams' stretches can mend each other."""

import numpy as np

from pgm_motion.ops.compiled import inlined, kernel
from pgm_motion.ops.indices import MISSING


@kernel
def differing_stretches(own: np.ndarray, donor: np.ndarray, place: np.ndarray, adjoining: np.ndarray) -> np.ndarray:
    """Return a (stretch, item) mask of the items that differ, in groups that can each be taken from the donor alone.

    Two items go together if one would take the other's option, or if a row of `adjoining` joins their places.
    """
    waiting = own != donor
    stretches = np.zeros((len(own), len(own)), np.bool_)
    members = np.empty(len(own), np.int64)
    count = 0
    for first in range(len(own)):
        if not waiting[first]:
            continue
        waiting[first] = False
        members[0] = first
        size = 1
        visited = 0
        while visited < size:
            item = members[visited]
            visited += 1
            stretches[count, item] = True
            for other in range(len(own)):
                if waiting[other] and (
                    _draws_in(own, donor, place, adjoining, item, other)
                    or _draws_in(own, donor, place, adjoining, other, item)
                ):
                    waiting[other] = False
                    members[size] = other
                    size += 1
        count += 1
    return stretches[:count]


@inlined
def _draws_in(
    own: np.ndarray, donor: np.ndarray, place: np.ndarray, adjoining: np.ndarray, item: int, other: int
) -> bool:
    is_joined = donor[item] != MISSING and donor[item] == own[other]
    for slot in range(adjoining.shape[1]):
        is_joined |= adjoining[place[item], slot] == place[other]
    return is_joined
