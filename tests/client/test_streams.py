"""`client.stream` gives one run's pieces, as they come."""

import itertools

import pytest

from shepherd.client import JobCancelled, JobFailed, RequestFailed, StreamBroken
from tests.client.rig import open_gate, steps
from tests.fixtures.relay import Relay

_gates = (f"stream-{number}" for number in itertools.count())


def test_pieces_come_while_the_job_runs_and_the_result_is_at_hand_after_them(node, client):
    told = steps(("emit", "one"), ("gate", gate := next(_gates)), ("emit", {"two": 2}))
    pieces = client.stream("talker:1", b"quiet", params=told)
    assert (next(pieces), pieces.job.state) == ("one", "running")
    open_gate(node, gate)
    assert list(pieces) == [{"two": 2}]
    assert (pieces.job.state, pieces.job.result()) == ("done", b"QUIET")
    assert list(client.job(pieces.job.id).pieces()) == ["one", {"two": 2}]


def test_a_refusal_is_raised_at_once_and_a_failure_after_the_pieces(client):
    with pytest.raises(RequestFailed, match="nobody"):
        client.stream("nobody")
    pieces = client.stream("talker:1", params=steps(("emit", "one"), ("raise", "no more")))
    assert next(pieces) == "one"
    with pytest.raises(JobFailed, match="no more"):
        next(pieces)


@pytest.mark.parametrize("read", [0, 1])
def test_closing_a_stream_cancels_its_job_if_so_asked(client, read):
    told = steps(("emit", "one"), ("gate", "never"))
    with client.stream("talker:1", params=told, on_hangup="cancel") as pieces:
        assert list(itertools.islice(pieces, read)) == ["one"][:read]
    with pytest.raises(JobCancelled):
        pieces.job.result(60)


def test_a_stream_outlasts_a_lost_connection_and_repeats_nothing(connect, node):
    told = steps(("emit", 1), ("gate", gate := next(_gates)), ("emit", 2))
    with (
        Relay(("127.0.0.1", int(node.url.rpartition(":")[2]))) as relay,
        connect(relay.address, "") as client,
    ):
        pieces = client.stream("talker:1", params=told)
        assert next(pieces) == 1
        relay.cut()
        open_gate(node, gate)
        relay.restore()
        assert list(pieces) == [2]


def test_the_pieces_of_two_runs_are_never_joined(node, client):
    told = steps(
        ("emit", "one"), ("gate", gate := next(_gates)), ("crash once", next(_gates)), ("emit", "two")
    )
    pieces = client.stream("talker:1", b"whole", params=told)
    assert next(pieces) == "one"
    open_gate(node, gate)
    with pytest.raises(StreamBroken, match="started over"):
        next(pieces)
    assert pieces.job.result() == b"WHOLE"


def test_pieces_that_are_no_longer_kept_are_not_passed_over(client):
    job = client.submit("talker:1", params=steps(("count", 100_001))).wait()
    with pytest.raises(StreamBroken, match="no longer kept"):
        next(job.pieces())
