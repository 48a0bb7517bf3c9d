"""What the report says of actions."""

from pathlib import PurePath

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.actions.action_plots import plot_actions, plot_confusion
from pgm_motion.models.actions.action_results import confusion
from pgm_motion.models.actions.fitted_actions import FittedActions
from pgm_motion.models.constellation.constellation_plots import plot_constellations
from pgm_motion.posterior.groups import DOUBT, group
from pgm_motion.posterior.page import Page, as_image

MOST_TIMELINES = 3


def action_page(posterior: xr.DataTree) -> Page:
    fitted = FittedActions.from_tree(posterior.children["model"])
    clips = group(posterior, "clips")
    counts = confusion(posterior)
    names = [
        PurePath(*PurePath(file).parts[-1 - bool(truth) :])
        for file, truth in zip(clips["file"].values, clips["truth"].values, strict=True)
    ]
    sure = (
        (clips["probability"].max("action") * (1 - clips.get("untaught", 0)))
        .where(clips["verdict"].isin(fitted.names))
        .values
    )
    table = pd.DataFrame({"clip": names, "verdict": clips["verdict"].values, "probability": sure})
    verdict = [f"Verdicts: {', '.join(f'{n} {name}' for name, n in table['verdict'].value_counts().items())}."]
    pictures = []
    if total := counts.to_numpy().sum():
        verdict.append(f"Of the {total} clips in folders named after actions, {np.trace(counts)} got that name.")
        pictures.append(as_image(plot_confusion(posterior), "The confusion matrix."))
    doubtful = table.sort_values("probability", kind="stable")
    pictures += [as_image(plot_actions(posterior, n), f"Along {names[n]}.") for n in doubtful.index[:MOST_TIMELINES]]
    return Page(
        title=f"Actions in {posterior.attrs['source']}",
        verdict=[*verdict, f"{(sure < DOUBT).sum()} are under {DOUBT:.0%} sure. The least sure are listed first."],
        pictures=pictures,
        estimates=(doubtful),
        model=as_image(
            plot_constellations(fitted), "Each action's dynamics and poses, with ellipses of one deviation."
        ),
    )
