"""What to ask a person about a labeled recording."""

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.labeled.labels import NO_PART
from pgm_motion.posterior.groups import by_individual, group

LEAST_DOUBT = 0.01
OPTIONS = 3
MOST_QUESTIONS = 50
_OF_POINT = ("tracklet", "row", "frame")


def questions(posterior: xr.DataTree, most: int = MOST_QUESTIONS) -> pd.DataFrame:
    """A point for each track in doubt, those whose answers would mend most points first.

    `row` and `frame` are the point's, in the middle of a long tracklet. `start` and `stop` are the frames between which
    that track is in doubt. `options` has its verdict and then the likeliest other `titles_in`, with their chances.
    """
    labels = group(posterior, "labels")
    marginals = by_individual(posterior)
    doubt = 1 - labels["probability"].values
    tracklet = labels["tracklet"].values
    rows = np.flatnonzero((doubt > LEAST_DOUBT) & (tracklet >= 0))
    frame = group(posterior, "observed_data")["point_frame"].values
    points = pd.DataFrame({"row": rows, "tracklet": tracklet[rows], "frame": frame[rows]})
    by_tracklet = points.assign(mistakes=doubt[rows].astype(float)).groupby("tracklet")
    spans = by_tracklet.agg(mistakes=("mistakes", "sum"), start=("frame", "min"), stop=("frame", "max"))
    is_middle = by_tracklet.cumcount() == by_tracklet["row"].transform("size") // 2
    spans = spans.join(points[is_middle].set_index("tracklet"))
    track = group(posterior, "tracks")["track_of"].values[spans.index] if "tracks" in posterior.children else -1
    spans["track"] = np.where(np.less(track, 0), -1 - spans.index, track)
    by_track = spans.sort_values("mistakes", ascending=False, kind="stable").reset_index().groupby("track")
    spans = by_track.agg({"mistakes": "sum", "start": "min", "stop": "max"} | dict.fromkeys(_OF_POINT, "first"))
    spans = spans.sort_values("mistakes", ascending=False, kind="stable").head(most).reset_index(drop=True)
    titles = titles_in(posterior)

    def options(tracklet: int, row: int) -> list[dict]:
        chances = marginals["assignment"].values[tracklet].ravel()
        chances = np.append(chances, 1 - chances.sum())
        label = labels["label"].values[row]
        prefix = f"{labels['individual'].values[row]}:" if marginals.sizes["individual"] > 1 else ""
        verdict = titles.index(prefix + label if label else NO_PART)
        others = [column for column in np.argsort(-chances) if column != verdict and chances[column] > LEAST_DOUBT / 2]
        return [{"label": titles[column], "chance": float(chances[column])} for column in [verdict, *others][:OPTIONS]]

    return spans.assign(stop=spans["stop"] + 1, options=list(map(options, spans["tracklet"], spans["row"])))


def titles_in(posterior: xr.DataTree) -> list[str]:
    """What each part of each individual is called, and last a point that is none."""
    marginals = by_individual(posterior)
    individuals = marginals.sizes["individual"]
    prefixes = [f"{individual}:" * (individuals > 1) for individual in range(individuals)]
    return [*(prefix + str(part) for prefix in prefixes for part in marginals["part"].values), NO_PART]
