"""Progress, emitted values and logs reach whoever follows a job, on its node or on another."""

import itertools
import json
import time
from urllib.parse import quote

import pytest
import requests

from tests.fixtures.events import connect, follow, next_of, read_events, waiters
from tests.fixtures.node import Node, storage_section, write_puppet
from tests.fixtures.support import until

_gates = (f"gate-{number}" for number in itertools.count())


@pytest.fixture(scope="module", params=["one node", "a front end"])
def node(request, tmp_path_factory):
    """The node to ask. Its `tell` reaches the model, wherever that runs, which is on its `barn`."""
    barn = Node(tmp_path_factory.mktemp("barn")).configure(node="barn")
    write_puppet(barn.models / "puppet/1", "1")
    nodes = [barn]
    if request.param == "a front end":
        storage = storage_section(request.getfixturevalue("minio").settings())
        shared = {"database": request.getfixturevalue("postgres").database(), "storage": storage}
        nodes.append(Node(tmp_path_factory.mktemp("front")).configure(node="front", pools={}, **shared))
        nodes[1].cache = barn.configure(**shared).cache
    nodes[-1].barn = barn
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
    assert words(follow(node, job)) == ["one"]
    until(lambda: node.job(job)["sheep_seconds"])  # So the node that runs it has heard of the cancel.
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


def stream(node, *steps, **options):
    query = {"model": "puppet:1", "stream": 1, "params": json.dumps({"do": "narrate", "steps": steps})}
    return node.request("POST", "/v1/predict", params=query | options, stream=True)


def test_predict_streams_the_events_of_a_job_that_is_committed(node):
    reply = stream(node, "one", gate := next(_gates), "two")
    job, events = reply.headers["Shepherd-Job"], read_events(reply)
    assert node.job(job)["id"] == job
    assert words([next_of(events, "output")]) == ["one"]
    node.tell(gate)
    *rest, last = events
    assert (words(rest), last.data, last.data["state"]) == (["two"], node.job(job), "done")


def test_a_repeated_stream_tells_the_same_jobs_story_from_the_start(node):
    name = gate = next(_gates)
    first = read_events(stream(node, "one", gate, "two", id=name))
    next_of(first, "output")
    second = read_events(stream(node, "one", gate, "two", id=name))
    assert words([next_of(second, "output")]) == ["one"]
    node.tell(gate)
    assert words(first) == words(second) == ["two"]
    assert words(read_events(stream(node, "one", gate, "two", id=name))) == ["one", "two"]
    assert node.starts().count(name) == 1


@pytest.mark.parametrize("option", ["stream=1", "", "wait=100"])
@pytest.mark.parametrize(("on_hangup", "state"), [("cancel", "cancelled"), ("continue", "done")])
def test_a_caller_who_hangs_up_takes_the_job_along_only_on_request(node, option, on_hangup, state):
    name = gate = next(_gates)
    route, params = "jobs" if "wait" in option else "predict", quote(json.dumps({"gate": gate}))
    query = f"model=puppet:1&id={name}&params={params}&on_hangup={on_hangup}&{option}"
    with connect(node, f"POST /v1/{route}?{query}"):
        until(lambda: name in node.starts())
    until(lambda: waiters(node) == 0)
    if state == "cancelled":
        node.wait(name)
    node.tell(gate)
    assert node.wait(name)["state"] == state


def test_a_wait_that_runs_out_is_no_hangup(node):
    reply = node.predict(params={"gate": (gate := next(_gates))}, wait=0.1, on_hangup="cancel")
    assert reply.status_code == 202
    node.tell(gate)
    assert node.wait(reply.json()["id"])["state"] == "done"
    assert node.predict(do="echo", data=b"whole", on_hangup="cancel").content == b"whole"


def test_callers_who_hang_up_at_once_leave_no_job_behind(node):
    held = node.hold(gate=(gate := next(_gates)))
    for number in range(40):
        with connect(node, f"POST /v1/predict?model=puppet:1&on_hangup=cancel&stream={number % 2}"):
            time.sleep(number / 10_000)  # So that some leave while their job is being committed.
    node.submit(id=(last := next(_gates)))
    until(lambda: waiters(node) == 0)
    until(
        lambda: (
            {job["id"] for job in node.get("/v1/jobs").json()["jobs"] if not job["finished_at"]}
            == {held, last}
        )
    )
    # The runner may have been sent some of them, and would start those that it has not yet given back.
    until(lambda: 'shepherd_sheep_jobs{pool="cpu",sheep="cpu-0"} 1.0' in node.barn.get("/metrics").text)
    node.tell(gate)
    node.wait(last)
    assert node.starts()[-2:] == [held, last]


@pytest.mark.parametrize(
    ("route", "query", "cause"),
    [
        ("predict", {"stream": 1, "wait": 5}, "cannot go with `wait`"),
        ("predict", {"stream": "please"}, "must be 1 or 0"),
        ("predict", {"on_hangup": "stop"}, "cancel or continue"),
        ("jobs", {"stream": 1}, "no option `stream`"),
    ],
)
def test_a_way_to_wait_that_makes_no_sense_is_refused(node, route, query, cause):
    reply = node.send(f"/v1/{route}", **query)
    assert (reply.status_code, cause in reply.json()["detail"]) == (400, True)


def test_the_time_to_the_first_piece_is_measured_for_jobs_that_stream(serve):
    node = serve()
    node.run(do="echo")
    node.wait(narrate(node, "one", "two"))
    assert 'shepherd_first_token_seconds_count{model="puppet"} 1.0' in node.get("/metrics").text
