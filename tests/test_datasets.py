import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

import pgm_motion as pgm
from pgm_motion.datasets import EXAMPLES, Example, fetch
from pgm_motion.plumbing.files import digest

CONTENT = b"frame,x,y\n0,1,2\n"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (tmp_path / "served.csv").write_bytes(CONTENT)
    monkeypatch.setitem(EXAMPLES, "tables/one.csv", Example("served.csv", hashlib.sha256(CONTENT).hexdigest(), "us"))
    monkeypatch.setenv("PGM_MOTION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PGM_MOTION_DATA", raising=False)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_example_is_fetched_once(mirror, tmp_path):
    path = fetch("tables/one.csv", mirror=mirror)
    (tmp_path / "served.csv").unlink()
    assert fetch("tables/one.csv", mirror=mirror) == path and pgm.read(path).table["y"].tolist() == [2]


def test_other_content_is_refused_and_not_kept(mirror, tmp_path):
    (tmp_path / "served.csv").write_text("something else")
    with pytest.raises(pgm.InputError, match="SHA256"):
        fetch("tables/one.csv", mirror=mirror)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_data_folder_overrides_the_mirror(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("PGM_MOTION_DATA", str(tmp_path))
    with pytest.raises(pgm.InputError, match="does not exist"):
        fetch("tables/one.csv", mirror=mirror)


@pytest.mark.parametrize("name", list(EXAMPLES))
def test_the_hashes_are_those_of_the_real_files(data, name):
    assert fetch(name) == data / name and digest(data / name) == EXAMPLES[name].sha256
