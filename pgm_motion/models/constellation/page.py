"""What the report says of a constellation."""

from typing import Any

import pandas as pd
import xarray as xr

from pgm_motion.models.constellation.fitted import FittedConstellation
from pgm_motion.models.constellation.plots import plot_constellations
from pgm_motion.posterior.embedding import MOST_ROWS, as_image, as_table
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.labels import DOUBT, doubtful_frames
from pgm_motion.posterior.timeline import plot_timeline


def _constellation(posterior: xr.DataTree) -> dict[str, Any]:
    fitted, marginals = FittedConstellation.from_tree(posterior.children["model"]), group(posterior, "marginals")
    present, doubtful = marginals["present"].values, doubtful_frames(posterior)
    seen = (1 - marginals["missing"].values).sum(0) / max(present.sum(), 1e-9)
    return {
        "title": f"A constellation in {posterior.attrs['source']}",
        "verdict": [
            f"Its {fitted.describe()} are probably in {(present > 0.5).sum():,} of {len(present):,} frames.",
            f"{len(doubtful):,} frames have a verdict that is under {DOUBT:.0%} sure.",
        ],
        "pictures": [as_image(plot_timeline(posterior), "The evidence for it, and each part's chance of being seen.")],
        "doubtful": as_table(doubtful.head(MOST_ROWS)),
        "estimates": as_table(
            pd.DataFrame({"part": fitted.names, "share of constellations in which it is seen": seen})
        ),
        "model": as_image(plot_constellations(fitted), "Each partial model, with ellipses of one deviation."),
    }
