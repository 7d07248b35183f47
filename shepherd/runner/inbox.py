"""The runner's end of the socket, and the jobs that wait at the runner."""

from __future__ import annotations

import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

import zmq

from shepherd.runner import protocol
from shepherd.runner.job import Job, cancel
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


def connect(address: str) -> zmq.Socket[bytes]:
    with _threads_that_yield():
        socket: zmq.Socket[bytes] = zmq.Context().socket(zmq.DEALER)
        socket.rcvhwm = 0  # The node's window is the bound.
        socket.sndhwm = 64  # A model that emits faster than the node reads is held back.
        socket.linger = 0
        socket.connect(address)
    return socket


class Inbox:
    """For one batch at a time. The model's thread reads the socket itself, so that no job changes threads.

    While the model works, a second thread looks in now and then: for recalls, cancels and unsent answers.
    """

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket = socket
        self._lock = threading.Lock()
        self._waiting: deque[Order] = deque()
        self._commands: deque[Message] = deque()
        self._answers: list[Answer] = []
        self._seconds = 0.0
        self.running: dict[int, Job] = {}
        self.emitted: set[int] = set()
        """Those of the running jobs that have."""
        with _threads_that_yield():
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
            if isinstance(message, Emitted):
                self.emitted.add(message.ticket)
            self.send(message)

    def take(self, max_batch: int) -> Message:
        """Wait for a command, or for a `Run` of as many waiting jobs as fit in one batch."""
        self.running, self.emitted = {}, set()
        with self._lock:
            if self._waiting and (not self._answers or len(self._waiting) < max_batch):
                self._receive_ready()
            while not self._waiting and not self._commands:
                self._send_answers()
                self._receive()
                if max_batch > 1:
                    self._receive_ready()
            if self._commands:
                return self._commands.popleft()
            batch = [self._waiting.popleft()]
            while self._waiting and len(batch) < max_batch and not (batch[0].alone or self._waiting[0].alone):
                batch.append(self._waiting.popleft())
            return Run(batch)

    def close(self) -> None:
        """Deliver what has been answered. Any thread that uses the inbox afterwards waits for ever."""
        self._lock.acquire()
        self._send_answers()
        _deliver_and_close(self._socket)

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
                cancel(job)
        elif message is not None:
            self._commands.append(message)

    def _send_answers(self) -> None:
        if self._answers:
            self._send(Answers(self._seconds, self._answers))
            self._answers, self._seconds = [], 0.0

    def _send(self, message: Message) -> None:
        self._socket.send(protocol.encode(message))


class SharedInbox:
    """For jobs in flight. One thread waits for the node's messages, while any other may send at once."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket = socket
        self._lock = threading.Lock()
        self._bell, self._ring = os.pipe()
        self._asleep = False
        self._poller = select.poll()
        self._poller.register(socket.fileno(), select.POLLIN)
        self._poller.register(self._bell, select.POLLIN)
        self.running: dict[int, Job] = {}

    def send(self, message: Message) -> None:
        frame = protocol.encode(message)
        with self._lock:
            self._socket.send(frame)
            # The socket signals by edges, and sending may have swallowed the one that `take` waits for.
            if self._asleep and self._socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                self._asleep = False
                os.write(self._ring, b"!")

    def report(self, message: Progress | Emitted) -> None:
        if message.ticket in self.running:
            self.send(message)

    def close(self) -> None:
        self._lock.acquire()
        _deliver_and_close(self._socket)

    def take(self) -> Message | None:
        while True:
            with self._lock:
                self._asleep = not self._socket.get(_EVENTS) & _POLLIN  # type: ignore[operator]
                if not self._asleep:
                    frame = self._socket.recv()
                    break
            if any(ready == self._bell for ready, _ in self._poller.poll()):
                os.read(self._bell, 4096)
        return protocol.decode(frame)


def _deliver_and_close(socket: zmq.Socket[bytes]) -> None:
    context = socket.context
    socket.close(linger=2000)
    context.term()


@contextmanager
def _threads_that_yield() -> Iterator[None]:
    """Threads started in here do not take the core from the model's thread when that wakes them."""
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):  # Only Linux has this.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
