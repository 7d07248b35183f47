"""The runner's end of the socket, and the jobs that wait at the runner."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

import zmq

from shepherd.runner import protocol
from shepherd.runner.job import Job
from shepherd.runner.protocol import (
    Answer,
    Answers,
    Cancel,
    Emitted,
    Message,
    Order,
    Progress,
    Recall,
    Recalled,
    Run,
)

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_LISTEN_EVERY = 0.02
_GATHER = 0.001
"""Seconds of work whose answers may share a message. For quicker jobs a message costs more than the job."""
_MOST_GATHERED = 32


class Inbox:
    """The model's thread reads the socket itself between batches, so that no job changes threads.

    While the model works, a second thread looks in now and then: for recalls, cancels and unsent answers.
    """

    def __init__(self, address: str) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Order] = deque()
        self._commands: deque[Message] = deque()
        self._answers: list[Answer] = []
        self._seconds = 0.0
        self.running: dict[int, Job] = {}
        with _threads_that_yield():
            self._socket = zmq.Context().socket(zmq.DEALER)
            self._socket.rcvhwm = 0  # The node's window is the bound.
            self._socket.sndhwm = 64  # A model that emits faster than the node reads is held back.
            self._socket.linger = 0
            self._socket.connect(address)
            threading.Thread(target=self._listen, name="shepherd-inbox", daemon=True).start()

    def send(self, message: Message) -> None:
        with self._lock:
            self._send(message)

    def answer(self, seconds: float, answers: list[Answer]) -> None:
        """A batch that has a fault gets a message of its own, since the node counts failures in a row."""
        faulty = any(answer.fault for answer in answers)
        with self._lock:
            if faulty or seconds > _GATHER:
                self._send_answers()
            self._answers += answers
            self._seconds += seconds
            if faulty or self._seconds > _GATHER or not self._waiting or len(self._answers) >= _MOST_GATHERED:
                self._send_answers()

    def report(self, message: Progress | Emitted) -> None:
        """A thread that outlives its job has nobody to tell."""
        if message.ticket in self.running:
            self.send(message)

    def take(self, max_batch: int) -> Message:
        """Wait for a command, or for a `Run` of as many waiting jobs as fit in one batch."""
        self.running = {}
        with self._lock:
            if not self._answers or len(self._waiting) < max_batch:
                self._receive_ready()
            while not self._waiting and not self._commands:
                self._send_answers()
                self._receive()
                self._receive_ready()
            if self._commands:
                return self._commands.popleft()
            batch = [self._waiting.popleft()]
            while self._waiting and len(batch) < max_batch and not (batch[0].alone or self._waiting[0].alone):
                batch.append(self._waiting.popleft())
            return Run(batch)

    def run_singly(self, batch: list[Order]) -> None:
        with self._lock:
            self._waiting.extendleft(order._replace(alone=True) for order in reversed(batch))

    def _listen(self) -> NoReturn:
        while True:
            time.sleep(_LISTEN_EVERY)
            with self._lock:
                self._send_answers()  # The job behind them is not a quick one.
                self._receive_ready()

    def _receive_ready(self) -> None:
        while self._socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
            self._receive()

    def _receive(self) -> None:
        message = protocol.decode(self._socket.recv())
        if isinstance(message, Run):
            self._waiting.extend(message.orders)
        elif isinstance(message, Recall):
            self._send(Recalled([order.ticket for order in self._waiting]))
            self._waiting.clear()
        elif isinstance(message, Cancel):
            if job := self.running.get(message.ticket):
                job.cancelled = True
        elif message is not None:
            self._commands.append(message)

    def _send_answers(self) -> None:
        if self._answers:
            self._send(Answers(self._seconds, self._answers))
            self._answers, self._seconds = [], 0.0

    def _send(self, message: Message) -> None:
        self._socket.send(protocol.encode(message))


@contextmanager
def _threads_that_yield() -> Iterator[None]:
    """Threads started in here do not take the core from the model's thread when that wakes them."""
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):  # Only Linux has this.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
