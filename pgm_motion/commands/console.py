"""What commands print."""

from collections.abc import Iterable

import typer

from pgm_motion.errors import InputError


def complain(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {' '.join(str(message).split())}", err=True)


def finish(outcomes: Iterable[str | InputError], scheduler: str | None) -> None:
    """Print each as it comes. One bad file does not stop the others, but the command then fails."""
    from pgm_motion.plumbing.workers import cluster

    failed = False
    with cluster(scheduler):
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                complain("error", outcome)
                failed = True
            else:
                typer.echo(outcome)
    raise typer.Exit(failed)
