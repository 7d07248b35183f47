"""The local copy of event files, against a server that plays a node at its most awkward."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from shepherd.cli.tensorboard.event_files import EventFiles
from shepherd.client import Client, Unreachable


@pytest.fixture
def rig(tmp_path):
    rig = SimpleNamespace(
        files={}, ranges=[], warnings=[], obeys_ranges=True, cut=None, copy=tmp_path / "copy"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, name = 200, unquote(self.path).partition("/out/")[2]
            listing = [{"name": name, "size": len(content)} for name, content in rig.files.items()]
            body = rig.files[name] if name else json.dumps({"run": "1", "files": listing}).encode()
            if name and rig.obeys_ranges:
                rig.ranges.append(self.headers["Range"])
                status, body = 206, body[int(self.headers["Range"][6:].split("-")[0]) :]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: rig.cut] if name else body)

    rig.copy.mkdir()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{server.server_port}", patience=0) as client:
            rig.events = EventFiles(client, "job", "", rig.copy, rig.warnings.append)
            yield rig
        server.shutdown()


def test_only_new_bytes_are_fetched_even_after_a_break(rig):
    rig.files, rig.cut = {"tfevents": b"abcd", "weights.bin": b"large"}, 1
    with pytest.raises(Unreachable):
        rig.events.update()
    rig.cut = None
    for content in (b"abcd", b"abcd", b"abcdef"):
        rig.files["tfevents"] = content
        rig.events.update()
    assert rig.ranges == ["bytes=0-3", "bytes=1-3", "bytes=4-5"]
    rig.files["tfevents"], rig.obeys_ranges = b"abcdefgh", False
    rig.events.update()
    assert [file.read_bytes() for file in rig.copy.iterdir()] == [b"abcdefgh"]


def test_a_file_that_shrinks_is_copied_afresh(rig):
    for content in (b"abcd", b"xy"):
        rig.files["tfevents"] = content
        rig.events.update()
    assert (rig.events.generation, (rig.copy / "tfevents").read_bytes()) == (1, b"xy")


def test_names_cannot_lead_out_of_the_folder(rig, tmp_path):
    rig.files = dict.fromkeys(["../tfevents", f"{tmp_path}/tfevents", "a/../../tfevents", "a/tfevents"], b"x")
    rig.events.update()
    rig.events.update()
    assert list(tmp_path.rglob("tfevents")) == [rig.copy / "a/tfevents"]
    assert len(rig.warnings) == 3
