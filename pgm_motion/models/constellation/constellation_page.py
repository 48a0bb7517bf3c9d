"""What the report says of a constellation."""

import pandas as pd
import xarray as xr

from pgm_motion.models.constellation.constellation_plots import plot_constellations
from pgm_motion.models.constellation.fitted_constellation import FittedConstellation
from pgm_motion.models.labeled.labels import doubtful_frames
from pgm_motion.models.labeled.timeline import plot_timeline
from pgm_motion.posterior.groups import DOUBT, group
from pgm_motion.posterior.page import MOST_ROWS, Page, Section, as_image


def constellation_page(posterior: xr.DataTree) -> Page:
    fitted = FittedConstellation.from_tree(posterior.children["model"])
    marginals = group(posterior, "marginals")
    present = marginals["present"].values
    doubtful = doubtful_frames(posterior)
    seen = (1 - marginals["missing"].values).sum(0) / max(present.sum(), 1e-9)
    return Page(
        title=f"A constellation in {posterior.attrs['source']}",
        verdict=[
            f"Its {fitted.describe()} are probably in {(present > 0.5).sum():,} of {len(present):,} frames.",
            f"{len(doubtful):,} frames have a verdict that is under {DOUBT:.0%} sure.",
        ],
        pictures=[as_image(plot_timeline(posterior), "The evidence for it, and each part's chance of being seen.")],
        sections=[Section("Doubtful frames", "The most expected mistakes come first.", doubtful.head(MOST_ROWS))],
        estimates=(pd.DataFrame({"part": fitted.names, "share of constellations in which it is seen": seen})),
        model=as_image(plot_constellations(fitted), "Each partial model, with ellipses of one deviation."),
    )
