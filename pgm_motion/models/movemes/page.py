"""What the report says of movemes."""

import io

import numpy as np
import xarray as xr

from pgm_motion.models.movemes.plots import animate_examples, plot_ethogram, plot_trajectories, plot_usage
from pgm_motion.models.movemes.results import bouts
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.page import Page, as_embedded, as_image

AGREEMENT = 0.5  # between restarts, below which a fit is in doubt
MOST_INDIVIDUALS = 4


def moveme_page(posterior: xr.DataTree) -> Page:
    segments = group(posterior, "segments")
    runs = bouts(posterior)
    actions = bouts(posterior, "action")
    verdict = [
        f"{runs['moveme'].nunique()} movemes recur in {len(runs):,} bouts.",
        f"A bout typically lasts {runs['seconds'].median():.2g} s.",
        f"The movemes make up {actions['action'].nunique()} action(s).",
    ]
    if len(runs) < 5 * runs["moveme"].nunique():
        verdict.append("That is few bouts of each. If the model was fitted to no more than this, record more.")
    if unknown := 1 - float(segments["known"].mean()):
        verdict.append(
            f"{unknown:.1%} of the frames have no verdict: the animal is not seen, or its keypoints are mixed up."
        )
    agreement = float(posterior.attrs["agreement"])
    pictures = []
    judgement = "only roughly; trust the movemes less" if agreement < AGREEMENT else "well"
    restarts = f"Fits to different shares of the data agree {judgement} (adjusted mutual information {agreement:.2f})."
    if np.isnan(agreement):
        restarts = "There was one fit, so no others to compare."
    for number, individual in enumerate(segments["individual"].values[:MOST_INDIVIDUALS]):
        if not segments["known"][number].any():
            continue
        whose = f"{individual}: " * (segments.sizes["individual"] > 1)
        animation = io.BytesIO()
        animate_examples(posterior, animation, number)
        pictures += [
            as_image(plot_ethogram(posterior, number), f"{whose}The ethogram."),
            as_image(
                plot_trajectories(posterior, number),
                f"{whose}The mean trajectories of the most used movemes, each ending in dots.",
            ),
            as_embedded(animation, "gif", f"{whose}Typical examples of each, overlaid."),
            as_image(plot_usage(posterior, number), f"{whose}Usage, durations, transitions and similarity."),
        ]
    return Page(
        title=f"Movemes in {posterior.attrs['source']}",
        verdict=verdict if agreement < AGREEMENT else [*verdict, restarts],
        warnings=[restarts] if agreement < AGREEMENT else [],
        pictures=pictures,
        estimates=(actions),
    )
