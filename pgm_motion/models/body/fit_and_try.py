"""Fitting a body to labeled recordings, and trying it on them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.auditing import MOST_LISTED
from pgm_motion.models.body.body_declaration import Body
from pgm_motion.models.body.fitted_body import FittedBody
from pgm_motion.models.body.frames.frame_by_frame import label_recording
from pgm_motion.models.body.frames.pooling import CLUTTER
from pgm_motion.models.body.frames.recipe import Search
from pgm_motion.models.body.lapses import Lapses
from pgm_motion.models.body.learning.supervised import fit_labeled
from pgm_motion.models.body.markers.marker_body import MarkerBody
from pgm_motion.models.body.results.disagreements import doubts
from pgm_motion.models.body.results.trial_tree import trial_tree
from pgm_motion.models.body.trial import TrialJob
from pgm_motion.models.scene import Scene
from pgm_motion.plumbing.progress import steps

TRAINING_SCENE = Scene(unit=1.0)
TRIED = (3, 12)  # recordings, and frames of each, on which a body's lapses are measured
FEW_FRAMES = 1000  # of training, up to which they are measured on unseen frames too
MOST_DOUBTED = 0.25  # of a training file's names: with more, it is the model that does not suit the file


def fit_audited(body: Body, recordings: Sequence[Recording], rng: np.random.Generator) -> FittedBody:
    """Fit a body, and try it on its training data.

    One of markers is fitted again without the names that it doubts. Any other learns how far to trust itself.
    """
    fitted = fit_labeled(body, recordings, rng)
    if not isinstance(fitted, MarkerBody):
        lapses = map(max, _lapses(fitted, recordings), _lapses_on_unseen(fitted.declaration, recordings, rng))
        return replace(fitted, lapses=Lapses(*lapses))
    cleaned = [_cleaned(fitted, recording) for recording in steps(recordings, "Auditing", len(recordings))]
    if all(after is before for after, before in zip(cleaned, recordings, strict=True)):
        return fitted
    with warnings.catch_warnings(action="ignore"):  # the first fit has said it all
        return fit_labeled(body, cleaned, rng)


def _lapses_on_unseen(body: Body, recordings: Sequence[Recording], rng: np.random.Generator) -> Lapses:
    """Few frames can be learned by heart. So fit again without each file's last third, and try the body there."""
    if sum(len(recording.frames) for recording in recordings) > FEW_FRAMES:
        return Lapses()
    early, late = [], []
    for recording in recordings:
        is_late = recording.table["frame"] > np.quantile(recording.frames, 2 / 3)
        early.append(replace(recording, table=recording.table[~is_late]))
        late.append(replace(recording, table=recording.table[is_late]))
    try:
        with warnings.catch_warnings(action="ignore"):  # the first fit has said it all
            lesser = fit_labeled(body, early, rng)
    except InputError:  # too few are left to learn from
        return Lapses()
    return _lapses(lesser, late)


def _lapses(fitted: FittedBody, recordings: Sequence[Recording]) -> Lapses:
    labeled = [recording for recording in recordings if set(recording.parts) & set(fitted.parts)]
    if not labeled:
        return Lapses()
    verdicts = []
    for recording in labeled[:: -(-len(labeled) // TRIED[0])]:
        table = fitted.completed(recording, TRAINING_SCENE).table
        frames = table["frame"][table["label"].isin(fitted.parts)].unique()
        table = table[table["frame"].isin(frames[:: -(-len(frames) // TRIED[1])])]
        sample = replace(recording, table=table)
        labeling = label_recording(
            fitted, sample, Search(), TRAINING_SCENE, single_frames=True, keeps_names=False, draws=0, seed=0
        )
        name = labeling.verdicts.name  # each point is a tracklet of its own
        given = np.where(name == CLUTTER, "", np.array(fitted.parts)[name % len(fitted.parts)])
        probability = labeling.verdicts.probability[np.arange(len(name)), name]
        truth = sample.labels[labeling.tracklets.frames.rows]
        verdicts.append((given, probability, np.where(np.isin(truth, fitted.parts), truth, "")))
    return Lapses.of(*map(np.concatenate, zip(*verdicts, strict=True)))


def _cleaned(fitted: MarkerBody, recording: Recording) -> Recording:
    if not recording.parts:
        return recording
    is_known = recording.table["label"].isin(fitted.parts).to_numpy()
    known = replace(recording, table=recording.table[is_known])
    trial = TrialJob(fitted, known).label()
    if trial is None:
        return recording
    posterior = trial_tree(trial, Search(), with_draws=False)
    doubted = pd.Series(doubts(posterior, known) > 0.5)
    is_unfound = doubted.groupby(known.labels).transform("all")  # which may be the fault of what the model learned
    doubted &= ~is_unfound | (posterior["labels"]["label"].values != "")
    doubted &= ~doubted.groupby(known.labels).transform("all")  # or nothing would be left to learn that part from
    if not 0 < doubted.mean() < MOST_DOUBTED:
        return recording
    table = known.table[doubted]
    spans = table.groupby("label", observed=True)["frame"].agg(["min", "max"])
    listed = ", ".join(
        f"{label} in frames {first} to {last}" for label, first, last in spans[:MOST_LISTED].itertuples()
    )
    more = " and more, which `audit` lists" * (len(spans) > MOST_LISTED)
    warnings.warn(
        f"{recording.name}: left out {len(table):,} points whose names are doubtful: {listed}{more}", stacklevel=2
    )
    is_doubted = np.zeros(len(recording.table), bool)
    is_doubted[is_known] = doubted
    return replace(recording, table=recording.table[~is_doubted])
