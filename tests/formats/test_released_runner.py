"""An image keeps the runner that it was built with, and today's node must still work with it.

`runner-1.tar.gz` is that of the first release, and never changes. It was made with
`git archive --format=tar.gz -9 1a488a6 shepherd/__init__.py shepherd/runner`.
"""

import gzip
import os
import tarfile

import pytest

from shepherd.images import build
from shepherd.images.names import RUNNER_FOLDER
from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import until
from tests.formats.capture import KEPT


def copy_released_runner(folder):
    with tarfile.open(KEPT / "runner-1.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    (folder / "__main__.py").write_text("from shepherd.runner.serve import main\n\nmain()\n")


@pytest.fixture
def node(build_model, docker_client, tmp_path, monkeypatch):
    node = Node(tmp_path / "node", f"released-{os.getpid()}")
    monkeypatch.setattr(build, "copy_runner", copy_released_runner)
    tag = build_model(write_puppet(tmp_path / "puppet/1", "1"), node.model, "1")
    files = docker_client.containers.run(
        tag, entrypoint=["ls", f"{RUNNER_FOLDER}/shepherd/runner"], remove=True
    )
    assert b"serve.py" in files and b"calls.py" not in files
    model = {"env": {"MAX_BATCH": 4}, "attempts": 2}
    try:
        yield node.configure(pools={"cpu": {"type": "docker"}}, models={"*": model}).start()
    finally:
        node.close()


def test_an_image_with_the_released_runner_batches_logs_streams_cancels_and_crashes(node):
    first = node.hold()
    queued = [node.submit() for _ in range(4)]
    node.tell("go")
    assert node.result(first)["label"] == "1"
    assert [node.result(job)["batch"] for job in queued] == [queued] * 4

    job = node.run(do="narrate", params={"steps": ["baa"]})["id"]
    assert node.get(f"/v1/jobs/{job}/logs").text == "baa\n"
    assert '{"word": "baa"}' in node.get(f"/v1/jobs/{job}/events").text

    data = gzip.compress(os.urandom(2**21))
    path = f'/v1/predict?model={node.model}&params={{"do": "echo"}}'
    assert node.request("POST", path, data=data, headers={"Content-Encoding": "gzip"}).content == data

    job = node.submit(do="until_cancelled")
    until(lambda: job in node.starts())
    node.post(f"/v1/jobs/{job}/cancel")
    until(lambda: f"1 cancelled {job}" in node.events())

    assert node.result(node.submit(do="exit_once"))["attempt"] == 2
