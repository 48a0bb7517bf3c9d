"""The report's 3D view."""

from importlib.resources import files
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader

from pgm_motion.models.body.fitted import FittedBody
from pgm_motion.models.body.results.plots import view_of
from pgm_motion.posterior.groups import DOUBT, group

MOST_FRAMES = 900
RATE = 30  # frames a second


def player(posterior: xr.DataTree, fitted: FittedBody) -> str:
    """As HTML."""
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("player.html")
    scripts = [files("pgm_motion.posterior").joinpath("viewer", name) for name in ("three.min.js", "viewer.js")]
    viewer = "\n".join(script.read_text("utf-8") for script in scripts)
    return template.render(motion=_motion(posterior, fitted), viewer=viewer)


def _motion(posterior: xr.DataTree, fitted: FittedBody) -> dict[str, Any]:
    """Frames of [x, y, up, name, doubtful] in thousandths of the view, which follows the points' middle."""
    marginals, observed, labels = (group(posterior, name) for name in ("marginals", "observed_data", "labels"))
    frames = marginals["frame"].values
    seconds = (
        float(np.nanmedian(np.diff(marginals["time"].values)))
        if "time" in marginals.coords and len(frames) > 1
        else 0.0
    )
    step = max(1, -(-len(frames) // MOST_FRAMES), round(1 / (RATE * seconds)) if seconds > 0 else 1)
    rows = np.flatnonzero(np.isin(observed["point_frame"].values, frames[::step]) & (labels["tracklet"].values >= 0))
    frame = observed["point_frame"].values[rows]
    positions = observed["points"].values[rows, :3]
    up = view_of(fitted, positions[labels["label"].values[rows] != ""], frame[labels["label"].values[rows] != ""])[1]
    positions = np.roll(positions, 2 - up, axis=1)  # a rotation, so that left stays left
    part = np.array([fitted.parts.index(name) if name else -1 for name in labels["label"].values[rows]], int)
    name = part + (len(fitted.parts) * labels["individual"].values[rows].clip(0) if "individual" in labels else 0)
    sets = [np.flatnonzero(frame == number) for number in frames[::step]]
    for in_frame in filter(len, sets):
        positions[in_frame] -= positions[
            in_frame[part[in_frame] >= 0] if (part[in_frame] >= 0).any() else in_frame
        ].mean(0)
    reach = (
        1.1 * np.quantile(np.linalg.norm(positions[part >= 0] if (part >= 0).any() else positions, axis=1), 0.995)
        if len(rows)
        else 1
    )
    table = (
        np.column_stack([1000 * positions / (reach or 1), name, labels["probability"].values[rows] < DOUBT])
        .round()
        .astype(int)
    )
    return {
        "frames": frames[::step].tolist(),
        "points": [table[in_frame].tolist() for in_frame in sets],
        "parts": fitted.parts,
        "edges": fitted.bones,
        "reach": 1000,
        "milliseconds": float(np.clip(1000 * seconds * step, 1000 / RATE, 100)),
    }
