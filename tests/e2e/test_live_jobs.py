"""Progress, emitted values and logs reach whoever follows a job, on its node or on another."""

import itertools

import pytest
import requests

from shepherd.api import live_routes
from shepherd.service.following import Event
from tests.fixtures.events import follow, next_of
from tests.fixtures.node import Node, storage_section, write_puppet
from tests.fixtures.support import until

_gates = (f"gate-{number}" for number in itertools.count())


@pytest.fixture(scope="module", params=["one node", "a front end"])
def node(request, tmp_path_factory):
    """The node to ask. Its `tell` reaches the model, wherever that runs."""
    barn = Node(tmp_path_factory.mktemp("barn")).configure(node="barn")
    write_puppet(barn.models / "puppet/1", "1")
    nodes = [barn]
    if request.param == "a front end":
        storage = storage_section(request.getfixturevalue("minio").settings())
        shared = {"database": request.getfixturevalue("postgres").database(), "storage": storage}
        nodes.append(Node(tmp_path_factory.mktemp("front")).configure(node="front", pools={}, **shared))
        nodes[1].cache = barn.configure(**shared).cache
    try:
        yield [node.start() for node in nodes][-1]
    finally:
        for node in nodes:
            node.close()


def narrate(node, *steps, **options):
    return node.submit(do="narrate", params={"steps": steps}, **options)


def words(events):
    return [event.data["word"] for event in events if event.name == "output"]


def test_events_tell_a_jobs_whole_story_as_it_happens(node):
    held = node.hold(gate=(ahead := next(_gates)))
    job = narrate(node, "one", gate := next(_gates), "two\nlines ü", "three", after=held)
    events = follow(node, job)
    assert next(events).data["waiting"]["reason"] == "dependency"
    node.tell(ahead)
    early = list(itertools.takewhile(lambda event: event.name != "progress", events))
    assert (words(early), early[-2].data["state"]) == (["one"], "running")
    until(lambda: node.job(job)["progress"] == 0.25)

    node.tell(gate)
    *rest, last = events
    assert words(rest) == ["two\nlines ü", "three"]
    assert (last.name, last.data) == ("state", node.job(job))
    assert last.data["state"] == "done"


def test_quick_jobs_in_a_row_each_keep_what_they_emitted(node):
    node.hold(gate=(gate := next(_gates)))
    jobs = [narrate(node, f"word-{number}") for number in range(30)]
    node.tell(gate)
    assert [words(follow(node, job)) for job in jobs] == [[f"word-{number}"] for number in range(30)]


def test_a_stream_resumes_while_the_job_runs_and_after_its_end(node):
    job = narrate(node, "one", "two", gate := next(_gates), "three")
    first = next_of(follow(node, job), "output")
    second = next_of(follow(node, job, first.id), "output")
    assert words([first, second]) == ["one", "two"]
    node.tell(gate)
    node.wait(job)
    assert words(follow(node, job, second.id)) == ["three"]
    whole = list(follow(node, job))
    assert words(follow(node, job, "nonsense.²")) == words(whole) == ["one", "two", "three"]
    again = node.request("GET", f"/v1/jobs/{job}/events", headers={"Last-Event-ID": whole[-1].id})
    assert again.status_code == 204


def test_a_cancel_ends_the_stream_and_keeps_what_was_said(node):
    job = narrate(node, "one", gate := next(_gates), "too late")
    next_of(events := follow(node, job), "output")
    node.post(f"/v1/jobs/{job}/cancel")
    assert list(events)[-1].data["state"] == "cancelled"
    node.tell(gate)
    assert words(follow(node, job)) == ["one"]

    node.post(f"/v1/jobs/{job}/retry")
    assert words(follow(node, job)) == ["one", "too late"]


def test_a_followed_log_comes_once_and_ends_with_the_job(node):
    job = narrate(node, "one", "two", gate := next(_gates), "tři")
    until(lambda: node.get(f"/v1/jobs/{job}/logs").text == "one\ntwo\n")
    with node.request("GET", f"/v1/jobs/{job}/logs?follow=1&tail=1", stream=True) as reply:
        pieces = reply.iter_content(None)
        assert next(pieces) == b"two\n"
        node.tell(gate)
        assert b"".join(pieces).decode() == "tři\n"
    assert node.get(f"/v1/jobs/{job}/logs", follow=1).text == "one\ntwo\ntři\n"
    assert node.get(f"/v1/jobs/{job}/logs", follow="perhaps").status_code == 400


def test_followers_count_as_waiters_and_a_stopping_node_does_not_pass_for_the_jobs_end(serve):
    node = serve(limits={"waiters": 1})
    job = node.hold()
    next(events := follow(node, job))
    assert node.get(f"/v1/jobs/{job}/events").json()["code"] == "too_many_waiters"
    events.close()
    reply = until(lambda: node.request("GET", f"/v1/jobs/{job}/logs?follow=1", stream=True))
    assert node.stop() == 0
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(reply.iter_content())


async def test_a_quiet_stream_is_kept_awake(monkeypatch):
    async def stream():
        async def batches():
            yield [Event("output", b"1", "r.1")]
            yield []

        return [piece async for piece in live_routes.as_event_stream(batches())]

    assert await stream() == [b"id: r.1\nevent: output\ndata: 1\n\n"]
    monkeypatch.setattr(live_routes, "KEEP_AWAKE", 0)
    assert (await stream())[1:] == [b":\n\n"]
