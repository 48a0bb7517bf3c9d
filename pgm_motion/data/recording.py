"""The one data model: a validated table with a row for each point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgm_motion.data.clock import Clock, agree, clock_of
from pgm_motion.errors import InputError

POSITIONS = ("x", "y", "z")
VELOCITIES = ("vx", "vy", "vz")
NUMERIC_COLUMNS = ("frame", *POSITIONS, *VELOCITIES, "time", "confidence", "modelled", "sd")
COLUMNS = (*NUMERIC_COLUMNS, "track", "label", "individual")
MAX_FRAME_SPAN = 20_000_000
MAX_MAGNITUDE = 1e15
LONG_GAP = 100_000  # frames; shorter gaps cost little to hold
STRAY_SHARE = 1e-3  # of a long gap: so few frames beyond it are a mistake, and not another sitting


def feature_names(dimensions: int, velocity: bool) -> list[str]:
    """The columns that describe a point, positions first."""
    return [*POSITIONS[:dimensions], *(VELOCITIES[:dimensions] if velocity else ())]


def stray_gap(frames: np.ndarray) -> int | None:
    """Among ascending frame numbers, the index of the one before a vast gap with next to nothing on one side."""
    gaps = np.diff(frames)
    if gaps.max(initial=0) <= LONG_GAP:
        return None
    before = int(gaps.argmax())
    return before if min(before + 1, len(gaps) - before) < STRAY_SHARE * gaps[before] else None


def individuals_of(table: pd.DataFrame) -> list[str]:
    """Those that have a row, in the order that their file gives them."""
    seen = table["individual"].dropna().unique()
    return list(seen.sort_values() if isinstance(seen, pd.Categorical) else seen)


@dataclass(frozen=True, eq=False)
class Capture:
    """What a motion-capture file held besides its markers: its start in seconds, and C3D's own share.

    `names` has the subject and label of each named column in order, even if it was never seen.
    """

    start_time: float
    c3d: Any = None
    names: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Recording:
    """Points in frames.

    `table` has the columns `frame`, `x` and `y`, and optionally `z`, `vx`, `vy`, `vz` (per second), `time`, `label`
    (empty for none) and any others. Rows come in any order, and NaN marks a missing value. `name` says in messages
    where the points came from. `extent` is the first and last frame, where those may have no row. `capture` is what
    a motion-capture file held besides its markers, for writing back. `units` is that of its lengths, if it is known.
    """

    table: pd.DataFrame
    name: str = "the recording"
    fps: float | None = None
    extent: tuple[int, int] | None = None
    capture: Capture | None = None
    units: str = ""

    def __post_init__(self) -> None:
        wanted = ["frame", *feature_names(self.dimensions, self.has_velocity), *["z"] * ("vz" in self.table)]
        if missing := [column for column in wanted if column not in self.table]:
            columns = ", ".join(map(str, self.table.columns))
            raise InputError(f"{self.name}: no column {missing[0]!r} (found {columns})")
        if self.table.empty:
            raise InputError(f"{self.name} has no rows")
        if self.fps is not None and not 0 < self.fps < np.inf:
            raise InputError(f"the frame rate must be a positive number, not {self.fps}")
        frame = self.table["frame"].to_numpy()
        if frame.dtype.kind != "i" and (bad := (frame != np.round(frame)) | (np.abs(frame) > MAX_MAGNITUDE)).any():
            raise InputError(f"{self.name}: frame numbers must be whole numbers, and one is {frame[bad][0]:g}")
        first, last = self.extent or (frame.min(), frame.max())
        if last - first >= MAX_FRAME_SPAN:
            span = f"{first:.0f} to {last:.0f}"
            raise InputError(f"{self.name}: frames run from {span}; the limit is {MAX_FRAME_SPAN:,} frames")
        for column in [*wanted[1:], *self.table.columns.intersection(["time"])]:
            if (bad := self.table[column].abs().to_numpy() > MAX_MAGNITUDE).any():
                raise InputError(f"{self.name}: {column} is infinite or absurdly large in frame {frame[bad][0]:.0f}")
        table = self.table if frame.dtype == np.int64 else self.table.astype({"frame": np.int64})
        object.__setattr__(self, "table", table.reset_index(drop=True))

    def __repr__(self) -> str:
        return f"<Recording {self.name!r}: {len(self.table)} points in {len(self.frames)} frames, {self.dimensions}D>"

    @property
    def dimensions(self) -> int:
        return 3 if "z" in self.table else 2

    @property
    def has_velocity(self) -> bool:
        return any(column in self.table for column in VELOCITIES)

    @cached_property
    def frames(self) -> np.ndarray:
        """The numbers of the frames that have a row, ascending."""
        frame = self.table["frame"].to_numpy()
        return np.unique(frame[np.append(True, frame[1:] != frame[:-1])])

    @property
    def parts(self) -> list[str]:
        """The labels in use, in order of appearance."""
        return [name for name in self.table["label"].unique() if name] if "label" in self.table else []

    @property
    def labels(self) -> np.ndarray:
        """Each row's label, empty for none."""
        return self.table["label"].to_numpy(object) if "label" in self.table else np.full(len(self.table), "", object)

    @property
    def span(self) -> tuple[int, int]:
        """The first frame's number and the last's."""
        return self.extent or (int(self.frames[0]), int(self.frames[-1]))

    def rate(self) -> float | None:
        """Frames a second, from the table's times or else `fps`. Gaps in the times do not lower it."""
        return self._clock.rate

    def at_rate(self, fps: float | None) -> "Recording":
        """The recording with this frame rate if it has none. One that contradicts its own is an error."""
        if fps is None:
            return self
        given = replace(self, fps=fps)
        rate = self.fps or given.rate() or fps
        if not agree(rate, fps):
            raise InputError(
                f"{self.name} has {rate:g} frames a second by its own account, not {fps:g}; "
                "leave --fps out, or mend the file's times, which must be in seconds"
            )
        return self if self.fps else given

    @property
    def ticks(self) -> np.ndarray:
        """The place of each of `frames` in even time: its number, plus the frames that jumps in the times have lost."""
        return self.frames[0] + self._clock.ticks

    def even_span(self) -> tuple[int, int]:
        """`span` in ticks, for work that holds every frame of it. That is refused for a stray frame number or time."""
        ticks = self.ticks
        before = stray_gap(ticks)
        if before is not None and not (self.extent and stray_gap(self.frames) == before):
            raise InputError(
                f"{self.name}: {ticks[before + 1] - ticks[before] - 1:,} frames are missing after frame "
                f"{self.frames[before]}; remove the row with a stray frame number or time, or split the file"
            )
        return self.span[0], self.span[1] + int(ticks[-1] - self.frames[-1])

    @cached_property
    def _clock(self) -> Clock:
        counted = self.frames - self.frames[0]
        if "time" not in self.table:
            return Clock(counted, self.fps)
        times = self.table.groupby("frame")["time"].first().to_numpy(float)
        timed = ~np.isnan(times)
        if not timed.any():
            return Clock(counted, self.fps)
        if (backwards := np.diff(times[timed]) < 0).any():
            raise InputError(f"{self.name}: time runs backwards after frame {self.frames[timed][backwards.argmax()]}")
        clock = clock_of(times[timed], self.frames[timed], self.fps)
        lost = np.zeros_like(counted)
        lost[timed] = clock.ticks - (counted[timed] - counted[timed][0])
        return Clock(counted + np.maximum.accumulate(lost), clock.rate)

    @property
    def is_timed(self) -> bool:
        """Whether its source says when it starts."""
        return self.capture is not None or ("time" in self.table and bool(self.table["time"].notna().any()))

    def start_time(self) -> float:
        """Seconds at the first frame of the span. If the source does not say, frame zero is at zero."""
        fps = self.rate() or np.inf
        if "time" in self.table and self.table["time"].notna().any():
            row = self.table["time"].idxmin()
            return float(self.table["time"][row] - (self.table["frame"][row] - self.span[0]) / fps)
        return self.capture.start_time if self.capture else self.span[0] / fps

    def times(self) -> np.ndarray | None:
        """Seconds at each of `frames`, if the table or a frame rate says."""
        if "time" in self.table:
            return self.table.groupby("frame")["time"].first().to_numpy(float)
        return None if self.fps is None else self.start_time() + (self.frames - self.span[0]) / self.fps

    def features(self, names: list[str]) -> np.ndarray:
        """Return (row, feature) for a model on `names`, or say why the points do not suit it."""
        wanted = 3 if "z" in names else 2
        if self.dimensions != wanted:
            raise InputError(f"{self.name} has {self.dimensions}D points, but the model is {wanted}D")
        if missing := [name for name in names if name not in self.table]:
            raise InputError(
                f"{self.name}: no column {missing[0]!r}, and the model uses velocities; "
                "add them, or fit a model declared with velocity = false"
            )
        single = all(self.table[name].dtype == np.float32 for name in names)  # as long C3D trials are
        values = np.empty((len(self.table), len(names)), np.float32 if single else float)
        for column, name in enumerate(names):
            values[:, column] = self.table[name]
        return values

    def poses(self, parts: list[str], names: list[str]) -> np.ndarray:
        """Return the labeled points as (pose, part, feature), with NaN for missing ones.

        Each individual in each frame is one pose, individual by individual. Points with other labels are left out.
        """
        rows, pose, part = self._posed(parts, names)
        poses = np.full((pose.max(initial=-1) + 1, len(parts), len(names)), np.nan)
        poses[pose, part] = rows[names].to_numpy(float)
        return poses

    def pose_frames(self, parts: list[str], names: list[str]) -> np.ndarray:
        """The frame number of each of `poses`."""
        rows, pose, _ = self._posed(parts, names)
        return rows["frame"].groupby(pose).first().to_numpy()

    def _posed(self, parts: list[str], names: list[str]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        if not self.parts:
            raise InputError(
                f"{self.name} has no labeled points: it needs a 'label' column, a column for each part, "
                "or --parts to learn without labels"
            )
        part = pd.Index(parts).get_indexer(self.table["label"])
        used = (part >= 0) & ~np.isnan(self.features(names)).all(1)
        rows = self.table[used]
        keys = [key for key in ("individual", "frame") if key in self.table]
        if (twice := rows.duplicated([*keys, "label"])).any():
            row = rows[twice].iloc[0]
            raise InputError(f"{self.name}: frame {row['frame']} has two points named {row['label']!r}")
        return rows, rows.groupby(keys, dropna=False, observed=True).ngroup().to_numpy(), part[used]
