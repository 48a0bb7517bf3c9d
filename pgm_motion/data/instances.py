"""Giving identities to animals that a tracker found frame by frame, or in fragments of track."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from pgm_motion.data.recording import Recording, individuals_of

UNTRACKED = "untracked_"  # and then an instance's place in its frame's list, or its identity once it is linked
_UNNAMED_TRACK = re.compile(r"track_?\d+")  # as SLEAP numbers them; a track that someone has named stays as it is
_DECISIVE = 1 / 3
_FAR = 1e12
_ABSENT = -1


def linked(recording: Recording) -> Recording:
    """Join untracked instances and fragments into as many animals as are seen at once, each to the nearest."""
    table = recording.table
    tracks = individuals_of(table)
    is_untracked = np.array([track.startswith(UNTRACKED) for track in tracks])
    is_unnamed = is_untracked | [bool(_UNNAMED_TRACK.fullmatch(track)) for track in tracks]
    instances = table.groupby(["frame", pd.Index(tracks).get_indexer(table["individual"])])
    middles = instances[["x", "y"]].median()
    moment = middles.index.codes[0].astype(int)
    track = middles.index.get_level_values(1).to_numpy()
    if np.bincount(moment).max() == len(tracks) and (len(tracks) == 1 or not is_untracked.any()):
        return recording
    fragment = np.where(is_untracked[track], len(tracks) + np.arange(len(track)), track)
    animal = _Linker(moment, middles.to_numpy(float)).animals(fragment, is_unnamed[track])
    first_track = pd.Series(track).groupby(animal).min().sort_values(kind="stable")
    numbers = is_untracked[first_track].cumsum() - 1
    names = [
        f"{UNTRACKED}{n}" if is_untracked[own] else tracks[own] for n, own in zip(numbers, first_track, strict=True)
    ]
    codes = first_track.index.get_indexer(pd.Index(animal))[instances.ngroup()]
    return replace(recording, table=table.assign(individual=pd.Categorical.from_codes(codes, pd.Index(names))))


def undoes_leaps(before: Recording, after: Recording) -> bool:
    """Whether the animals move far less after a linking, in the frames where it changes who is who."""
    old, new = _distances_moved(before), _distances_moved(after)
    differs = ~np.isclose(old, new)
    return bool(differs.any() and np.median(new[differs] / old[differs]) < _DECISIVE)


def _distances_moved(recording: Recording) -> pd.Series:
    middles = recording.table.groupby(["individual", "frame"], observed=True)[["x", "y"]].median()
    steps = middles.groupby("individual", observed=True).diff()
    return ((steps**2).sum(axis=1) ** 0.5).groupby("frame").sum()


class _Linker:
    """Instances are in the order of their `moment`s. `held` has each animal's instance at each moment."""

    def __init__(self, moment: np.ndarray, places: np.ndarray) -> None:
        self.moment = moment
        self.places = np.vstack([places, [np.nan, np.nan]])  # where an absent one is
        self.held = np.full((np.bincount(moment).max(), moment[-1] + 1), _ABSENT)
        gaps = np.linalg.norm(np.diff(places, axis=0), axis=1)[np.diff(moment) == 0]
        self.stranger = np.median(np.nan_to_num(gaps)) / 2 if len(gaps) else 0.0  # further off, one is someone else

    def animals(self, fragment: np.ndarray, may_join: np.ndarray) -> np.ndarray:
        """Of each instance."""
        fragments = list(pd.Series(fragment).groupby(fragment).indices.values())
        for number, rows in enumerate(rows for rows in fragments if not may_join[rows[0]]):
            self._hold(number, rows)
        starting: dict[int, list[np.ndarray]] = {}
        for rows in (rows for rows in fragments if may_join[rows[0]]):
            starting.setdefault(self.moment[rows[0]], []).append(rows)
        last = np.empty(0, int)
        done = 0
        for start in sorted(starting):
            since = self.held[:, done:start].max(axis=1, initial=_ABSENT)
            since[: len(last)] = np.maximum(since[: len(last)], last)
            last, done = since, start
            self._join(starting[start], last)
        animal, moment = np.nonzero(self.held != _ABSENT)
        return animal[self.held[animal, moment].argsort()]

    def _join(self, fragments: list[np.ndarray], last: np.ndarray) -> None:
        """Each goes on from the free animal that was `last` seen nearest, or else is a further one."""
        distance = cdist(self.places[[rows[0] for rows in fragments]], self.places[last])
        is_busy = np.array([(self.held[:, self.moment[rows]] != _ABSENT).any(axis=1) for rows in fragments])
        distance = np.where(is_busy, _FAR, np.where(np.isnan(distance), self.stranger, distance))
        chosen = dict(zip(*linear_sum_assignment(distance), strict=True))
        for number, rows in enumerate(fragments):
            is_free = number in chosen and not is_busy[number, chosen[number]]
            self._hold(chosen[number] if is_free else len(self.held), rows)

    def _hold(self, animal: int, rows: np.ndarray) -> None:
        if animal == len(self.held):
            self.held = np.pad(self.held, ((0, 1), (0, 0)), constant_values=_ABSENT)
        self.held[animal, self.moment[rows]] = rows
