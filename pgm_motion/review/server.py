"""The review's local server. Only a page that has its token can read or change anything."""

import secrets
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson
import xarray as xr
from flask import Flask, Response, abort, request, send_from_directory

from pgm_motion import posterior
from pgm_motion.commands.outputs import Writer
from pgm_motion.data.matching import Matcher
from pgm_motion.errors import InputError, attempt
from pgm_motion.folders import absolute
from pgm_motion.models.family import open_saved
from pgm_motion.review.item import Item, records
from pgm_motion.review.markers import Trial
from pgm_motion.review.movemes import Ethogram
from pgm_motion.vision.folders import clips_in

LOOPBACK = ("127.0.0.1", "localhost")
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"


def open_session(source: Path, videos: Sequence[Path] = ()) -> list[Item]:
    """A posterior, or those in a folder. Each video goes with the keypoints that were tracked in it, by name."""
    session: list[Item] = []
    for path in sorted(source.rglob("*.nc")) if source.is_dir() else [source]:
        saved = attempt(open_saved, path) if source.is_dir() else open_saved(path)
        if isinstance(saved, xr.DataTree) and saved.attrs.get("kind", "body") in ("body", "movemes"):
            if "labels" in saved.children:
                session.append(Trial(path, saved, session))
            if "segments" in saved.children:
                animals = saved.children["segments"].sizes["individual"]
                session += [Ethogram(path, saved, session, animal) for animal in range(animals)]
    if not session:
        raise InputError(f"{source} has no posterior of a body or of movemes; write one with --posterior")
    ethograms = [item for item in session if isinstance(item, Ethogram)]
    tracked_in = _videos_of(list(dict.fromkeys(item.posterior.attrs["source"] for item in ethograms)), clips_in(videos))
    for item in ethograms:
        if video := tracked_in.get(item.posterior.attrs["source"]):
            item.show(video)
    return session


def _videos_of(sources: list[str], clips: list[str]) -> dict[str, Path]:
    """One video for one recording may have any name."""
    if len(clips) == len(sources) == 1:
        return {sources[0]: Path(clips[0])}
    videos: dict[str, Path] = {}
    for clip, source in Matcher(sources, "--video").sources_of(str(absolute(Path(clip))) for clip in clips).items():
        if source in videos:
            raise InputError(f"--video: both {videos[source]} and {clip} could be {source}'s; give only one")
        videos[source] = Path(clip)
    return videos


def review_app(session: list[Item], token: str, *, overwrite: bool = False) -> Flask:
    writer = Writer("review", overwrite)
    app = Flask(__name__)
    one_at_a_time = threading.Lock()

    @app.before_request
    def guard() -> None:
        is_local = urlsplit(f"//{request.host}").hostname in LOOPBACK
        if not is_local or request.origin not in (None, f"http://{request.host}"):
            abort(403)
        has_token = secrets.compare_digest(request.headers.get("X-Token", "").encode(), token.encode())
        if request.endpoint not in ("page", "static", "viewer") and not has_token:
            abort(403)

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers.update({"Content-Security-Policy": _POLICY, "Cache-Control": "no-store"})
        if request.path.endswith(".js"):  # Windows may call it plain text, which no browser runs as a module
            response.mimetype = "text/javascript"
        return response

    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    def complain(error: Exception) -> tuple[Response, int]:
        return _json({"error": str(error)}), 400

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/viewer/<name>")
    def viewer(name: str) -> Response:
        return send_from_directory(Path(posterior.__file__).with_name("viewer"), name)

    @app.get("/api/items")
    def items() -> Response:
        with one_at_a_time:
            listed = [
                {"id": n, "name": item.name, "kind": item.kind, "doubt": item.doubt()} for n, item in enumerate(session)
            ]
        return _json(sorted(listed, key=lambda row: (row["kind"], -row["doubt"])))

    def item_of(number: int) -> Item:
        return session[number] if number < len(session) else abort(404)

    @app.get("/api/<int:number>/arrays")
    def arrays(number: int) -> Response:
        return Response(item_of(number).arrays(), mimetype="application/octet-stream")

    @app.get("/api/<int:number>/pictures/<int:reel>")
    def pictures(number: int, reel: int) -> Response:
        return Response(item_of(number).pictures(reel), mimetype="image/jpeg")

    @app.post("/api/<int:number>/<any(state, answer, undo, redo, save):action>")
    def act(number: int, action: str) -> Response:
        item = item_of(number)
        with one_at_a_time:
            if action in ("answer", "undo", "redo"):
                getattr(item, action)(request.json)
            saved = [str(path) for path in item.save(writer)] if action == "save" else []
            return _json(
                item.state() | {"answers": records(item.own_answers()), "undone": len(item.undone), "saved": saved}
            )

    return app


def _json(value: Any) -> Response:
    return Response(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY), mimetype="application/json")
