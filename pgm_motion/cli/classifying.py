"""The work of `classify`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pgm_motion as pgm
from pgm_motion import progress
from pgm_motion.cli.batch import attempt
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.files import check_outputs, replacing
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.inference.actions import match_video
from pgm_motion.models import FittedActions
from pgm_motion.posterior.actions import action_tree
from pgm_motion.vision.folders import clips_in
from pgm_motion.vision.video import check_video_name
from pgm_motion.workers import for_workers, spread


def classify_clips(
    fitted: FittedActions, model: Path, sources: list[str], outputs: tuple[Path | None, ...], seed: int
) -> Iterator[str | InputError]:
    """The outputs are the table, the timeline, the posterior and the overlay. A bad clip gets an error and no row."""
    files, (table, timeline, saved, overlay) = clips_in(sources), outputs
    check_outputs([path for path in outputs if path], [model, *map(Path, files)])
    if overlay:
        check_video_name(overlay)
        if len(files) > 1:
            raise InputError("--overlay takes one video")
    with progress.shown():
        outcomes = spread(partial(attempt, match_video, fitted), map(for_workers, files))
        results = dict(zip(files, progress.steps(outcomes, "Classifying", len(files)), strict=True))
    yield from (each for each in results.values() if isinstance(each, InputError))
    if not (found := {file: each for file, each in results.items() if not isinstance(each, InputError)}):
        return
    posterior = action_tree(fitted, found, seed)
    classes = pgm.posterior.class_table(posterior)
    with progress.shown(), ExitStack() as stack:
        if overlay:
            pgm.posterior.write_overlay(posterior, files[0], stack.enter_context(replacing(overlay)))
        if saved:
            write_netcdf(posterior, stack.enter_context(replacing(saved)))
        if timeline:
            write_delimited(pgm.posterior.action_timeline(posterior), stack.enter_context(replacing(timeline)))
        if table:
            write_delimited(classes, stack.enter_context(replacing(table)))
    counts = Counter(classes["action"]).most_common()
    yield f"Wrote {table}: {', '.join(f'{count} {name}' for name, count in counts)}."
