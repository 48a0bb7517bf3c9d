"""What the report says about each kind of model."""

import io
import json
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pgm_motion.models.actions import FittedActions
from pgm_motion.models.constellation import FittedConstellation
from pgm_motion.models.declarations import restore
from pgm_motion.models.gaussian import GaussianBody
from pgm_motion.posterior.actions import confusion
from pgm_motion.posterior.constellation_plots import plot_actions, plot_confusion, plot_constellations
from pgm_motion.posterior.embedding import MOST_ROWS, as_embedded, as_image, as_table
from pgm_motion.posterior.groups import by_individual, group
from pgm_motion.posterior.moveme_plots import animate_examples, plot_ethogram, plot_trajectories, plot_usage
from pgm_motion.posterior.player import motion_of
from pgm_motion.posterior.plots import plot_frame, plot_phases, plot_timeline
from pgm_motion.posterior.segments import bouts
from pgm_motion.posterior.tables import DOUBT, doubtful_frames, doubtful_spans, findings

AGREEMENT = 0.5  # between restarts, below which a fit is in doubt
MOST_INDIVIDUALS = 4
MOST_TIMELINES = 3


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


def _movemes(posterior: xr.DataTree) -> dict[str, Any]:
    segments, runs, actions = group(posterior, "segments"), bouts(posterior), bouts(posterior, "action")
    verdict = [
        f"{runs['moveme'].nunique()} movemes recur in {len(runs):,} bouts.",
        f"A bout typically lasts {runs['seconds'].median():.2g} s.",
        f"The movemes make up {actions['action'].nunique()} action(s).",
    ]
    if len(runs) < 5 * runs["moveme"].nunique():
        verdict.append("That is few bouts of each. If the model was fitted to no more than this, record more.")
    if unknown := 1 - float(segments["known"].mean()):
        verdict.append(f"{unknown:.1%} of the frames lie in long gaps, where the labels are guesses.")
    agreement, pictures = float(posterior.attrs["agreement"]), []
    judgement = "only roughly; trust the movemes less" if agreement < AGREEMENT else "well"
    restarts = f"Restarts of the fit agree {judgement} (adjusted mutual information {agreement:.2f})."
    for number, individual in enumerate(segments["individual"].values[:MOST_INDIVIDUALS]):
        whose, animation = f"{individual}: " * (segments.sizes["individual"] > 1), io.BytesIO()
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
    return {
        "title": f"Movemes in {posterior.attrs['source']}",
        "verdict": verdict,
        "sampling": {
            "verdict": "There was one fit, so no restarts to compare." if np.isnan(agreement) else restarts,
            "trouble": agreement < AGREEMENT,
        },
        "pictures": pictures,
        "estimates": as_table(actions),
    }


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


def _actions(posterior: xr.DataTree) -> dict[str, Any]:
    fitted, clips, counts = (
        FittedActions.from_tree(posterior.children["model"]),
        group(posterior, "clips"),
        confusion(posterior),
    )
    names = [
        PurePath(*PurePath(file).parts[-1 - bool(truth) :])
        for file, truth in zip(clips["file"].values, clips["truth"].values, strict=True)
    ]
    sure = clips["probability"].max("action").where(clips["verdict"].isin(fitted.names)).values
    table = pd.DataFrame({"clip": names, "verdict": clips["verdict"].values, "probability": sure})
    verdict = [f"Verdicts: {', '.join(f'{n} {name}' for name, n in table['verdict'].value_counts().items())}."]
    pictures = []
    if total := counts.to_numpy().sum():
        verdict.append(f"Of the {total} clips in folders named after actions, {np.trace(counts)} got that name.")
        pictures.append(as_image(plot_confusion(posterior), "The confusion matrix."))
    doubtful = table.sort_values("probability", kind="stable")
    pictures += [as_image(plot_actions(posterior, n), f"Along {names[n]}.") for n in doubtful.index[:MOST_TIMELINES]]
    return {
        "title": f"Actions in {posterior.attrs['source']}",
        "verdict": verdict,
        "sampling": {"verdict": f"{(sure < DOUBT).sum()} are under {DOUBT:.0%} sure. The least sure are listed first."},
        "pictures": pictures,
        "estimates": as_table(doubtful),
        "model": as_image(
            plot_constellations(fitted), "Each action's dynamics and poses, with ellipses of one deviation."
        ),
    }


PAGES = {"body": _body, "movemes": _movemes, "constellation": _constellation, "actions": _actions}
