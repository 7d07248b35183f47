"""Each of the checker's rules can fail, and lets pass what the contract allows."""

import hashlib
import json

import pytest

from tests.chaos.checker import Outcome, check
from tests.chaos.faults import Fault
from tests.chaos.gateway import chat_violation
from tests.chaos.orders import Order
from tests.chaos.record import Answer, Record, Sighting, Story
from tests.chaos.speech import log_violation, read_stream, stream_violation

QUEUED = Sighting("a", "queued", "witness:1")
DONE = QUEUED._replace(state="done", attempts=1)
CANCELLED = QUEUED._replace(state="cancelled", attempts=0)
CRASHED = QUEUED._replace(state="failed", error="crash", attempts=1)
YES, NO = Answer(200, in_doubt=False), Answer(409, in_doubt=False)
LOST_RUN = [
    {"state": "running", "at": "1970-01-01T00:00:10Z"},
    {"state": "queued", "at": "1970-01-01T00:00:12Z"},
]


def broken_rules(sightings, finals, faults=(), **story):
    record = Record()
    record.stories[0] = Story(Order(0, "witness:1"), "a", sightings=sightings, **story)
    outcomes = {final.job: Outcome(0, final, None, LOST_RUN) for final in finals}
    return {rule for rule, _ in check(record, outcomes, {"a": ["one", "two"]}, faults, nodes=3)}


@pytest.mark.parametrize(
    ("rule", "sightings", "finals"),
    [
        ("lost", [QUEUED], []),
        ("unfinished", [QUEUED], [QUEUED._replace(attempts=0)]),
        ("changed", [CRASHED], [DONE]),
        ("changed", [DONE, QUEUED], [DONE]),
        ("changed", [DONE._replace(target="witness:2")], [DONE]),
        ("changed", [DONE._replace(nonce="one"), DONE._replace(nonce="two")], [DONE]),
        ("result", [DONE._replace(nonce="three")], [DONE]),
        ("duplicate", [QUEUED], [DONE, DONE._replace(job="b")]),
        ("cause", [QUEUED], [CRASHED]),
        ("cause", [QUEUED], [CANCELLED]),
        ("version", [QUEUED], [DONE._replace(target="witness:2")]),
    ],
)
def test_a_broken_promise_is_named(rule, sightings, finals):
    assert broken_rules(sightings, finals) == {rule}


def test_a_lost_reply_explains_a_second_job():
    assert not broken_rules([QUEUED], [DONE, DONE._replace(job="b")], doubts=1)


def test_a_cancel_must_tell_the_truth():
    assert not broken_rules([CANCELLED], [CANCELLED], cancel=YES)
    assert broken_rules([DONE], [DONE], cancel=YES) == {"cancel"}
    assert broken_rules([CANCELLED], [CANCELLED], cancel=NO) == {"cancel"}
    assert not broken_rules([CANCELLED], [CANCELLED], cancel=NO._replace(in_doubt=True))


def test_a_retry_explains_a_new_end():
    assert not broken_rules([CANCELLED, QUEUED, DONE], [DONE], cancel=YES, retry=YES, retried_at=1)


@pytest.mark.parametrize(
    ("victim", "at", "rules"),
    [
        ("node", 11, set()),
        ("node", 20, {"attempts"}),
        ("minio", 11, {"attempts"}),
        ("postgres", 11, {"attempts"}),
    ],
)
def test_only_a_lost_node_or_runner_costs_an_attempt(victim, at, rules):
    fault = Fault("kill", victim, node=0, seconds=0, choice=0, began=at, ended=at + 1)
    assert broken_rules([QUEUED], [DONE._replace(attempts=2)], [fault]) == rules


def events(*blocks):
    return "".join(
        f"id: {name}\nevent: {kind}\ndata: {json.dumps(data)}\n\n" for name, kind, data in blocks
    ).encode()


@pytest.mark.parametrize(
    ("end", "result", "right"),
    [
        ("done", b"bc", True),
        ("failed", None, True),
        ("done", b"abc", False),
        ("done", None, False),
        ("cancelled", b"bc", False),
        ("running", None, False),
    ],
)
def test_a_stream_ends_in_success_only_with_the_committed_result(end, result, right):
    pieces = [("lost.1", "output", "a"), ("run.1", "output", "b"), ("run.2", "output", "c")]
    body = events(*pieces, ("end", "state", {"id": "a", "state": end}))
    assert (stream_violation(*read_stream(body), result) is None) == right


def test_a_log_holds_its_own_run_and_no_other_job():
    nonce = "f" * 16
    own = f"began a {nonce}\nended a {nonce}\n"
    assert log_violation("a", nonce, own) is None
    assert "lines of ['b']" in log_violation("a", nonce, f"{own}began b {nonce}\n")
    assert "lacks" in log_violation("a", "0" * 16, own)


def test_a_chat_that_ends_in_success_must_be_the_committed_answer_to_its_request():
    statement = json.dumps({"job": "a", "input": hashlib.sha256(b"hello").hexdigest()}).encode()
    whole = b"data: %s\n\ndata: [DONE]\n\n" % statement
    assert chat_violation("a", b"hello", b": waiting\n\n" + whole, whole) is None
    assert "its result is None" in chat_violation("a", b"hello", whole, None)
    assert "its result is" in chat_violation("a", b"hello", b"data: [DONE]\n\n", whole)
    assert "was answered with" in chat_violation("b", b"hello", whole, whole)
    assert "was answered with" in chat_violation("a", b"goodbye", whole, whole)
