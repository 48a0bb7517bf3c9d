"""The options that several commands have. Importing them is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer


def path_option(help_text: str, *names: str) -> Any:
    """It is taken as text, since a `Path` would lose the final slash that makes it a folder."""
    return typer.Option(*names, metavar="PATH", help=help_text)


Output = Annotated[str, path_option("The file to write, or a folder/ for it.", "-o", "--output")]
Tables = Annotated[str, path_option("A table; a folder for several files.", "-o", "--output")]
Posterior = Annotated[str | None, path_option("Also write the posterior, as NetCDF.")]
Overlay = Annotated[str | None, path_option("Also draw the result on the video, as .mp4.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that this command did not write, or that were changed.")
]
Units = Annotated[
    str | None, typer.Option(metavar="mm|cm|m", help="What the input's lengths are in, if C3D or TRC needs it said.")
]
Fps = Annotated[float | None, typer.Option(help="Frames a second, for files without times.")]
Up = Annotated[str | None, typer.Option(metavar="x|y|z|-y|...", help="The vertical of 3D poses.")]
ArenaFile = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Zones and objects, with a scale.")]
Device = Annotated[str, typer.Option(metavar="cpu|cuda", help="For the recipes of `label` that pass messages.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Dask cluster.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
