"""The node's end of the link to one runner: a ZeroMQ socket, and the pipe that carries what it prints."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import zmq

from shepherd.runner import protocol
from shepherd.runner.protocol import MARK, MARK_START, RECORD, RECORD_START, Message, ProtocolError
from shepherd.sheep.launchers.launcher import Remote

_EVENTS, _POLLIN, _NOBLOCK = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)
_MESSAGES_AT_ONCE = 128
_LONGEST_MARK = len(MARK_START) + 19 * protocol.MAX_BATCH
_MARK_OR_RECORD = re.compile(MARK.pattern + b"|" + RECORD.pattern)


class OutputSplitter:
    """Separates the runner's marks and records from what the model prints, wherever the reads end."""

    def __init__(
        self, printed: Callable[[bytes, int | None], None], started: Callable[[list[list[int]]], None]
    ) -> None:
        self._printed = printed
        self._started = started
        self._held = b""

    def feed(self, data: bytes) -> None:
        """Start marks with nothing between them are passed on together."""
        data, at, batches = self._held + data, 0, list[list[int]]()
        while at < len(data):
            mark = _MARK_OR_RECORD.search(data, at)
            if mark and mark[1] and mark.start() == at:
                batches.append(list(map(int, mark[1].split(b","))))
                at = mark.end()
                continue
            if batches:
                self._started(batches)
                batches = []
            if (end := mark.start() if mark else _end_of_text(data, at)) > at:
                self._printed(data[at:end], None)
                at = end
            elif mark and (end := mark.end() + int(mark[3])) <= len(data):
                self._printed(data[mark.end() : end], int(mark[2]))
                at = end
            else:
                break
        self._held = data[at:]
        if batches:
            self._started(batches)


def _end_of_text(data: bytes, at: int) -> int:
    """What more bytes could turn into a mark is no text yet."""
    start = data.rfind(b"\0", max(at, len(data) - _LONGEST_MARK))
    tail = data[start:]
    may_be_mark = any(head.startswith(tail[: len(head)]) for head in (MARK_START, RECORD_START))
    return start if start >= 0 and may_be_mark and b"\n" not in tail else len(data)


class Link:
    """It is driven by `add_reader`: `zmq.asyncio` would cost more than all the rest of a small job."""

    def __init__(
        self, folder: Path, output: OutputSplitter, received: Callable[[Message | ProtocolError], None]
    ) -> None:
        self._output = output
        self._received = received
        self._loop = asyncio.get_running_loop()

        pipe = folder / protocol.LOG_NAME
        os.mkfifo(pipe)
        with ExitStack() as opened:
            self._pipe = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
            opened.callback(os.close, self._pipe)
            # A pipe with no writer would read as ended, for ever.
            opened.callback(os.close, os.open(pipe, os.O_WRONLY))
            try:
                self._socket: zmq.Socket[bytes] = opened.enter_context(
                    zmq.Context.instance().socket(zmq.DEALER)
                )
                self._socket.set(zmq.LINGER, 0)
                self._socket.set(zmq.SNDHWM, 0)  # The window bounds what is sent.
                self._socket.set(zmq.MAXMSGSIZE, protocol.MAX_FRAME)
                self._socket.bind(f"ipc://{folder / protocol.SOCKET_NAME}")
            except zmq.ZMQError as error:  # No descriptors left, say. pyzmq's errors are not `OSError`s.
                raise OSError(error.errno, error.strerror) from error
            self._opened = opened.pop_all()
        self._loop.add_reader(self._pipe, self._read_output)
        self._loop.add_reader(self._socket.fileno(), self.read)
        self.read()

    def send(self, message: Message) -> None:
        """A message to a runner that is gone is dropped: its exit tells the rest."""
        with suppress(zmq.Again):
            self._socket.send(protocol.encode(message), _NOBLOCK)
        # The socket signals by edges, and sending may have swallowed one.
        if self._socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
            self._loop.call_soon(self.read)

    def read(self) -> None:
        """Pass on all that has arrived. What a job printed is always passed on before its answer."""
        if self._socket.closed:
            return
        frames = []
        with suppress(zmq.Again):
            for _ in range(_MESSAGES_AT_ONCE):
                frames.append(self._socket.recv(_NOBLOCK))
            self._loop.call_soon(self.read)
        self._read_output()
        for frame in frames:
            _pass_on(frame, self._received)

    def close(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_reader(self._pipe)
        self._opened.close()

    def _read_output(self) -> None:
        try:
            data = os.read(self._pipe, 2**16)  # All that a pipe holds.
        except BlockingIOError:
            return
        self._output.feed(data)


class RemoteLink:
    """The same, where the socket and the pipe are on the runner's machine."""

    def __init__(
        self, remote: Remote, output: OutputSplitter, received: Callable[[Message | ProtocolError], None]
    ) -> None:
        self._remote = remote
        remote.printed.connect(output.feed)
        remote.received.connect(lambda frame: _pass_on(frame, received))

    def send(self, message: Message) -> None:
        self._remote.send(protocol.encode(message))

    def read(self) -> None:
        """All has been passed on by the time that an exit is known."""

    def close(self) -> None:
        """It ends with its process."""


def _pass_on(frame: bytes, received: Callable[[Message | ProtocolError], None]) -> None:
    try:
        message: Message | ProtocolError | None = protocol.decode(frame)
    except ProtocolError as error:
        message = error
    if message is not None:
        received(message)
