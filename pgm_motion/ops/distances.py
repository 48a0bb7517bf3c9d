"""How far apart, and how steadily, the parts of some poses are."""

import numpy as np


def pair_distances(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of parts' mean distance, and how loosely they are tied. Pairs never seen together are the loosest."""
    distances = np.ma.masked_invalid(
        [np.linalg.norm(poses - poses[:, [part]], axis=-1) for part in range(poses.shape[1])]
    )
    mean = distances.mean(1)
    far = float(distances.max())
    # In a static trial every distance is steady, and only nearness tells what moves together.
    looseness = distances.std(1) + mean * (0.03 + 0.1 * (1 - distances.count(1) / len(poses)))
    return mean.filled(far), looseness.filled(far)
