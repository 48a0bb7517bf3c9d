"""Telling apart the people in a stretch of video, by the columns in which each moves."""

import cv2
import numpy as np

APART = 0.35  # of the motion's height: two things that are nearer are one person
LEAST_TOGETHER = 12  # frames in which two must both move
LEAST_SHARE = 0.04  # of the motion of whoever moves most
MOST_PEOPLE = 8


def territories(changed: np.ndarray) -> list[np.ndarray]:
    """From (frame, row, column) motion: for each person, the (frame, column) cells that are nearest to them.

    Whoever moves most comes first. Those who meet are one, and so are those who never move at once.
    """
    mass = changed.sum(1)
    everywhere = [np.ones(mass.shape, bool)]
    height = np.quantile(changed.any(2).sum(1), 0.9)
    reach = np.ones((LEAST_TOGETHER // 2, 1 + int(APART * height)), np.uint8)
    count, piece = cv2.connectedComponents(cv2.dilate((mass > 1).view(np.uint8), reach))
    sizes = np.bincount(piece.ravel(), mass.ravel(), count)[1:]
    people: list[np.ndarray] = []
    for number in np.argsort(-sizes)[: (sizes > LEAST_SHARE * sizes.max(initial=0)).sum()]:
        cells = piece == number + 1
        absent = (person for person in people if (person.any(1) & cells.any(1)).sum() < LEAST_TOGETHER)
        if (same := next(absent, None)) is None:
            people.append(cells)
        else:
            same |= cells
    if not 1 < len(people) <= MOST_PEOPLE:
        return everywhere
    nearest = np.argmin([cv2.distanceTransform((~cells).view(np.uint8), cv2.DIST_L2, 3) for cells in people], axis=0)
    return [nearest == number for number in range(len(people))]
