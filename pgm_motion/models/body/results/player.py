"""The report's list of what to check, and the 3D view that it leads to."""

from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jinja2 import Environment, PackageLoader

from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.results.named_points import NamedPoints
from pgm_motion.models.body.results.staging import Staging
from pgm_motion.models.labeled.labels import NO_PART
from pgm_motion.posterior.groups import DOUBT, group

MOST_FRAMES = 900
RATE = 30  # frames a second
FINENESS = 500  # steps in a body's radius, to which places are rounded


def player(posterior: xr.DataTree, fitted: FittedBody, asked: pd.DataFrame) -> str:
    """As HTML. `asked` has the posterior's `questions`."""
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("player.html")
    scripts = [files("pgm_motion.posterior").joinpath("viewer", name) for name in ("three.min.js", "viewer.js")]
    viewer = "\n".join(script.read_text("utf-8") for script in scripts)
    named = NamedPoints.of(posterior)
    checks = [_check(named, question) for question in asked.itertuples()]
    return template.render(motion=_motion(named, fitted, asked), checks=checks, viewer=viewer)


def _check(named: NamedPoints, question: Any) -> dict[str, Any]:
    def spelled(label: str) -> str:
        return "no marker" if label == NO_PART else label

    point = np.flatnonzero(named.rows == question.row)[0]
    verdict, *others = question.options
    return {
        "name": spelled(verdict["label"]),
        "sure": f"{1 - named.doubt[point]:.0%}",
        "others": ", ".join(f"{spelled(option['label'])} ({option['chance']:.0%})" for option in others),
        "frames": f"{question.start} to {question.stop - 1}",
        "frame": question.frame,
        "place": point - named.within(range(question.frame, question.frame + 1)).start,
    }


def _motion(named: NamedPoints, fitted: FittedBody, asked: pd.DataFrame) -> dict[str, Any]:
    """Some frames, and those in question, with rows of x, y, up, name and whether that is in doubt."""
    marginals = group(named.posterior, "marginals")
    frames = marginals["frame"].values
    is_timed = "time" in marginals.coords and len(frames) > 1
    seconds = float(np.nanmedian(np.diff(marginals["time"].values))) if is_timed else 0.0
    step = max(1, -(-len(frames) // MOST_FRAMES), round(1 / (RATE * seconds)) if seconds > 0 else 1)
    shown = np.union1d(frames[::step], asked["frame"].to_numpy(int)).tolist()
    staging = Staging.of(named.posterior, fitted)
    scale = FINENESS / staging.figure["reach"]
    places = group(named.posterior, "observed_data")["points"].values[:, :3]

    def rows_in(frame: int) -> list[list[int]]:
        own = named.within(range(frame, frame + 1))
        upright = scale * staging.upright(places[named.rows[own]])
        return np.c_[upright, named.name[own], named.doubt[own] > 1 - DOUBT].round().astype(int).tolist()

    return {
        "frames": shown,
        "points": [rows_in(frame) for frame in shown],
        "figure": staging.figure,
        "scale": scale,
        "milliseconds": float(np.clip(1000 * seconds * step, 1000 / RATE, 100)),
    }
