"""The node's end of the link to one runner: a ZeroMQ socket, and the pipe that carries what it prints."""

import asyncio
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import zmq

from shepherd.runner import protocol
from shepherd.runner.protocol import MARK, MARK_START, Message, ProtocolError

_EVENTS, _POLLIN, _NOBLOCK = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)
_MESSAGES_AT_ONCE = 128
_LONGEST_MARK = len(MARK_START) + 19 * protocol.MAX_BATCH


class OutputSplitter:
    """Separates the runner's start marks from what the model prints, wherever the reads happen to end."""

    def __init__(self, printed: Callable[[bytes], None], started: Callable[[list[int]], None]) -> None:
        self._printed = printed
        self._started = started
        self._held = b""

    def feed(self, data: bytes) -> None:
        *pieces, rest = MARK.split(self._held + data)
        for text, tickets in zip(pieces[::2], pieces[1::2], strict=True):
            if text:
                self._printed(text)
            self._started([int(ticket) for ticket in tickets.split(b",")])
        start = rest.rfind(b"\0", -_LONGEST_MARK)
        tail = rest[start:] if start >= 0 else b""
        may_be_mark = MARK_START.startswith(tail[: len(MARK_START)]) and b"\n" not in tail
        self._held = tail if may_be_mark else b""
        if len(rest) > len(self._held):
            self._printed(rest[: len(rest) - len(self._held)])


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
            try:
                message: Message | ProtocolError | None = protocol.decode(frame)
            except ProtocolError as error:
                message = error
            if message is not None:
                self._received(message)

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
