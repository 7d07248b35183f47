"""Readers of logs and events cost a node little memory and no time, however many and however slow."""

import json
import resource
from contextlib import ExitStack

import psutil
import pytest
import requests

from tests.client.rig import open_gate, running_node, steps
from tests.e2e.test_bounds import UNHOARDING, Gauge, MiB
from tests.fixtures.events import connect, follow, next_of, waiters
from tests.fixtures.node import Node, storage_section
from tests.fixtures.support import missing, until

READERS, FOLLOWERS = 500, 5000
LINES, EVENTS = 250_000, 100_000
LOG = "".join(f"{number:063}\n" for number in range(LINES))


def talk(node, *told, **options):
    query = {"model": "talker:1", "params": json.dumps(steps(*told)), **options}
    return node.request("POST", "/v1/jobs", params=query).json()["id"]


@pytest.fixture(scope="module")
def barn(tmp_path_factory, minio, postgres):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 2 * FOLLOWERS:
        missing(f"{2 * FOLLOWERS} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    shared = {"database": postgres.database(), "storage": storage_section(minio.settings())}
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        for name, value in UNHOARDING.items():
            patch.setenv(name, value)
        barn = stack.enter_context(running_node(tmp_path_factory.mktemp("barn"), node="barn", **shared))
        barn.front = Node(tmp_path_factory.mktemp("front")).configure(node="front", pools={}, **shared)
        stack.callback(barn.front.close)
        barn.front.start()
        patch.undo()
        yield barn


@pytest.fixture(scope="module")
def talkative(barn):
    """A job that has said as much as is kept, and is still running."""
    job = talk(barn, ("lines", LINES), ("count", EVENTS), ("progress", 0.5), ("gate", "talkative"))
    until(lambda: barn.job(job)["progress"] == 0.5)
    until(lambda: barn.get(f"/v1/jobs/{job}/logs", tail=1).text == LOG[-64:])
    return job


@pytest.mark.parametrize("route", ["logs", "logs?follow=1", "events"])
@pytest.mark.parametrize(
    ("state", "where"), [("running", "here"), ("running", "elsewhere"), ("done", "here")]
)
def test_slow_readers_are_counted_and_hold_a_piece_each(barn, talkative, state, where, route):
    if state == "done":
        open_gate(barn, "talkative")
        barn.wait(talkative)
    node, count = (barn, READERS) if (state, where) == ("running", "here") else (barn.front, READERS // 5)
    gauge = Gauge(node)
    with ExitStack() as stack:
        readers = [
            stack.enter_context(connect(node, f"GET /v1/jobs/{talkative}/{route}")) for _ in range(count)
        ]
        for reader in readers:
            received = b""
            while len(received) < 4000:
                received += reader.recv(4096) or pytest.fail(received.decode())
        until(lambda: waiters(node) == count)
        assert node.get("/healthz").ok
        assert gauge.more_memory() < 30 * MiB + count * (MiB if where == "elsewhere" else MiB // 2)
    until(lambda: waiters(node) == 0)

    if route == "events":
        outputs = (event for event in follow(node, talkative) if event.name == "output")
        assert all(next(outputs).data == f"{number:030}" for number in range(EVENTS))
    elif route == "logs":
        assert node.get(f"/v1/jobs/{talkative}/logs").text == LOG
        assert node.get(f"/v1/jobs/{talkative}/logs", tail=5000).text == LOG[-5000 * 64 :]


def test_readers_of_much_are_refused_past_the_limit_and_readers_of_little_are_not(tmp_path):
    with running_node(tmp_path, limits={"waiters": 1}) as node:
        much, little = talk(node, ("lines", 100_000), ("count", 10_000)), talk(node, ("print", "hello"))
        node.wait(little)
        node.wait(much)
        with connect(node, f"GET /v1/jobs/{much}/logs"):
            until(lambda: waiters(node) == 1)
            for route in ("logs", "logs?follow=1", "events"):
                assert node.get(f"/v1/jobs/{much}/{route}").json()["code"] == "too_many_waiters"
                assert node.get(f"/v1/jobs/{little}/{route}").status_code == 200


def test_followers_of_a_queued_job_are_not_woken_until_it_changes(barn):
    open_gate(barn, "talkative")
    ahead = talk(barn, ("gate", "ahead"))
    job, node = talk(barn, ("emit", "at last"), after=ahead), psutil.Process(barn.process.pid)
    with ExitStack() as stack:
        followers = [
            stack.enter_context(connect(barn, f"GET /v1/jobs/{job}/events")) for _ in range(FOLLOWERS)
        ]
        for follower in followers:
            assert follower.recv(4096).startswith(b"HTTP/1.1 200")
        assert waiters(barn) == FOLLOWERS
        before = node.cpu_times()
        with pytest.raises(requests.Timeout):
            requests.get(f"{barn.url}/v1/jobs/{job}?wait=60", timeout=3)
        after = node.cpu_times()
        assert after.user + after.system - before.user - before.system < 0.6
        open_gate(barn, "ahead")
        for follower in followers:
            received = b""
            while b"at last" not in received:
                received += follower.recv(4096) or pytest.fail(received.decode())


def test_a_follower_is_told_of_a_new_reason_to_wait(barn):
    open_gate(barn, "talkative")
    first = talk(barn, ("print", "begun"), ("gate", "first"))
    until(lambda: barn.get(f"/v1/jobs/{first}/logs").text)  # A drain takes back a job that has not started.
    second = talk(barn, ("gate", "second"), after=first)
    events = follow(barn.front, talk(barn, after=first, priority=-1))
    assert next(events).data["waiting"]["reason"] == "dependency"
    barn.post("/v1/sheep/cpu-0/drain")
    try:
        open_gate(barn, "first")
        while next_of(events, "state").data["waiting"]["reason"] != "draining":
            pass
    finally:
        open_gate(barn, "second")
        barn.post("/v1/sheep/cpu-0/resume")
    assert list(events)[-1].data["state"] == barn.wait(second)["state"] == "done"
