"""A node that has no power over other users' files, and a task that runs as another user."""

import os
import shutil
import signal

import pytest

from tests.fixtures.support import missing, until
from tests.tasks.rig import TaskNode, graph, writing_graphs

SECRETIVE = f"""
os.umask(0o077)
(out / "closed/deeper").mkdir(parents=True)
(out / "closed/deeper/weights").write_bytes((job / "in/input").read_bytes())
(out / "closed/link").symlink_to("/etc/hostname")
(job / "litter").mkdir()
(job / "litter/file").write_text(Path("/run/secrets/TOKEN").read_text())
{writing_graphs(graph([1]))}
result(os.getuid())
"""


class HumbleNode(TaskNode):
    def command(self, *options):
        """Root without its capabilities is bound by owners and modes, as any user is."""
        humbly = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
        return [*humbly, *super().command(*options)]


@pytest.fixture(scope="module")
def node(start, variant):
    if not shutil.which("setpriv"):
        missing("setpriv")
    with start({"stranger": {"secrets": {"TOKEN": "secret"}}}, HumbleNode) as node:
        variant("stranger", User="4321:4321")
        yield node


def test_the_node_takes_and_removes_private_files_even_after_it_was_killed(node, docker_client):
    code = SECRETIVE + 'if os.environ["SHEPHERD_ATTEMPT"] == "1": gate("never")'
    job = node.begin(code, "stranger", data=b"w" * 2**20)
    node.reach(job, "never")
    node.stop(signal.SIGKILL)
    until(lambda: not node.containers(docker_client))

    job = node.start().wait(job)
    assert (job["state"], job["attempts"]) == ("done", 2)
    assert node.outputs(job) == {"closed/deeper/weights": b"w" * 2**20, "output": b"4321"}
    reply = node.get(f"/v1/jobs/{job['id']}/graphs")
    assert (reply.json(), reply.headers.get("Shepherd-Note")) == ([graph([1])], None)
    until(lambda: not node.litter())
    assert node.containers(docker_client) == []


def test_a_node_that_stops_leaves_nothing_of_a_running_task(node, docker_client):
    node.reach(node.begin(SECRETIVE + 'gate("never")', "stranger"), "never")
    assert node.stop() == 0
    assert not (node.data / "scratch").exists()
    assert node.containers(docker_client) == []
