"""The names in a recording, as observations of its tracklets."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from pgm_motion.data.recording import Recording
from pgm_motion.errors import InputError
from pgm_motion.models.body.tracklets.linking import Tracklets
from pgm_motion.models.labeled.labels import NO_PART
from pgm_motion.models.scene import MAX_BODIES
from pgm_motion.ops.indices import MISSING


@dataclass(frozen=True, eq=False)
class Kept:
    """Each distinct name has a number. MISSING stands for none."""

    of_point: np.ndarray  # as the recording has it
    of_tracklet: np.ndarray
    subject: np.ndarray  # (name,), numbered among those that have a part
    part: np.ndarray  # (name,), or MISSING for one that the model does not know
    subject_names: list[str]

    @property
    def subjects(self) -> int:
        return int(self.subject.max(initial=MISSING)) + 1

    def observe(self, probability: np.ndarray, parts: int) -> np.ndarray:
        """Make (tracklet, name) probabilities certain where a name is kept, and return those tracklets.

        Each subject is the identity that the probabilities most take it for.
        """
        tracklets = np.flatnonzero(self.of_tracklet != MISSING)
        subject = self.subject[self.of_tracklet[tracklets]]
        part = self.part[self.of_tracklet[tracklets]]
        shares = probability[tracklets, :-1].reshape(len(tracklets), probability.shape[1] // parts, parts).sum(2)
        votes = (subject == np.arange(self.subjects)[:, None]) @ shares
        identity = np.append(linear_sum_assignment(votes, maximize=True)[1], MISSING)[subject]
        probability[tracklets] = 0
        probability[tracklets, np.where(part == MISSING, -1, identity * parts + part)] = 1
        return tracklets


def names_in(recording: Recording, rows: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """The number of each row's name, or MISSING; and the `individual` and `label` of each number."""
    table = recording.table.reindex(columns=["individual", "label"], fill_value="").iloc[rows]
    subject, subjects = pd.factorize(table["individual"], use_na_sentinel=False)
    label, labels = pd.factorize(table["label"], use_na_sentinel=False)
    is_named = np.asarray(pd.notna(labels) & (labels != ""))[label]
    numbers = np.full(len(rows), MISSING, np.int32)
    numbers[is_named], codes = pd.factorize((subject * len(labels) + label)[is_named])
    names = {"individual": np.asarray(subjects, object)[codes // len(labels)]}
    return numbers, pd.DataFrame(names | {"label": np.asarray(labels, object)[codes % len(labels)]}).fillna("")


def keep_names(recording: Recording, tracklets: Tracklets, parts: list[str]) -> tuple[Tracklets, Kept]:
    """Cut the tracklets where their names change. A name runs on along its tracklet until another point has it."""
    frames = tracklets.frames
    of_point, names = names_in(recording, frames.rows)
    is_clutter = np.append(names["label"] == NO_PART, False)[of_point]
    of_point = np.where(is_clutter, len(names) + tracklets.of_point, of_point)  # no two of those are one marker
    frame = frames.frame_of_point
    if (twice := _shared(frame, of_point)).any():
        label = names["label"][of_point[twice][0]]
        raise InputError(f"{recording.name}: frame {recording.frames[frame[twice][0]]} has two points named {label!r}")
    given = pd.Series(of_point).mask(of_point == MISSING)
    carried = given.groupby(tracklets.of_point).ffill().groupby(tracklets.of_point).bfill()
    name = carried.fillna(MISSING).to_numpy(np.int32, copy=True)
    pieces = tracklets.cut(name)[0].of_point
    clashing = np.isin(pieces, pieces[_shared(frame, name)])
    name[clashing] = of_point[clashing]
    cut = tracklets.cut(name)[0]
    of_tracklet = np.empty(len(cut), np.int32)
    of_tracklet[cut.of_point] = name
    part = pd.Index(parts).get_indexer(names["label"])
    subject = _subjects(names["individual"].where(part != MISSING), part)
    subject_names = [str(names["individual"][subject == number].max()) for number in range(subject.max(initial=-1) + 1)]
    padding = (0, len(tracklets) * int(is_clutter.any()))
    subject, part = (np.pad(values, padding, constant_values=MISSING) for values in (subject, part))
    return cut, Kept(of_point, of_tracklet, subject, part, subject_names)


def with_numbered_subjects(kept: Kept) -> Kept:
    """A person's answers call each subject by the number that it was shown with."""
    if not all(name.isdecimal() and int(name) < MAX_BODIES for name in kept.subject_names):
        return kept
    return replace(kept, subject=np.array([*map(int, kept.subject_names), MISSING])[kept.subject])


def _subjects(individual: pd.Series, part: np.ndarray) -> np.ndarray:
    """A name typed without its subject is that of the only one."""
    if individual.mask(individual == "").nunique() == 1 and not pd.Series(part[part != MISSING]).duplicated().any():
        return np.where(part == MISSING, MISSING, 0)
    return pd.factorize(individual)[0]


def _shared(frame: np.ndarray, name: np.ndarray) -> np.ndarray:
    """The points whose name another in their frame has."""
    return pd.Series(frame * (int(name.max(initial=0)) + 2) + name).duplicated(keep=False).to_numpy() & (
        name != MISSING
    )
