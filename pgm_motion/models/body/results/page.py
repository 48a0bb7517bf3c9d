"""What the report says of a body."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from pgm_motion.models.body.gaussian.fitted import GaussianBody
from pgm_motion.models.body.restoring import restore
from pgm_motion.models.body.results.player import motion_of
from pgm_motion.models.body.results.plots import plot_frame, plot_phases
from pgm_motion.posterior.embedding import MOST_ROWS, as_image, as_table
from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.labels import DOUBT, doubtful_frames, doubtful_spans, findings
from pgm_motion.posterior.timeline import plot_timeline


def _body(posterior: xr.DataTree) -> dict[str, Any]:
    fitted, marginals = restore(group(posterior, "model")), by_individual(posterior)
    labels = group(posterior, "labels")
    probability, named = labels["probability"].values, labels["label"].values != ""
    doubtful, scene, verdict = doubtful_frames(posterior), json.loads(posterior.attrs["scene"]), findings(posterior)
    if named.any():
        verdict.append(
            f"If the model suits this recording, about {probability[named].mean():.1%} of the names are right."
        )
    verdict.append(f"{len(doubtful):,} frames have a verdict that is under {DOUBT:.0%} sure.")
    if unsettled := int((~marginals["converged"].values.astype(bool)).sum()):
        verdict.append(f"Loopy propagation did not converge in {unsettled:,} frames.")
    pictures = [as_image(plot_timeline(posterior), "The evidence for a body, and each part's chance of being seen.")]
    pictures.append(as_image(plot_frame(posterior), "The frame that most surely holds a body."))
    seen = (1 - marginals["missing"].values).sum((0, 1), float) / max(float(marginals["present"].sum()), 1e-9)
    linked = marginals.sizes["tracklet"] < (labels["tracklet"].values >= 0).sum()
    return {
        "title": f"Labels for {posterior.attrs['source']}",
        "verdict": verdict,
        "pictures": pictures,
        "doubtful": as_table(doubtful.head(MOST_ROWS)),
        "doubtful_pictures": [
            as_image(plot_frame(posterior, frame), f"Frame {frame}.") for frame in doubtful["frame"][:2]
        ],
        "spans": as_table(doubtful_spans(posterior).head(4 * MOST_ROWS)) if linked else None,
        "motion": motion_of(posterior, fitted) if fitted.dimensions == 3 else None,
        "model": isinstance(fitted, GaussianBody)
        and as_image(plot_phases(fitted), "Each phase, with ellipses of two deviations."),
        "clutter": scene["clutter"],
        "estimates": as_table(pd.DataFrame({"part": fitted.parts, "share of bodies in which it is seen": seen})),
    }
