"""A recording's visits to its arena's zones, and the distance that it goes in each."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter1d, median_filter

from pgm_motion.errors import InputError
from pgm_motion.models.movemes.arena import WHOLE
from pgm_motion.posterior.groups import group

FLICKER = 0.2  # seconds: a shorter visit or absence is the tracker's noise
JITTER = 0.08  # seconds over which the path is smoothed, so that its noise adds little distance


def zone_table(posterior: xr.DataTree) -> pd.DataFrame:
    """A row for each individual and zone: its `seconds`, `entries`, `latency`, and `distance` in the arena's `unit`.

    The zone `arena` is everywhere. A recording that begins in a zone counts that as an entry.
    """
    keys = ["individual", "label"]
    spans = visits(posterior).assign(seconds=lambda rows: rows["stop"] - rows["start"])
    times = spans.groupby(keys).agg(seconds=("seconds", "sum"), entries=("start", "size"), latency=("start", "min"))
    table = paths(posterior).groupby(keys, sort=False).agg(distance=("distance", "sum"), unit=("unit", "first"))
    table = times.reindex(table.index).fillna({"seconds": 0, "entries": 0}).astype({"entries": int}).join(table)
    table = table.reset_index().rename(columns={"label": "zone"}).round(6)
    return table if table["individual"].nunique() > 1 else table.drop(columns="individual")


def visits(posterior: xr.DataTree) -> pd.DataFrame:
    """Rows of `individual`, the zone as `label`, and `start` and `stop` in seconds. A visit includes its gaps."""
    rate = posterior.attrs["rate"]
    tables = []
    for individual, _, zones in _whereabouts(posterior):
        for zone, is_inside in zones.items():
            start, stop = np.flatnonzero(np.diff(is_inside, prepend=False, append=False)).reshape(-1, 2).T / rate
            tables.append(pd.DataFrame({"individual": individual, "label": zone, "start": start, "stop": stop}))
    return pd.concat(tables, ignore_index=True)


def paths(posterior: xr.DataTree) -> pd.DataFrame:
    """Likewise, with the `distance` gone in each zone in each second, and its `unit`."""
    rate = posterior.attrs["rate"]
    tables = []
    for individual, strides, zones in _whereabouts(posterior):
        firsts = np.arange(0, len(strides), max(1, round(rate)))
        span = {"start": firsts / rate, "stop": np.append(firsts[1:], len(strides)) / rate}
        for zone, is_inside in zones.items():
            distance = np.add.reduceat(strides * is_inside, firsts)
            tables.append(pd.DataFrame({"individual": individual, "label": zone, **span, "distance": distance}))
    return pd.concat(tables, ignore_index=True).assign(unit=posterior.attrs["unit"])


def _whereabouts(posterior: xr.DataTree) -> list[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
    """For each individual: the length of each step, and whether it is in each zone."""
    saved = group(posterior, "steps")
    if "unit" not in posterior.attrs:
        raise InputError("this model has no arena; give one with --arena")
    rate = posterior.attrs["rate"]
    found = []
    for number, individual in enumerate(saved["individual"].values):
        own = saved.isel(individual=number)
        known = own["known"].values
        last_known = np.maximum.accumulate(np.where(known, np.arange(len(known)), 0))
        stays = known[last_known] & known[::-1].cumsum().astype(bool)[::-1]  # between its first and last sighting
        zones = {WHOLE: stays}
        for zone, distance in zip(saved["zone"].values, own["zones"].values.T, strict=True):
            steady = median_filter(distance[last_known], 2 * round(FLICKER * rate) - 1 or 1, mode="nearest")
            zones[str(zone)] = (steady <= 0) & stays
        path = gaussian_filter1d(own["spot"].values.astype(float), JITTER * rate, axis=0, mode="nearest")
        strides = np.linalg.norm(np.diff(path, axis=0, prepend=path[:1]), axis=1) * known
        found.append((str(individual), strides, zones))
    return found
