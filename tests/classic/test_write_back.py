"""A job's bucket, when storage refuses, the node dies, or the client tidies up."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from minio.error import S3Error

from tests.classic.rig import Bucket, ClassicNode, new_id
from tests.fixtures.node import storage_section
from tests.fixtures.support import until


class Refusing(BaseHTTPRequestHandler):
    """Passes requests on to MinIO, but for the writes whose path starts with the server's `refused`."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "PUT" and self.server.refused and self.path.startswith(self.server.refused):
            return self.send_error(507)
        with closing(HTTPConnection(self.server.behind)) as minio:
            minio.request(self.command, self.path, body, dict(self.headers))
            reply = minio.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture(scope="module")
def node(tmp_path_factory, minio):
    node = ClassicNode(tmp_path_factory.mktemp("classic"))
    node.relay = relay = ThreadingHTTPServer(("127.0.0.1", 0), Refusing)
    relay.behind, relay.refused = minio.address, None
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    storage = {**storage_section(minio.settings()), "url": f"127.0.0.1:{relay.server_port}"}
    node.configure(
        storage=storage, sheep={"only": node.bare()}, limits={"queued_jobs": 1, "input_size": 1000}
    )
    try:
        yield node.start()
    finally:
        relay.shutdown()
        relay.server_close()
        node.close()


def test_a_write_back_outlasts_an_outage_and_a_kill_and_writes_the_status_last(node, minio, tmp_path):
    relay = node.relay
    bucket = Bucket(minio, job_id := node.begin(f"await {tmp_path}/go"))
    until(lambda: bucket.status()["status"] == "processing")
    relay.refused = f"/{job_id}/outputs/output"
    (tmp_path / "go").touch()
    assert node.wait(job_id)["state"] == "done"
    until(lambda: "It will be tried again" in node.log())
    assert bucket.status()["status"] == node.get(f"/jobs/{job_id}/status").json()["status"] == "processing"

    node.stop(signal.SIGKILL)
    node.start()
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(lambda: (node.ready(job_id), bucket.status()))
        assert node.get(f"/jobs/{job_id}/result").status_code == 202
        assert not waiter.done()
        relay.refused = None
        answered, written = waiter.result()
    assert answered == written
    assert (written["status"], bucket.get("outputs/output")) == (
        "done",
        f"AWAIT {tmp_path}/GO".upper().encode(),
    )


def test_a_run_never_starts_under_the_write_back_of_the_last(node, minio):
    bucket = Bucket(minio, job_id := new_id())
    node.relay.refused = f"/{job_id}/outputs/output"
    first = node.wait(node.begin("old", job_id))
    bucket.put("inputs/input", b"new")
    with ThreadPoolExecutor() as threads:
        again = threads.submit(lambda: until(lambda: node.start_job(job_id).ok))
        assert node.get(f"/jobs/{job_id}/result").status_code == 202
        assert node.job(job_id) == first
        node.relay.refused = None
        again.result()
    assert node.ready(job_id) == bucket.status()
    assert bucket.get("outputs/output") == b"NEW"


def test_a_refused_job_leaves_its_id_free_and_its_last_run_alone(node, minio, tmp_path):
    finished = node.finish("x")
    running = node.begin(f"await {tmp_path}/go")
    until(lambda: "working on" in node.job_log(running))
    queued = node.begin("x", version="1.10")
    job_id = new_id()
    assert node.start_job(job_id, "x").status_code == 429
    assert node.start_job(finished).status_code == 429
    assert Bucket(minio, finished).status()["status"] == "done"
    (tmp_path / "go").touch()
    node.ready(queued)

    assert node.start_job(job_id, "x" * 1001).status_code == 413
    node.relay.refused = f"/{node.config['storage']['bucket']}/"
    reply = node.start_job(job_id, "x")
    node.relay.refused = None
    assert (reply.status_code, reply.headers["Retry-After"], list(reply.json())) == (503, "5", ["message"])
    node.finish("x", job_id=job_id)


def test_a_bucket_that_its_client_has_removed_stays_removed(node, minio, tmp_path):
    bucket = Bucket(minio, job_id := node.begin(f"await {tmp_path}/go"))
    until(lambda: bucket.status()["status"] == "processing")

    def removed():
        for key in bucket.names():
            minio.client.remove_object(job_id, key)
        try:
            minio.client.remove_bucket(job_id)
        except S3Error as error:  # The node may write the status once more, when it sees the job start.
            if error.code != "BucketNotEmpty":
                raise
        return not minio.client.bucket_exists(job_id)

    until(removed)
    (tmp_path / "go").touch()
    assert node.ready(job_id)["status"] == "done"
    assert not minio.client.bucket_exists(job_id)
    assert node.start_job(job_id).status_code == 400
