"""`submit --lines`, `s3://` arguments, `groups`, and `--group`."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.rig import open_gate, steps
from tests.fixtures.support import started, until

pytestmark = pytest.mark.usefixtures("client")

LINES = ['{"name": "a", "input": "one"}', '{"input": "two"}', '{"name": "sub/c", "input": "three"}']
RESULTS = [("a", "ONE"), ("2", "TWO"), ("sub/c", "THREE")]
SUBMIT = ["submit", "talker:1", "items.jsonl", "--lines", "-p", "as_text=true"]


@pytest.fixture(autouse=True)
def items(cli):
    Path("items.jsonl").write_text("".join(f"{line}\n" for line in LINES))


def outputs(text):
    return [(result["name"], result["output"]) for result in map(json.loads, text.splitlines())]


def gated(gate):
    return ["--params", json.dumps(steps(("gate", gate)))]


@pytest.mark.parametrize(
    "saved", ["\n".join(LINES), "\ufeff" + "\r\n".join(LINES) + "\r\n", "\n" + "\n \n".join(LINES) + "\n\n"]
)
def test_a_list_gives_the_same_results_however_it_was_saved(cli, saved):
    Path("items.jsonl").write_bytes(saved.encode())
    done = cli(*SUBMIT, "-o", "new/results.jsonl")
    assert (outputs(Path("new/results.jsonl").read_text()), done.stdout) == (RESULTS, "")
    assert "3 items on talker:1" in done.stderr
    assert outputs(cli("submit", "talker:1", "-", *SUBMIT[3:], stdin=saved.encode()).stdout) == RESULTS


def test_results_that_are_no_text_are_said_to_be_elsewhere(cli):
    assert "lines of 3 items have no `output`" in cli(*SUBMIT[:4], "-o", "results.jsonl").stderr


def test_a_bad_line_is_named_and_nothing_runs(cli, client):
    before = [group.id for group in client.groups()]
    Path("items.jsonl").write_text('{"input": "one"}\n\n{"input": two}\n')
    Path("results.jsonl").write_text("earlier")
    assert "items.jsonl, line 3: It is not JSON" in cli(*SUBMIT, "-o", "results.jsonl", code=1).stderr
    assert ([group.id for group in client.groups()], Path("results.jsonl").read_text()) == (before, "earlier")


def test_an_empty_list_replaces_no_results(cli):
    Path("items.jsonl").write_text("\n")
    Path("results.jsonl").write_text("earlier")
    assert "no items" in cli(*SUBMIT, "-o", "results.jsonl", code=1).stderr
    assert Path("results.jsonl").read_text() == "earlier"


def test_failures_are_summed_up_by_cause_and_the_rest_is_delivered(cli):
    Path("items.jsonl").write_text("\n".join([*LINES, *['{"input": "bad"}'] * 7]))
    done = cli(*SUBMIT, "--id", "mixed", code=1)
    assert outputs(done.stdout)[:4] == [*RESULTS, ("4", None)]
    for said in (done.stderr, cli("groups", "mixed").stdout):
        assert "7 items failed (input): that is no good" in said
        assert "3 done, 7 failed" in said
    assert cli("groups", "-n", 1).stdout.split()[-3:] == ["10", "3", "7"]
    assert len(cli("jobs", "--group", "mixed", "-s", "failed", "-q").stdout.split()) == 7


def test_a_detached_group_is_cancelled_retried_and_collected(cli, node):
    group = cli(*SUBMIT, "--detach", *gated("detached")).stdout.strip()
    assert cli("groups", "-s", "running", "-q").stdout == f"{group}\n"
    assert "still running" in cli("result", "--group", group, "--wait", "50ms", code=1).stderr
    assert cli("cancel", "--group", group).stdout == f"{group} is cancelled\n"
    assert "0 done, 3 cancelled" in cli("result", "--group", group, code=1).stderr
    open_gate(node, "detached")
    cli("retry", "--group", group)
    assert outputs(cli("result", "--group", group).stdout) == RESULTS
    cli("result", "--group", group, "-o", "files/")
    assert [(name, Path("files", name, "output").read_text()) for name, _ in RESULTS] == RESULTS
    cli("result", "--group", group, "-o", os.devnull)
    assert Path(os.devnull).is_char_device()


def test_a_wait_rides_out_a_kill_and_ctrl_c_leaves_the_group_running(client, node):
    def command(*more):
        return [sys.executable, "-m", "shepherd", *SUBMIT, "--id", "long", *gated("long"), *more]

    ours, theirs = pty.openpty()
    screen = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {**os.environ, "TERM": "xterm"}}
    with started(command(), **screen) as watching, os.fdopen(ours, "rb", buffering=0) as terminal:
        os.close(theirs)
        shown = b""
        while b"0%" not in shown:
            shown += terminal.read(4096)
        while b"0 done" not in shown:
            shown += terminal.read(4096)
        watching.send_signal(signal.SIGINT)
        while b"cancel --group long" not in shown:
            shown += terminal.read(4096)
        assert watching.wait() == 130

    with started(command("-o", "results.jsonl"), stderr=subprocess.PIPE, text=True) as again:
        assert "Submitted group long" in next(line for line in again.stderr if "Uploading" not in line)
        until(lambda: client.group("long").counts["running"])
        node.stop(signal.SIGKILL)
        open_gate(node, "long")
        node.start()
        assert again.wait() == 0, again.stderr.read()
    assert outputs(Path("results.jsonl").read_text()) == RESULTS


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("submit m --lines", "one JSON Lines file"),
        ("submit m . --lines", "one JSON Lines file"),
        ("submit m items.jsonl --lines -o ./items.jsonl", "would replace the list"),
        ("submit m items.jsonl --lines --sheep s", "--sheep cannot go with --lines"),
        ("submit m items.jsonl --lines --detach -o out", "does not wait"),
        ("submit m -t x -o items.jsonl", "is a file"),
        ("submit m s3://b/in/", "add --each"),
        ("submit m s3://b/a s3://b/b", "the only input"),
        ("submit m s3://b/in/ --each --fresh", "--fresh cannot go"),
        ("result job --group group", "either a job or a --group"),
        ("cancel", "either jobs"),
        ("retry job --group group", "either jobs"),
    ],
)
def test_a_mistake_is_wrong_usage(cli, line, complaint):
    assert complaint in cli(*line.split(), code=2).stderr
