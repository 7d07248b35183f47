"""Tasks while Docker is away."""

import pytest

from tests.fixtures.relay import EngineRelay
from tests.fixtures.support import until


@pytest.fixture(scope="module")
def engine(docker_client):
    with EngineRelay() as relay:
        yield relay


@pytest.fixture(scope="module")
def node(start, engine):
    with start({"plain": {"attempts": 1}}, environment=engine.environment) as node:
        yield node


def test_a_task_that_ends_unseen_loses_no_line_and_no_output(node, engine, docker_client):
    job = node.begin('gate("go"); print("unseen"); result(1)')
    node.reach(job, "go")
    engine.cut()
    try:
        node.open(job, "go")
        until(lambda: node.containers(docker_client)[0]["State"] == "exited")
    finally:
        engine.restore()
    assert (node.result(job), node.logs(job)) == (1, "at go\nunseen\n")


def test_a_task_that_cannot_start_waits_and_is_not_charged(node, engine, docker_client):
    first, second = node.begin('gate("never")'), node.begin("result(2)")
    node.reach(first, "never")
    engine.cut()
    try:
        assert node.post(f"/v1/jobs/{first}/cancel").ok
        until(lambda: "Docker" in (node.job(second)["waiting"] or {}).get("detail", ""))
    finally:
        engine.restore()
    assert (node.result(second), node.job(second)["attempts"]) == (2, 1)
    until(lambda: not node.containers(docker_client) and not node.litter())


FILL = """
try:
    with (out / "checkpoint").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
except OSError:
    sys.exit({code})
"""


def test_a_task_that_fills_the_disk_fails_once_and_one_that_finds_it_full_runs_again(disk, start):
    with start({"plain": {}}, data_root=str(disk.path / "data")) as node:
        for code in (1, 0):
            job = node.do(FILL.format(code=code))
            assert (job["state"], job["attempts"], job["outputs"]) == ("failed", 1, [])
            assert "disk" in job["error"]["message"]

        innocent = node.begin('gate("go"); (out / "model").write_bytes(bytes(2**20)); result(1)')
        node.reach(innocent, "go")
        earlier = len(node.log())
        with disk.full():
            node.open(innocent, "go")
            until(lambda: "outage to end: The disk is full.\n" in node.log()[earlier:])
        assert (node.result(innocent), node.job(innocent)["attempts"]) == (1, 1)
