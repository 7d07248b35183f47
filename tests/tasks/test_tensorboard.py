"""`shepherd tensorboard` on real tasks, read back from a real TensorBoard."""

import socket

import psutil
import pytest
from click.testing import CliRunner

from shepherd.cli import main as shepherd
from shepherd.examples import FOLDER
from tests.fixtures.support import free_port, until
from tests.fixtures.tensorboard import watching

WRITER = (FOLDER / "tickets-train/1/events.py").read_text()
TRAINING = """
attempt = 10 * (1 + Path("/gates/again").exists())
gate("start")
board = EventFile(out / "logs" / "a run #1%")
EventFile(out / "elsewhere").add(1, loss=0)
for step in (1, 2, 200):
    board.add(step, loss=attempt + step / 4)
    if step == 2 and attempt == 10:
        gate("middle")
sys.exit(attempt == 10)
"""


@pytest.fixture(scope="module")
def node(start):
    with start({"plain": {}}, listen=f"127.0.0.1:{free_port()}") as node:
        yield node


def test_scalars_are_followed_live_across_a_restart_and_a_retry(node, tmp_path):
    job = node.begin(WRITER + TRAINING)
    with watching(tmp_path, "tensorboard", job, "--logdir", "./logs/", "--url", node.url) as board:
        node.open(job, "start")
        assert board.await_scalars("a run #1%", 2) == [(1, 10.25), (2, 10.5)]
        assert node.job(job)["state"] == "running"
        sockets = [each for child in board.children() for each in child.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} <= {
            "127.0.0.1",
            "::1",
        }
        assert len(list(tmp_path.rglob("*tfevents*"))) == 1

        node.open(job, "middle")
        assert board.await_scalars("a run #1%", 3)[-1] == (200, 60)
        assert node.wait(job)["state"] == "failed"
        assert "afresh" not in board.said()

        node.stop()
        until(lambda: "does not answer" in board.said())
        node.start()
        (node.gates / "again").touch()
        assert node.post(f"/v1/jobs/{job}/retry").ok
        until(lambda: "afresh" in board.said())
        until(lambda: board.await_scalars("a run #1%", 3) == [(1, 20.25), (2, 20.5), (200, 70)])


def test_mistakes_are_named(node, monkeypatch):
    def refusal(*arguments, code=1):
        done = CliRunner().invoke(shepherd, ["tensorboard", *arguments, "--url", node.url])
        assert done.exit_code == code, done.output
        return done.stderr

    job = node.do(WRITER + "EventFile(out / 'logs')")["id"]
    assert "no event files under `log`" in refusal(job, "--logdir", "log")
    assert "inside the task's out/" in refusal(job, "--logdir", "../logs", code=2)
    assert "no-such-job" in refusal("no-such-job")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(job, "--port", str(taken.getsockname()[1]))
    monkeypatch.setattr("shepherd.cli.tensorboard.board.find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    assert "`pip install tensorboard`" in refusal(job)
