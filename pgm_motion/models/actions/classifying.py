"""The work of `classify`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pgm_motion.commands.batch import Outcome
from pgm_motion.commands.outputs import Writer
from pgm_motion.commands.places import Options, Wish, placed
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.netcdf import write_netcdf
from pgm_motion.errors import InputError
from pgm_motion.models.actions.action_family import FAMILY
from pgm_motion.models.actions.action_results import action_timeline, action_tree, class_table
from pgm_motion.models.actions.fitted_actions import FittedActions
from pgm_motion.models.actions.scanning import match_each
from pgm_motion.plumbing import progress
from pgm_motion.vision.clips import clips_in
from pgm_motion.vision.video import check_video_name

USUAL_NAMES = {"table": "actions.csv", "timeline": "timeline.csv", "posterior": "actions.nc", "overlay": "overlay.mp4"}


def classify_clips(
    writer: Writer, fitted: FittedActions, model: Path, sources: list[str], options: Options, seed: int
) -> Iterator[Outcome]:
    """A bad clip gets an error and no row."""
    files = clips_in(sources)
    job = placed(writer, options, Wish([Path(source) for source in sources], USUAL_NAMES))._replace(sets_aside=True)
    outputs = job.outputs
    if "overlay" in outputs:
        check_video_name(outputs["overlay"])
        if len(files) > 1:
            raise InputError("--overlay takes one video")
    with writer.writing(job, [model, *map(Path, files)]) as scratch:
        with progress.shown():
            outcomes = match_each(fitted, files)
        matches = {file: outcome for file, outcome in outcomes.items() if not isinstance(outcome, InputError)}
        errors = [outcome for outcome in outcomes.values() if isinstance(outcome, InputError)]
        yield from errors[: None if matches else -1]
        if not matches:
            raise errors[-1]
        posterior = FAMILY.without_training_score(action_tree(fitted, matches, None, seed), fitted, list(matches))
        classes = class_table(posterior)
        write_delimited(classes, scratch["table"])
        if "timeline" in scratch:
            write_delimited(action_timeline(posterior), scratch["timeline"])
        if "posterior" in scratch:
            write_netcdf(posterior, scratch["posterior"])
        if "overlay" in scratch:
            from pgm_motion.models.presenting import write_overlay  # Matplotlib is slow to import

            with progress.shown():
                write_overlay(posterior, files[0], scratch["overlay"])
    counts = Counter(classes["action"]).most_common()
    yield f"Wrote {outputs['table']}: {', '.join(f'{count} {name}' for name, count in counts)}."
