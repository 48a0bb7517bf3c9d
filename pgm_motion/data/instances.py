"""Giving identities to animals that a tracker found frame by frame."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

UNTRACKED = "untracked_"  # and then an instance's place in its frame's list, or its identity once it is linked


def linked(table: pd.DataFrame) -> pd.DataFrame:
    """Number the untracked instances so that each goes on from the one last seen nearest."""
    is_untracked = table["individual"].astype(str).str.startswith(UNTRACKED).to_numpy()
    if not is_untracked.any():
        return table
    instances = table[is_untracked].groupby(["frame", "individual"], observed=True)
    middles = instances[["x", "y"]].median()
    places = middles.to_numpy(float)
    last = np.empty((0, 2))
    identity = np.empty(len(places), int)
    for rows in middles.groupby("frame").indices.values():
        known, taken = linear_sum_assignment(np.nan_to_num(cdist(last, places[rows]), nan=1e12))
        new = np.delete(rows, taken)
        identity[rows[taken]] = known
        identity[new] = len(last) + np.arange(len(new))
        last = np.vstack([last, places[new]])
        last[known] = np.where(np.isnan(places[rows[taken]]), last[known], places[rows[taken]])
    names = table["individual"].to_numpy(object, copy=True)
    names[is_untracked] = np.array([f"{UNTRACKED}{number}" for number in range(len(last))], object)[
        identity[instances.ngroup()]
    ]
    return table.assign(individual=names)
