"""The runner's life inside a sheep: load the model, then answer jobs until told to stop."""

from __future__ import annotations

import faulthandler
import json
import os
import resource
import select
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from shepherd.runner import protocol
from shepherd.runner.inbox import Inbox
from shepherd.runner.job import Job, discard_files, has_folder, has_outputs
from shepherd.runner.model import Model, defines, load_model
from shepherd.runner.protocol import (
    Answer,
    Broken,
    Hello,
    Order,
    Ready,
    Run,
    Secrets,
    Sleep,
    Stop,
    Wake,
)
from shepherd.runner.results import describe, encode_result, one_for_each

# Whatever a model raises, `SystemExit` too, is reported here and goes no further.
# ruff: noqa: BLE001


def main() -> None:
    link = Path(os.environ["SHEPHERD_LINK"])
    log = _take_over_output(link / protocol.LOG_NAME)
    inbox = Inbox(f"ipc://{link / protocol.SOCKET_NAME}")
    try:
        if os.environ.pop(protocol.HAS_SECRETS, None):
            _take_secrets(inbox)
        model = load_model(Path.cwd(), Path(os.environ["SHEPHERD_CACHE"]))
        _Server(model, inbox, log, os.environ["SHEPHERD_WORK"]).serve()
    except BaseException as error:
        fault = describe(error)
        inbox.send(Broken(fault.message, fault.traceback))
        while not isinstance(inbox.take(1), Stop):  # Exiting now could lose the message.
            pass


class _Server:
    def __init__(self, model: Model, inbox: Inbox, log: int, work: str) -> None:
        self._model = model
        self._inbox = inbox
        self._log = log
        self._work = work

    def serve(self) -> None:
        self._say_ready()
        while not isinstance(message := self._inbox.take(self._model.max_batch), Stop):
            if isinstance(message, Run):
                self._run(message.orders)
            elif isinstance(message, Sleep):
                self._model.sleep()
                self._say_ready()
            elif isinstance(message, Wake):
                self._model.wake()
                self._say_ready()

    def _say_ready(self) -> None:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        can_sleep = defines(type(self._model), "sleep")
        self._inbox.send(Ready(protocol.VERSION, self._model.max_batch, can_sleep, memory))

    def _run(self, batch: list[Order]) -> None:
        began = time.perf_counter()
        jobs = self._inbox.running = {order.ticket: self._job(order) for order in batch}
        os.write(self._log, protocol.start_mark(jobs))
        try:
            returned = self._model.predict_batch(list(jobs.values()))
        except BaseException as error:
            again = [order for order in batch if len(batch) > 1 and not jobs[order.ticket].cancelled]
            for order in again:
                discard_files(jobs[order.ticket])
            self._inbox.run_singly(again)
            ended = sorted(jobs.keys() - {order.ticket for order in again})
            if not (answers := [_failure(ticket, jobs[ticket], error) for ticket in ended]):
                return
        else:
            answers = _answers(jobs, returned)
        self._inbox.answer(time.perf_counter() - began, answers)

    def _job(self, order: Order) -> Job:
        params = {} if order.params == "{}" else json.loads(order.params)
        folder = f"{self._work}/{order.ticket}"
        return Job(order.id, order.attempt, params, order.inputs, folder, order.ticket, self._inbox.report)


def _answers(jobs: dict[int, Job], returned: Any) -> list[Answer]:
    try:
        results = one_for_each(returned, len(jobs))
    except BaseException as error:
        return [_failure(ticket, job, error) for ticket, job in jobs.items()]
    return [_answer(ticket, job, result) for (ticket, job), result in zip(jobs.items(), results)]


def _answer(ticket: int, job: Job, result: Any) -> Answer:
    try:
        output, content_type = encode_result(result)
        if output is not None and (len(output) > protocol.MAX_VALUE or has_outputs(job)):
            path = job.outputs / "output"
            path.unlink(missing_ok=True)
            path.write_bytes(output)
            output = None
    except BaseException as error:
        return _failure(ticket, job, error)
    return Answer(ticket, None, content_type, output, has_folder(job))


def _failure(ticket: int, job: Job, error: BaseException) -> Answer:
    return Answer(ticket, describe(error), folder=has_folder(job))


def _take_secrets(inbox: Inbox) -> None:
    """Variables that are set after the start show neither in `docker inspect` nor in /proc/PID/environ."""
    inbox.send(Hello())
    while not isinstance(message := inbox.take(1), Secrets):
        pass
    os.environb.update({name.encode(): value for name, value in message.variables.items()})


def _take_over_output(pipe: Path) -> int:
    """Send all that this process and its children print to the node."""
    log = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)  # Fails, and does not hang, if the node is gone.
    os.set_blocking(log, True)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    threading.Thread(target=_die_with_node, args=(log,), name="shepherd-watch", daemon=True).start()
    return log


def _die_with_node(log: int) -> None:
    """The node's guard ends its runners. This covers the case that the guard was killed with it."""
    poller = select.poll()
    poller.register(log, select.POLLERR)
    if any(events & select.POLLERR for _, events in poller.poll()):
        os.killpg(os.getpgrp(), signal.SIGKILL)
