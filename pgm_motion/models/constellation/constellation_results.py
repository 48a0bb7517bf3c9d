"""A constellation's posterior as an ArviZ tree, in the groups that a body's has."""

import numpy as np
import xarray as xr
from scipy.special import expit

from pgm_motion.data.recording import POSITIONS, Recording
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.constellation.given import as_dataset
from pgm_motion.models.constellation.matching import match_recording
from pgm_motion.models.engine_recipes import EngineRecipe
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import CHAINS, SAMPLE, UNORDERED, constant_likelihood, posterior_tree, usual_draws


def constellation_tree(
    fitted: FittedConstellation, recording: Recording, engine: EngineRecipe | None, draws: int | None, seed: int
) -> xr.DataTree:
    frames = recording.frames
    axes = list(POSITIONS[: len(fitted.deviation)])
    dims = ("frame", "part")
    draws = usual_draws(len(frames) * len(fitted.parts)) if draws is None else draws
    matching = match_recording(fitted, recording, engine, CHAINS * draws, seed)
    places = recording.features(axes)
    present = expit(matching.log_odds)
    point_frame = recording.table["frame"].to_numpy()
    label = np.full(len(places), "", object)
    probability = 1 - matching.taken * present[frames.searchsorted(point_frame)]
    frame, part = np.nonzero((matching.best != MISSING) & (present[:, None] > 0.5))
    label[matching.best[frame, part]] = np.array(fitted.names)[part]
    probability[matching.best[frame, part]] = matching.sure[frame, part] * present[frame]
    coords = {"frame": frames, "part": fitted.names}
    marginals = {
        "log_odds": ("frame", matching.log_odds),
        "present": ("frame", present),
        "missing": (dims, (1 - matching.seen * present[:, None]).clip(0, 1)),
        "best_labeling": (dims, matching.best),
        "centroid": (("frame", "axis"), np.where(matching.best[:, :1] == MISSING, np.nan, places[matching.best[:, 0]])),
    }
    labels = {"label": label, "probability": probability.clip(0, 1), "tracklet": np.arange(len(label))}
    groups = {
        "marginals": xr.Dataset(marginals, coords | {"axis": axes}),
        "labels": xr.Dataset({name: ("point", values) for name, values in labels.items()}),
        "observed_data": xr.Dataset(
            {"points": (("point", "feature"), places), "point_frame": ("point", point_frame)}, {"feature": axes}
        ),
    }
    if draws:
        groups["constant_data"] = as_dataset(matching.clouds)
        there = np.random.default_rng(seed).random((CHAINS, draws, len(frames))) < present
        drawn = np.where(there[..., None], matching.draws.swapaxes(0, 1).reshape(*there.shape, -1), MISSING)
        sites = {
            "present": ((*SAMPLE, "frame"), there.astype(np.int8)),
            "label": ((*SAMPLE, *dims), drawn, UNORDERED),
        }
        groups["posterior"] = xr.Dataset(sites, coords)
        ratio = xr.DataArray(np.logaddexp(0, matching.log_odds) - np.log(2), {"frame": frames})  # against clutter alone
        groups["log_likelihood"] = constant_likelihood("points", ratio, draws)
    return posterior_tree(
        {**groups, "model": fitted.to_tree()},
        "constellation",
        recording.name,
        engine.name if engine else "importance sampling",
        frame_span=np.array(recording.span),
        empty_frame_log_odds=-np.inf,
    )
