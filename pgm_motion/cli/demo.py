"""The work of `demo`, through the same Python interface that users have."""

from pathlib import Path

import pgm_motion as pgm
from pgm_motion.data.delimited_writer import write_delimited
from pgm_motion.data.files import replacing
from pgm_motion.data.netcdf import write_netcdf

TRAINING_PEOPLE = 5


def run_demo(folder: Path, seed: int) -> list[str]:
    """Learn from some simulated walkers, label another among clutter, and return the lines to print."""
    first = seed * (TRAINING_PEOPLE + 1)
    walks = [pgm.models.walker(person=first + number) for number in range(TRAINING_PEOPLE)]
    display = pgm.models.among_clutter(pgm.models.walker(120, person=first + TRAINING_PEOPLE), seed=seed)
    fitted = pgm.fit(pgm.models.Body(), walks, seed=seed)
    posterior = pgm.infer(fitted, display, seed=seed)
    table = pgm.posterior.labeled_points(posterior, display)

    fitted.save(folder / "walker.nc")
    write_netcdf(posterior, folder / "posterior.nc")
    write_delimited(walks[0].table, folder / "training.csv")
    write_delimited(display.table.drop(columns="label"), folder / "points.csv")
    write_delimited(table, folder / "labeled.csv")
    movemes = pgm.fit(pgm.models.Movemes(duration=0.25, movemes=4), walks, seed=seed)
    segments = pgm.infer(movemes, walks[0])
    seconds = pgm.posterior.bouts(segments)["seconds"].median()
    figures = {"frame": pgm.posterior.plot_frame(posterior), "phases": pgm.posterior.plot_phases(fitted)}
    for name, figure in (figures | {"movemes": pgm.posterior.plot_trajectories(segments)}).items():
        with replacing(folder / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=110)
    pgm.posterior.animate(posterior, folder / "walker.gif", frames=display.frames[::2].tolist())

    named, joints = table["label"] != "", table["input_label"] != ""
    right = (named & (table["label"] == table["input_label"])).sum()
    frames = len(display.frames)
    return [
        f"Learned {len(fitted.parts)} joints in {len(fitted.weights)} phases from {len(walks)} simulated walkers.",
        f"Labeled another in {frames} frames, each with {joints.sum() // frames} joints "
        f"among {(~joints).sum() // frames} clutter points:",
        f"  recall     {right / joints.sum():.3f}  (joints that got their name)",
        f"  precision  {right / max(1, named.sum()):.3f}  (names that were right)",
        f"A stride divides into {len(movemes.names)} movemes of {seconds:.2f} s.",
        f"Wrote frame.png, phases.png, movemes.png and walker.gif, with the data, to {folder}",
    ]
