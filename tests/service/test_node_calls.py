"""Which node is asked about a job's run."""

from types import SimpleNamespace

import pytest

from shepherd.jobs import File, Job, State, Target
from shepherd.service.node_calls import NodeCalls

LONG_AGO = Job("key", "id", Target("train", "1"), 0, state=State.CANCELLED, token="run", finished_at=1)


@pytest.mark.parametrize(
    ("job", "answer"),
    [
        (LONG_AGO, b"run"),
        (LONG_AGO._replace(log=File("log", 1, "text/plain")), b""),
        (LONG_AGO._replace(token=None), b""),
        (LONG_AGO._replace(state=State.DONE), b""),
    ],
)
async def test_a_cancelled_run_is_asked_for_until_it_is_stored_however_long_that_takes(job, answer):
    async def echo(token):
        return token.encode()

    ledger = SimpleNamespace(shared=False, cluster=SimpleNamespace(relay=SimpleNamespace(answer_with=id)))
    node_calls = NodeCalls("barn", ledger, flock=None)
    node_calls.register("echo", echo)
    assert await node_calls.ask_about(job, "echo") == answer
