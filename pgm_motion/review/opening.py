"""From a posterior, or a folder of them, to the results under review."""

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from pgm_motion.data.netcdf import checksum
from pgm_motion.data.recording_names import SourceFinder
from pgm_motion.errors import InputError, attempt
from pgm_motion.models.body.reviewed import Reviewed
from pgm_motion.models.family import open_saved
from pgm_motion.models.movemes.fitted_movemes import FittedMovemes
from pgm_motion.plumbing.folders import absolute
from pgm_motion.review.animals.ethogram import Ethogram
from pgm_motion.review.animals.pupil import Pupil
from pgm_motion.review.item import Reviewable
from pgm_motion.review.trials.trial_item import TrialItem
from pgm_motion.vision.clips import clips_in


def open_session(source: Path, videos: Sequence[Path] = ()) -> list[Reviewable]:
    """Each video goes with the keypoints that were tracked in it, by name."""
    session: list[Reviewable] = []
    trials: dict[Path, Reviewed] = {}
    pupils: dict[str, Pupil] = {}
    for path in sorted(source.rglob("*.nc")) if source.is_dir() else [source]:
        saved = attempt(open_saved, path) if source.is_dir() else open_saved(path)
        if isinstance(saved, xr.DataTree) and saved.attrs.get("kind", "body") in ("body", "movemes"):
            if "labels" in saved.children:
                session.append(TrialItem(Reviewed(path, saved, trials)))
            if "segments" in saved.children:
                session.append(Ethogram(path, saved, _pupil_of(path, saved, pupils)))
    if not session:
        raise InputError(f"{source} has no posterior of a body or of movemes; write one with --posterior")
    for pupil in pupils.values() if len(pupils) > 1 else ():
        pupil.suffix = f"_{pupil.mark}"
    ethograms = [item for item in session if isinstance(item, Ethogram)]
    tracked_in = _videos_of(list(dict.fromkeys(item.tracked.source for item in ethograms)), clips_in(videos))
    for item in ethograms:
        if video := tracked_in.get(item.tracked.source):
            item.show(video)
    return session


def _pupil_of(path: Path, posterior: xr.DataTree, pupils: dict[str, Pupil]) -> Pupil:
    if "model" not in posterior.children:
        raise InputError(f"{path} does not hold its model; run `segment --posterior` again")
    mark = "m" + checksum(posterior.children["model"])[:7]
    if mark not in pupils:
        pupils[mark] = Pupil(FittedMovemes.from_tree(posterior.children["model"]), mark)
    return pupils[mark]


def _videos_of(sources: list[str], clips: list[str]) -> dict[str, Path]:
    """One video for one recording may have any name."""
    if len(clips) == len(sources) == 1:
        return {sources[0]: Path(clips[0])}
    videos: dict[str, Path] = {}
    for clip, source in (
        SourceFinder(sources, "--video").sources_of(str(absolute(Path(clip))) for clip in clips).items()
    ):
        if source in videos:
            raise InputError(f"--video: both {videos[source]} and {clip} could be {source}'s; give only one")
        videos[source] = Path(clip)
    return videos
