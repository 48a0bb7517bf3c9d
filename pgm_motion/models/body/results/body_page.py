"""What the report says of a body."""

import json

import pandas as pd
import xarray as xr

from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.restoring import model_of
from pgm_motion.models.body.results.body_plots import plot_frame, plot_phases
from pgm_motion.models.body.results.named_points import NamedPoints
from pgm_motion.models.body.results.player import player
from pgm_motion.models.body.results.questions import questions
from pgm_motion.models.labeled.labels import doubtful_frames, doubtful_spans, findings
from pgm_motion.models.labeled.timeline import plot_timeline
from pgm_motion.ops.indices import MISSING
from pgm_motion.posterior.groups import DOUBT, by_individual, group
from pgm_motion.posterior.page import MOST_ROWS, Page, Section, as_image


def body_page(posterior: xr.DataTree) -> Page:
    fitted = model_of(posterior)
    return (_trial_page if "tracks" in posterior.children else _frames_page)(posterior, fitted)


def _trial_page(posterior: xr.DataTree, fitted: FittedBody) -> Page:
    named = NamedPoints.of(posterior)
    asked = questions(posterior, 4 * MOST_ROWS)
    sure = (named.doubt[named.name != MISSING] <= 1 - DOUBT).mean() if (named.name != MISSING).any() else 0
    found = [line for line in findings(posterior) if not line.startswith("To check")]
    gaps = [named.gaps(name) for name in range(len(named.by_name))]
    longest = [max(own, key=len, default=range(0)) for own in gaps]
    markers: dict[str, list] = {
        "marker": named.titles[:-1],
        "seen in": [f"{len(points) / group(posterior, 'marginals').sizes['frame']:.1%}" for points in named.by_name],
        "gaps": [len(own) for own in gaps],
        "longest gap, in frames": [len(gap) or "" for gap in longest],
        "from frame": [gap.start if gap else "" for gap in longest],
    }
    return Page(
        title=f"Labels for {posterior.attrs['source']}",
        verdict=[f"{found[0]} {sure:.1%} of the names are over {DOUBT:.0%} sure.", *found[1:]],
        widget=player(posterior, fitted, asked),
        sections=[
            Section(
                "Markers and their gaps",
                "As measured, before any are filled. Those with most come first.",
                _by_gaps(markers),
            )
        ],
        estimates=None,
        leads_with_sampling=False,
    )


def _by_gaps(markers: dict[str, list]) -> pd.DataFrame:
    return pd.DataFrame(markers).sort_values("gaps", ascending=False, kind="stable")


def _frames_page(posterior: xr.DataTree, fitted: FittedBody) -> Page:
    marginals = by_individual(posterior)
    labels = group(posterior, "labels")
    probability = labels["probability"].values
    named = labels["label"].values != ""
    doubtful = doubtful_frames(posterior)
    scene = json.loads(posterior.attrs["scene"])
    verdict = findings(posterior)
    if named.any():
        verdict.append(f"{(probability[named] >= DOUBT).mean():.1%} of the names are over {DOUBT:.0%} sure.")
    verdict.append(f"{len(doubtful):,} frames have a verdict that is under {DOUBT:.0%} sure.")
    if unsettled := int((~marginals["converged"].values.astype(bool)).sum()):
        verdict.append(f"Loopy propagation did not converge in {unsettled:,} frames.")
    pictures = [as_image(plot_timeline(posterior), "The evidence for a body, and each part's chance of being seen.")]
    pictures.append(as_image(plot_frame(posterior), "The frame that most surely holds a body."))
    seen = (1 - marginals["missing"].values).sum((0, 1), float) / max(float(marginals["present"].sum()), 1e-9)
    linked = marginals.sizes["tracklet"] < (labels["tracklet"].values >= 0).sum()
    worst = tuple(as_image(plot_frame(posterior, frame), f"Frame {frame}.") for frame in doubtful["frame"][:2])
    sections = [Section("Doubtful frames", "The most expected mistakes come first.", doubtful.head(MOST_ROWS), worst)]
    if linked:
        note = "Tracklets whose name is in doubt, those with the most expected mistakes first."
        sections.insert(0, Section("Spans to check by hand", note, doubtful_spans(posterior).head(4 * MOST_ROWS)))
    phases = "Each phase, with ellipses of two deviations."
    return Page(
        title=f"Labels for {posterior.attrs['source']}",
        verdict=[*verdict, f"A frame has about {scene['clutter']:.1f} points of clutter."],
        pictures=pictures,
        sections=sections,
        widget=player(posterior, fitted, questions(posterior)) if fitted.dimensions == 3 else "",
        model=as_image(plot_phases(fitted), phases) if fitted.has_globals else None,
        estimates=pd.DataFrame({"part": fitted.parts, "share of bodies in which it is seen": seen}),
    )
