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
