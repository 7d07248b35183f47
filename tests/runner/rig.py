"""Model folders written on the spot, and a node's side of the link that is as plain as can be."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import zmq

from shepherd.runner import protocol
from shepherd.runner.bundle import copy_runner
from shepherd.runner.protocol import Order, Run
from tests.fixtures.support import until

_HEAD = """\
import os, sys, threading, time
from pathlib import Path
from shepherd.runner import BadInput, Model

class Subject(Model):
"""


def write_model(folder, body):
    """Make `folder` a version whose model class has this body."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(_HEAD + textwrap.indent(textwrap.dedent(body), "    ") + "\n")
    return folder


def order(ticket, text="", *, alone=False, **params):
    return Order(ticket, f"job-{ticket}", 1, json.dumps(params), alone, {"input": text.encode()})


def outcomes(answers):
    return {answer.ticket: answer.fault[:2] if answer.fault else answer.output for answer in answers}


class Peer:
    def __init__(self, process, socket, pipe, folder):
        self.process = process
        self.socket = socket
        self.pipe = pipe
        self.model, self.work, self.cache = folder / "model", folder / "work", folder / "cache"
        self._log = b""

    def send(self, message):
        self.socket.send(protocol.encode(message))

    def receive(self):
        return protocol.decode(self.socket.recv())

    def run(self, *orders):
        """Send the jobs together, and return their answers in the order in which they came."""
        self.send(Run(list(orders)))
        answers = []
        while len(answers) < len(orders):
            answers += self.receive().answers
        return answers

    def log(self):
        self._log += self.pipe.read() or b""
        return self._log

    def logs(self):
        """By ticket, the text of its records; under None, all that is in no record or mark."""
        logs, rest = {None: b""}, protocol.MARK.sub(b"", self.log())
        while found := protocol.RECORD.search(rest):
            ticket, end = int(found[1]), found.end() + int(found[2])
            logs[None] += rest[: found.start()]
            logs[ticket] = logs.get(ticket, b"") + rest[found.end() : end]
            rest = rest[end:]
        logs[None] += rest
        return logs

    def answer(self):
        """The next answer, which must have a message to itself."""
        (answer,) = self.receive().answers
        return answer

    def batches(self):
        return [list(map(int, tickets.split(b","))) for tickets in protocol.MARK.findall(self.log())]

    def start(self, *orders):
        self.send(Run(list(orders)))
        until(lambda: any(orders[0].ticket in batch for batch in self.batches()))


@contextmanager
def runner_for(folder, body, **env):
    """`body` is that of a model's class, or the `Path` of a model's folder."""
    if isinstance(body, Path):
        shutil.copytree(body, folder / "model", dirs_exist_ok=True)
    else:
        write_model(folder / "model", body)
    (folder / "cache").mkdir(exist_ok=True)
    copy_runner(folder / "bundle")
    with ExitStack() as stack:
        link = Path(stack.enter_context(TemporaryDirectory()))  # A socket's path must be short.
        os.mkfifo(link / "log")
        pipe = stack.enter_context(os.fdopen(os.open(link / "log", os.O_RDONLY | os.O_NONBLOCK), "rb", 0))
        socket = stack.enter_context(zmq.Context.instance().socket(zmq.DEALER))
        socket.linger, socket.rcvtimeo, socket.sndtimeo = 0, 90_000, 90_000
        socket.bind(f"ipc://{link}/socket")
        variables = {
            "SHEPHERD_LINK": str(link),
            "SHEPHERD_WORK": str(folder / "work"),
            "SHEPHERD_CACHE": str(folder / "cache"),
            "PYTHONUNBUFFERED": "1",
        }
        process = subprocess.Popen(
            [sys.executable, folder / "bundle"],
            cwd=folder / "model",
            env=os.environ | variables | env,
            start_new_session=True,  # A runner that loses its node kills its whole process group.
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield Peer(process, socket, pipe, folder)
