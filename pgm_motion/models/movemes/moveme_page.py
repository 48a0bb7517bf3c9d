"""What the report says of movemes."""

import io

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.movemes.moveme_inference import model_of
from pgm_motion.models.movemes.moveme_plots import animate_examples, plot_ethogram, plot_trajectories, plot_usage
from pgm_motion.models.movemes.moveme_results import behaviour_columns, bouts
from pgm_motion.models.movemes.teaching.bouts import NONE
from pgm_motion.models.movemes.zones import zone_table
from pgm_motion.posterior.groups import group
from pgm_motion.posterior.page import Page, Section, as_embedded, as_image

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
    warnings = [restarts] if agreement < AGREEMENT else []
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
                f"{whose}The mean trajectories of the most used movemes, from the grey dots to the black ones.",
            ),
            as_embedded(animation, "gif", f"{whose}Typical examples of each, overlaid."),
            as_image(plot_usage(posterior, number), f"{whose}Usage, durations, transitions and similarity."),
        ]
    sections = []
    if behaviour_columns(posterior):
        totals = _behaviours(posterior)
        said = ", ".join(
            f"{name} for {seconds:.0f} s" for name, seconds in totals.groupby("behaviour")["seconds"].sum().items()
        )
        verdict.insert(0, f"Of the taught behaviours, it shows {said or 'none'}.")
        sections.append(Section("Taught behaviours", "The latency is in seconds from the first frame.", totals))
        sections += _held_out(posterior, warnings)
    if "unit" in posterior.attrs:
        sections.append(Section("Zones", "The arena is everywhere.", zone_table(posterior)))
    return Page(
        title=f"Movemes in {posterior.attrs['source']}",
        verdict=verdict if agreement < AGREEMENT else [*verdict, restarts],
        warnings=warnings,
        sections=sections,
        pictures=pictures,
        estimates=actions,
    )


def _behaviours(posterior: xr.DataTree) -> pd.DataFrame:
    columns = behaviour_columns(posterior)
    runs = pd.concat(bouts(posterior, column).rename(columns={column: "behaviour"}) for column in columns)
    runs = runs.assign(start=(runs["start"] - int(group(posterior, "segments")["frame"][0])) / posterior.attrs["fps"])
    own = runs[runs["behaviour"] != NONE].groupby(list(runs.filter(["individual", "behaviour"])))
    totals = own["seconds"].agg(seconds="sum", bouts="size", mean_seconds="mean")
    return totals.assign(latency=own["start"].min()).reset_index()


def _held_out(posterior: xr.DataTree, warnings: list[str]) -> list[Section]:
    """Adds to the warnings. A model of format 2 has no such figures."""
    behaviours = model_of(posterior).behaviours
    if not behaviours or (table := behaviours.table().dropna(subset="bouts")).empty:
        return []
    if short := ", ".join(table["behaviour"][table["needs_more_labels"]]):
        warnings.append(f"More labels are needed before you rely on: {short}.")
    note = (
        "Precision is the share of its verdicts that were right, and recall the share of it that was found, "
        "on labeled frames that were held out of the teaching."
    )
    return [Section("How well they were learned", note, table.drop(columns=["column", "share"]))]
