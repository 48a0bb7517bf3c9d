"""The command `demo`."""

from pathlib import Path
from typing import Annotated

import typer

import pgm_motion as pgm
from pgm_motion.commands.options import Overwrite, Seed
from pgm_motion.commands.outputs import Job, Paths, Writer
from pgm_motion.plumbing import progress

TRAINING_PEOPLE = 5
PICTURES = ("frame.png", "phases.png", "movemes.png", "walker.gif")
FILES = (
    *PICTURES,
    "walker.nc",
    "posterior.nc",
    "movemes.nc",
    "markers.nc",
    "training.csv",
    "points.csv",
    "labeled.csv",
)


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder to write to.")] = Path("pgm-motion-demo"),
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Fit and label a simulated walker, print the accuracy, and draw the result."""
    job = Job([], {name: output / name for name in FILES})
    with Writer("demo", overwrite).writing(job) as scratch, progress.shown():
        lines = run_demo(scratch, seed)
    typer.echo(
        "\n".join(
            [
                *lines,
                f"Wrote {', '.join(PICTURES)} and the data to {output}",
                f"To look closer: pgm-motion review {output}",
            ]
        )
    )


def run_demo(files: Paths, seed: int) -> list[str]:
    """Learn from some simulated walkers, label another among clutter, and return the lines to print."""
    from pgm_motion.data.netcdf import write_netcdf  # xarray is slow to import

    first = seed * (TRAINING_PEOPLE + 1)
    walks = [pgm.models.walker(person=first + number) for number in range(TRAINING_PEOPLE)]
    display = pgm.models.among_clutter(pgm.models.walker(120, person=first + TRAINING_PEOPLE), seed=seed)
    fitted = pgm.fit(pgm.models.Body(), walks, seed=seed)
    posterior = pgm.infer(fitted, display, seed=seed)
    table = pgm.posterior.labeled_points(posterior, display)

    fitted.save(files["walker.nc"])
    write_netcdf(posterior, files["posterior.nc"])
    pgm.write(walks[0].table, files["training.csv"])
    pgm.write(display.table.drop(columns="label"), files["points.csv"])
    pgm.write(table, files["labeled.csv"])
    tracked = [pgm.read(walk.table.eval("y = -y").eval("vy = -vy"), fps=walk.fps) for walk in walks]  # y runs down
    movemes = pgm.fit(pgm.models.Movemes(duration=0.25, movemes=4), tracked, seed=seed)
    segments = pgm.infer(movemes, tracked[0])
    write_netcdf(segments, files["movemes.nc"])
    standing = pgm.fit(pgm.models.Body(), pgm.models.marker_trial(1, person=first))
    trial = pgm.models.marker_trial(person=first + 1)
    markers = pgm.infer(standing, trial.table.drop(columns="label").assign(time=trial.table["frame"] / trial.fps))
    write_netcdf(markers, files["markers.nc"])
    named_markers = pgm.posterior.labeled_points(markers)["label"] == trial.labels
    seconds = pgm.posterior.bouts(segments)["seconds"].median()
    figures = {"frame": pgm.posterior.plot_frame(posterior), "phases": pgm.posterior.plot_phases(fitted)}
    figures["movemes"] = pgm.posterior.plot_trajectories(segments)
    for name, figure in figures.items():
        figure.savefig(files[f"{name}.png"], dpi=110)
    pgm.posterior.animate(posterior, files["walker.gif"], frames=display.frames[::2].tolist())

    named = table["label"] != ""
    joints = table["input_label"] != ""
    right = (named & (table["label"] == table["input_label"])).sum()
    frames = len(display.frames)
    return [
        f"Learned {len(fitted.parts)} joints in {len(fitted.weights)} phases from {len(walks)} simulated walkers.",
        f"Labeled another in {frames} frames, each with {joints.sum() // frames} joints "
        f"among {(~joints).sum() // frames} clutter points:",
        f"  recall     {right / joints.sum():.3f}  (joints that got their name)",
        f"  precision  {right / max(1, named.sum()):.3f}  (names that were right)",
        f"From one frame of someone else, {named_markers.mean():.1%} of a 3D trial's markers got their names.",
        f"A stride divides into {len(movemes.names)} movemes of {seconds:.2f} s.",
    ]
