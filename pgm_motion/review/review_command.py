"""The command `review`. It imports what it needs when it runs, so that `--help` is instant."""

import logging
import secrets
import webbrowser
from pathlib import Path
from typing import Annotated

import typer


def review(
    source: Annotated[Path, typer.Argument(metavar="POSTERIOR|FOLDER", help="From a command's --posterior.")],
    video: Annotated[
        list[Path] | None, typer.Option(metavar="FILE|FOLDER", help="The videos that the keypoints were tracked in.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any that is free.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
    overwrite: Annotated[
        bool, typer.Option(help="Let Save replace files that were changed since it wrote them.")
    ] = False,
) -> None:
    """Look at results in the browser, answer the model's questions, and save the corrected result."""
    from werkzeug.serving import make_server

    from pgm_motion.review.server import LOOPBACK, open_session, review_app

    token = secrets.token_urlsafe()
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    app = review_app(open_session(source, video or ()), token, overwrite=overwrite)
    server = make_server(LOOPBACK[0], port, app, threaded=True)
    address = f"http://{LOOPBACK[0]}:{server.port}/#{token}"
    typer.echo(f"Reviewing at {address}\nAnswers are kept as you give them. Press Ctrl+C to stop.")
    if browser:
        webbrowser.open(address)
    server.serve_forever()
