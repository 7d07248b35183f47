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
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

import zmq

from shepherd.runner import cuda, protocol
from shepherd.runner.calls import Caller
from shepherd.runner.children import Reporter, end_child
from shepherd.runner.inbox import Inbox, SharedInbox, connect
from shepherd.runner.job import Job, cancel, discard_files, has_folder, has_outputs, note_copy
from shepherd.runner.model import defines, find_model
from shepherd.runner.output import Output
from shepherd.runner.protocol import (
    Answer,
    Answers,
    Broken,
    Cancel,
    Fault,
    Hello,
    Message,
    Order,
    Ready,
    Recalled,
    Run,
    Secrets,
    Sleep,
    Stop,
    Wake,
)
from shepherd.runner.results import describe, encode_result, one_for_each

# Whatever a model raises, `SystemExit` too, is reported here and goes no further.
# ruff: noqa: BLE001

M = TypeVar("M")


def main() -> None:
    link, work = Path(os.environ["SHEPHERD_LINK"]), os.environ["SHEPHERD_WORK"]
    output = Output(link / protocol.LOG_NAME)
    faulthandler.enable()
    threading.Thread(target=_die_with_node, args=(output.pipe,), name="shepherd-watch", daemon=True).start()
    socket = connect(f"ipc://{link / protocol.SOCKET_NAME}")
    os.register_at_fork(before=note_copy)
    sys.argv, pid = [str(Path("model.py").absolute())], os.getpid()
    try:
        if os.environ.pop(protocol.HAS_SECRETS, None):
            # Variables set after the start show neither in `docker inspect` nor in /proc/PID/environ.
            secrets = _ask(socket, Hello(), Secrets).variables
            os.environb.update({name.encode(): value for name, value in secrets.items()})
        caller = Caller(find_model(Path.cwd(), Path(os.environ["SHEPHERD_CACHE"])))
        caller.load()
    except BaseException as error:
        if os.getpid() != pid:
            end_child(error)
        _ask(socket, _broken(error), Stop)  # Exiting now could lose the message.
        return
    output.expect(caller.model.max_in_flight)
    if caller.model.max_in_flight == 1:
        inbox = Inbox(socket)
        caller.drive(_Batches(caller, inbox, output, partial(_job, work, Reporter(link, inbox.report))).serve)
    else:
        shared = SharedInbox(socket)
        caller.drive(
            _InFlight(caller, shared, output, partial(_job, work, Reporter(link, shared.report))).serve
        )
    if caller.loop is not None:
        caller.loop.close()


class _Batches:
    """One batch at a time. A single job is a batch of one."""

    def __init__(self, caller: Caller, inbox: Inbox, output: Output, job: Callable[[Order], Job]) -> None:
        self._caller = caller
        self._inbox = inbox
        self._output = output
        self._job = job

    def serve(self) -> None:
        self._inbox.send(_ready(self._caller))
        while not isinstance(message := self._inbox.take(self._caller.model.max_batch), Stop):
            if isinstance(message, Run):
                self._run(message.orders)
            elif isinstance(message, (Sleep, Wake)):
                self._inbox.send(_sleep_or_wake(self._caller, self._output, message))

    def _run(self, batch: list[Order]) -> None:
        began = time.perf_counter()
        jobs = list(map(self._job, batch))
        self._inbox.running = {job._ticket: job for job in jobs}
        self._output.start(jobs)
        try:
            returned = self._caller.predict(jobs[:])
        except BaseException as error:
            answers = self._fail_or_split(batch, jobs, error)
        else:
            answers = _answers(jobs, returned)
        self._output.flush()
        for answer in answers:
            if answer.fault and cuda.is_dead(answer.fault):
                if len(jobs) == 1:
                    self._inbox.answer(time.perf_counter() - began, answers)
                _leave(self._inbox, answer.fault)
        if answers:
            self._inbox.answer(time.perf_counter() - began, answers)

    def _fail_or_split(self, batch: list[Order], jobs: list[Job], error: BaseException) -> list[Answer]:
        """A job that has emitted goes back to the node. Run again here, its two runs' pieces could mix."""
        if len(jobs) > 1 and cuda.is_dead(fault := describe(error)):
            _leave(self._inbox, fault)
        answers, again = [], []
        for order, job in zip(batch, jobs):
            if len(jobs) == 1 or job.cancelled:
                answers.append(_failure(job, error))
            else:
                discard_files(job)
                again.append(order)
        if emitted := [order.ticket for order in again if order.ticket in self._inbox.emitted]:
            _tell(describe(error).traceback)
            self._inbox.send(Recalled(emitted))
        self._inbox.run_singly([order for order in again if order.ticket not in emitted])
        return answers


class _InFlight:
    """Starts each job as it comes, in a task or a thread, and answers it as it ends."""

    def __init__(
        self, caller: Caller, inbox: SharedInbox, output: Output, job: Callable[[Order], Job]
    ) -> None:
        self._caller = caller
        self._inbox = inbox
        self._output = output
        self._job = job
        self._loop = None if caller.needs_thread else caller.loop
        self._starting = threading.Lock()
        self._threads = 0
        self._for_threads: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve(self) -> None:
        self._inbox.send(_ready(self._caller))
        while not isinstance(message := self._inbox.take(), Stop):
            if isinstance(message, Run):
                for order in message.orders:
                    copy_context().run(self._start, self._job(order))
            elif isinstance(message, Cancel):
                if job := self._inbox.running.get(message.ticket):
                    cancel(job)
            elif isinstance(message, (Sleep, Wake)):
                self._inbox.send(_sleep_or_wake(self._caller, self._output, message))

    def _start(self, job: Job) -> None:
        with self._starting:
            self._inbox.running[job._ticket] = job
            self._output.start([job])
        began = time.perf_counter()
        if self._loop is not None:
            self._loop.start(
                [job], partial(self._caller.predict_on_loop, job), partial(self._end, job, began)
            )
            return
        if self._threads < len(self._inbox.running):
            self._threads += 1
            threading.Thread(
                target=self._take_jobs, name=f"shepherd-job-{self._threads}", daemon=True
            ).start()
        self._for_threads.put(partial(copy_context().run, self._run, job, began))

    def _take_jobs(self) -> NoReturn:
        """Threads are kept, since libraries such as cuBLAS set up much for each new one."""
        while True:
            self._for_threads.get()()

    def _run(self, job: Job, began: float) -> None:
        try:
            (result,) = self._caller.predict([job])
        except BaseException as error:
            self._end(job, began, None, error)
        else:
            self._end(job, began, result, None)

    def _end(self, job: Job, began: float, result: Any, error: BaseException | None) -> None:
        answer = _answer(job, result) if error is None else _failure(job, error)
        self._output.flush()
        if answer.fault and cuda.is_dead(answer.fault):
            with self._starting:
                if len(self._inbox.running) == 1:
                    self._inbox.send(Answers(time.perf_counter() - began, [answer]))
                _leave(self._inbox, answer.fault)
        del self._inbox.running[job._ticket]
        self._inbox.send(Answers(time.perf_counter() - began, [answer]))


def _job(work: str, reporter: Reporter, order: Order) -> Job:
    params = {} if order.params == "{}" else json.loads(order.params)
    folder = f"{work}/{order.ticket}"
    return Job(order.id, order.attempt, params, order.inputs, folder, order.ticket, reporter, order.inflate)


def _answers(jobs: list[Job], returned: Any) -> list[Answer]:
    try:
        results = one_for_each(returned, len(jobs))
    except BaseException as error:
        return [_failure(job, error) for job in jobs]
    return list(map(_answer, jobs, results))


def _answer(job: Job, result: Any) -> Answer:
    try:
        output, content_type = encode_result(result)
        if output is not None and (len(output) > protocol.MAX_VALUE or has_outputs(job)):
            path = job.outputs / "output"
            path.unlink(missing_ok=True)
            path.write_bytes(output)
            output = None
    except BaseException as error:
        return _failure(job, error)
    return Answer(job._ticket, None, content_type, output, has_folder(job))


def _failure(job: Job, error: BaseException) -> Answer:
    return Answer(job._ticket, describe(error), folder=has_folder(job))


def _leave(inbox: Inbox | SharedInbox, fault: Fault) -> NoReturn:
    """Any job that ran with the guilty one fails as that does. Left unanswered, they are tried apart."""
    _tell(f"{fault.traceback}The CUDA context is lost, so this runner exits.")
    inbox.close()
    time.sleep(0.1)  # The node should hear of the answers before it hears of the exit.
    os._exit(cuda.EXIT_STATUS)


def _tell(text: str) -> None:
    with suppress(Exception):  # The model may have closed or replaced the stream.
        print(text, file=sys.stderr, flush=True)


def _sleep_or_wake(caller: Caller, output: Output, message: Sleep | Wake) -> Ready | Broken:
    try:
        caller.call(caller.model.sleep if isinstance(message, Sleep) else caller.model.wake)
    except BaseException as error:
        return _broken(error)
    output.flush()
    return _ready(caller)


def _ready(caller: Caller) -> Ready:
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    model = caller.model
    return Ready(
        protocol.VERSION, model.max_batch, defines(type(model), "sleep"), memory, model.max_in_flight
    )


def _broken(error: BaseException) -> Broken:
    fault = describe(error)
    return Broken(fault.message, fault.traceback)


def _ask(socket: zmq.Socket[bytes], message: Message, answer: type[M]) -> M:
    socket.send(protocol.encode(message))
    while not isinstance(received := protocol.decode(socket.recv()), answer):
        pass
    return received


def _die_with_node(log: int) -> None:
    """The node's guard ends its runners. This covers the case that the guard was killed with it."""
    poller = select.poll()
    poller.register(log, select.POLLERR)
    if any(events & select.POLLERR for _, events in poller.poll()):
        os.killpg(os.getpgrp(), signal.SIGKILL)
