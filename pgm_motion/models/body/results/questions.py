"""What to ask a person about a labeled recording."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.labels import NO_PART

LEAST_DOUBT = 0.01
OPTIONS = 3


def questions(posterior: xr.DataTree) -> pd.DataFrame:
    """A point for each track in doubt, those whose answers would mend most points first.

    `row` is the point's, in the middle of a long tracklet. `options` has its likeliest labels, with their individuals
    and chances.
    """
    labels = group(posterior, "labels")
    marginals = by_individual(posterior)
    doubt = 1 - labels["probability"].values
    tracklet = labels["tracklet"].values
    rows = np.flatnonzero((doubt > LEAST_DOUBT) & (tracklet >= 0))
    points = pd.DataFrame({"row": rows, "tracklet": tracklet[rows], "mistakes": doubt[rows].astype(float)})
    spans = points.groupby("tracklet").agg(row=("row", _middle), mistakes=("mistakes", "sum"))
    track = group(posterior, "tracks")["track_of"].values[spans.index] if "tracks" in posterior.children else -1
    spans["track"] = np.where(np.less(track, 0), -1 - spans.index, track)
    spans = spans.sort_values("mistakes", ascending=False)
    spans = spans.assign(mistakes=spans.groupby("track")["mistakes"].transform("sum")).drop_duplicates("track")
    names = [
        (int(individual), str(part))
        for individual in marginals["individual"].values
        for part in marginals["part"].values
    ]

    def options(number: int) -> list[dict]:
        chances = marginals["assignment"].values[number].ravel()
        chances = np.append(chances, 1 - chances.sum())
        likeliest = [column for column in np.argsort(-chances)[:OPTIONS] if chances[column] > LEAST_DOUBT / 10]
        chosen = [[*names, (0, NO_PART)][column] for column in likeliest]
        return [
            {"individual": individual, "label": label, "chance": float(chances[column])}
            for (individual, label), column in zip(chosen, likeliest, strict=True)
        ]

    spans["options"] = [options(number) for number in spans.index]
    return spans.sort_values("mistakes", ascending=False).drop(columns="track").reset_index(drop=True)


def _middle(rows: pd.Series) -> int:
    return rows.iloc[len(rows) // 2]
