"""Webhooks, against a receiver that checks them with the Standard Webhooks library."""

import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from tests.fixtures.support import until

SECRET = "whsec_Y291bnRpbmctc2hlZXAtYXQtbmlnaHQ="


class Receiver(ThreadingHTTPServer):
    """Answers with `status`; with None, it never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/"
        self.status = 200
        self.calls = []
        self.closing = threading.Event()

    def about(self, job_id):
        return [call for call in self.calls if call["data"]["id"] == job_id]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = Webhook(SECRET).verify(
            self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)
        )
        status = self.server.status
        self.server.calls.append(
            {**event, "path": self.path, "message": self.headers["webhook-id"], "status": status}
        )
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/hooks/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receivers():
    servers = [Receiver(), Receiver()]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield servers
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def dead():
    """The URL of a port that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/"


@pytest.fixture
def node(serve, receivers, dead):
    return serve(webhooks={"allow": [dead, *(server.url for server in receivers)], "secret": SECRET})


def test_every_kind_of_end_is_told_and_a_hanging_or_dead_receiver_holds_up_nothing(node, receivers, dead):
    good, hanging = receivers
    hanging.status = None
    for _ in range(20):
        assert node.predict(webhook=hanging.url).ok
    assert node.predict(webhook=dead).ok
    until(lambda: "(ClientConnectorError). It will be tried again." in node.log())
    hook = good.url + "a?key=b%20c"
    held = node.hold(webhook=hook)
    jobs = [
        node.submit(webhook=hook),
        node.submit(do="fail", webhook=hook),
        node.submit(webhook=hook, after=held),
        held,
    ]
    node.post(f"/v1/jobs/{held}/cancel")
    node.tell("go")
    calls = [until(lambda job=job: good.about(job))[0] for job in jobs]
    assert [call["type"] for call in calls] == ["job.done", "job.failed", "job.failed", "job.cancelled"]
    assert (calls[0]["data"], calls[0]["path"]) == (node.job(jobs[0]), "/hooks/a?key=b%20c")

    refused = node.send("/v1/jobs", webhook=good.url.replace("hooks/", "admin"))
    assert (refused.status_code, refused.json()["code"]) == (400, "webhook_not_allowed")


def test_a_delivery_is_repeated_across_a_kill_and_follows_no_redirect(node, receivers):
    flaky, gone = receivers
    flaky.status, gone.status = 307, 410
    unwanted, job = node.run(webhook=gone.url)["id"], node.run(webhook=flaky.url + "s3cret")["id"]
    until(lambda: len(flaky.calls) >= 2)
    assert node.request("DELETE", f"/v1/jobs/{job}").status_code == 204
    node.stop(signal.SIGKILL)
    flaky.status = 204
    node.start()
    until(lambda: flaky.calls[-1]["status"] == 204)
    assert len({(call["message"], call["path"]) for call in flaky.calls}) == 1
    assert len(gone.about(unwanted)) == 1
    assert "answered 307" in node.log() and "s3cret" not in node.log()
