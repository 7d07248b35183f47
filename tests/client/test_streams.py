"""`client.stream` and `shepherd submit --stream` give one run's pieces, as they come."""

import itertools
import json
import subprocess
import sys

import pytest

from shepherd.client import Client, JobCancelled, JobFailed, RequestFailed, StreamBroken
from tests.client.rig import open_gate, steps
from tests.fixtures.relay import Relay
from tests.fixtures.support import started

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


def test_a_stream_outlasts_a_lost_connection_and_repeats_nothing(node):
    told = steps(("emit", 1), ("gate", gate := next(_gates)), ("emit", 2))
    with Relay(("127.0.0.1", int(node.url.rpartition(":")[2]))) as relay, Client(relay.address, "") as client:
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


def submit(node, *told):
    params = json.dumps(steps(*told))
    command = ["submit", "talker:1", "--text", "plain", "--stream", "--params", params, "--url", node.url]
    return started(
        [sys.executable, "-m", "shepherd", *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_the_command_prints_each_piece_at_once_also_into_a_pipe(node):
    with submit(
        node, ("emit", "Once "), ("gate", gate := next(_gates)), ("emit", "ů\n"), ("emit", [1])
    ) as run:
        assert run.stdout.read(5) == b"Once "
        open_gate(node, gate)
        assert (run.stdout.read().decode(), run.wait()) == ("ů\n[1]\n", 0)


def test_the_command_prints_the_result_of_a_model_that_streams_nothing(node):
    with submit(node) as run:
        assert (run.stdout.read(), run.wait()) == (b"PLAIN", 0)


def test_the_command_fails_with_its_job(node):
    with submit(node, ("emit", "half"), ("raise", "no more")) as run:
        out, errors = run.communicate()
        assert (out, b"no more" in errors, run.returncode) == (b"half", True, 1)
