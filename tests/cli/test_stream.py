"""`shepherd submit --stream` prints one run's pieces, as they come."""

import json
import subprocess
import sys

import pytest

from tests.client.rig import open_gate, steps
from tests.fixtures.support import started

pytestmark = pytest.mark.usefixtures("client")


def submit(node, *told):
    params = json.dumps(steps(*told))
    command = ["submit", "talker:1", "--text", "plain", "--stream", "--params", params, "--url", node.url]
    return started(
        [sys.executable, "-m", "shepherd", *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def test_the_command_prints_each_piece_at_once_also_into_a_pipe(node):
    with submit(node, ("emit", "Once "), ("gate", gate := "stream"), ("emit", "ů\n"), ("emit", [1])) as run:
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
