"""One version's trouble in getting ready holds up no other."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shepherd.images.engine import PULLS_AT_ONCE
from tests.fixtures.node import on_docker, write_puppet
from tests.fixtures.support import until


def test_version_with_nothing_to_install_starts_while_many_installs_hang(serve, index):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node = serve(environment={"UV_HTTP_TIMEOUT": "3000"})
        jobs = []
        for number in range(20):
            folder = write_puppet(node.models / node.model / f"slow{number}", "slow")
            address = f"http://127.0.0.1:{silent.getsockname()[1]}/wool-{number % 3}-py3-none-any.whl"
            (folder / "requirements.txt").write_text(f"wool @ {address}")
            jobs.append(node.submit(f"slow{number}"))
        assert node.run("1")["state"] == "done"
        assert {node.job(job)["state"] for job in jobs} == {"queued"}


class _Stalling(BaseHTTPRequestHandler):
    """A registry that has every tag, and lets no pull end."""

    def do_HEAD(self):
        if "/manifests/sha256:" in self.path and self.headers["User-Agent"].startswith("docker/"):
            self.server.pulls.add(self.path)
            self.server.released.wait()
            return
        self.send_response(200)
        self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(self.path.encode()).hexdigest()}")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def stalling_registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Stalling) as server:
        server.pulls, server.released = set(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_version_with_nothing_to_pull_starts_while_many_pulls_hang(serve, docker_client, stalling_registry):
    node = serve(
        pools={"cpu": {"type": "bare"}, "boxed": {"type": "docker"}},
        registry={"url": f"http://127.0.0.1:{stalling_registry.server_port}"},
    )
    jobs = [node.submit(f"slow{number}") for number in range(20)]
    until(lambda: len(stalling_registry.pulls) >= PULLS_AT_ONCE)
    assert node.run("1")["state"] == "done"
    assert {node.job(job)["state"] for job in jobs} == {"queued"}


@on_docker
def test_parked_container_that_is_paused_is_replaced(serve, docker_client):
    node = serve(pool={"parked": 1})
    for version in "12":
        node.predict(version)
    [parked] = (
        each for each in node.containers(docker_client) if each["Labels"]["shepherd.model"].endswith(":1")
    )
    docker_client.api.pause(parked)
    job = node.run("1")
    assert (job["state"], job["attempts"]) == ("done", 1)
    assert "is paused" in node.log()
    until(lambda: parked["Id"] not in {each["Id"] for each in node.containers(docker_client)})
