"""Other projects' readers, as oracles for what we write."""

import ezc3d
import numpy as np


def with_ezc3d(path, points, names, **parameters):
    file = ezc3d.c3d()
    file["parameters"]["POINT"]["RATE"]["value"] = [100]
    file["parameters"]["POINT"]["LABELS"]["value"] = names
    for key, value in parameters.items():
        file.add_parameter("POINT", key, value)
    file["data"]["points"] = np.concatenate([points, np.ones((*points.shape[:2], 1))], 2).T
    file.write(str(path))
    return path
