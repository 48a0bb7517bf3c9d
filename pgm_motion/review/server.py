"""The review's local server. Only a page that has its token can read or change anything."""

import secrets
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import orjson
from flask import Flask, Response, abort, request, send_from_directory

from pgm_motion import posterior
from pgm_motion.commands.outputs import Writer
from pgm_motion.errors import InputError
from pgm_motion.review.item import POINTS_REEL, Json, Reviewable
from pgm_motion.review.opening import open_session

__all__ = ["LOOPBACK", "open_session", "review_app"]

LOOPBACK = ("127.0.0.1", "localhost")
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"


def review_app(session: list[Reviewable], token: str, *, overwrite: bool = False) -> Flask:
    writer = Writer("review", overwrite)
    app = Flask(__name__)
    inferring = threading.Lock()  # recording an answer never waits for it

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
        """Those whose answers have yet to be applied come last."""
        listed: list[Json] = [
            {"id": number, "name": item.name, "kind": item.kind, "doubt": item.doubt()}
            for number, item in enumerate(session)
        ]
        return _json(sorted(listed, key=lambda row: (row["kind"], -(row["doubt"] or 0))))

    def item_of(number: int) -> Reviewable:
        return session[number] if number < len(session) else abort(404)

    @app.get("/api/<int:number>/doubt")
    def doubt(number: int) -> Response:
        with inferring:
            return _json(item_of(number).doubt(may_infer=True))

    @app.get("/api/<int:number>/about")
    def about(number: int) -> Response:
        item = item_of(number)
        return _json(item.about() | {"start": item.frames.start, "stop": item.frames.stop, "reel": POINTS_REEL})

    @app.get("/api/<int:number>/answers")
    def answers(number: int) -> Response:
        return _json(item_of(number).listed())

    @app.post("/api/<int:number>/state")
    def state(number: int) -> Response:
        item = item_of(number)
        with inferring:
            return _json(item.state(request.json.get("individual")) | {"doubt": item.doubt()})

    @app.get("/api/<int:number>/points/<int:reel>")
    def points(number: int, reel: int) -> Response:
        item = item_of(number)
        frames = item.reel(reel, POINTS_REEL)
        rows = item.points(frames).astype("<f8").tobytes() if frames else b""
        return Response(rows, mimetype="application/octet-stream")

    @app.get("/api/<int:number>/pictures/<int:reel>")
    def pictures(number: int, reel: int) -> Response:
        return Response(item_of(number).pictures(reel), mimetype="image/jpeg")

    @app.post("/api/<int:number>/curves")
    def curves(number: int) -> Response:
        item = item_of(number)
        return _json(item.curves(request.json["chosen"], item.span_in(request.json), int(request.json["width"])))

    @app.post("/api/<int:number>/<any(answer, edit, remove, undo, redo):change>")
    def change_answers(number: int, change: str) -> Response:
        item = item_of(number)
        _change(item, change, request.json)
        return _json(item.listed())

    @app.post("/api/<int:number>/save")
    def save(number: int) -> Response:
        with inferring:
            return _json([str(path) for path in item_of(number).save(writer)])

    return app


def _change(item: Reviewable, change: str, given: Json) -> None:
    record = item.record
    match change:
        case "answer":
            item.answer(given)
        case "edit":
            record.replace(given["number"], item.edited(record.rows_of(given["number"]), given))
        case "remove":
            record.replace(given["number"], [])
        case "undo":
            item.undo()
        case "redo":
            record.redo()


def _json(value: Any) -> Response:
    return Response(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY), mimetype="application/json")
