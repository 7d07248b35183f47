"""A runner's companion in its pod: it offers the link and the folders that a node would, and relays them.

    python -m shepherd.sheep.agent FOLDER PORT POD_UID SHA256_OF_THE_TOKEN

It ends with its link. A native runner then ends by itself, and any other fails its liveness probe.
"""

import asyncio
import hashlib
import math
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import zmq
import zmq.asyncio

from shepherd.errors import Malformed, Unavailable
from shepherd.runner import protocol
from shepherd.sheep.folders import remove, take_outputs
from shepherd.sheep.wire import Kind, Wire

TO_BE_FOUND = 900.0
"""The node learns the pod's address only once the runner's image has been pulled."""


class Agent:
    def __init__(self, folder: Path, pod: str, token_hash: str) -> None:
        self._link, self._work = folder / "link", folder / "work"
        self._pod, self._token_hash = pod, token_hash
        self._node = asyncio.Future[Wire]()

    async def run(self, port: int) -> None:
        await asyncio.start_server(self._connected, None, port)
        self._socket = zmq.asyncio.Context().socket(zmq.DEALER)
        self._socket.set(zmq.SNDHWM, 0)
        self._socket.set(zmq.MAXMSGSIZE, protocol.MAX_FRAME)
        self._socket.bind(f"ipc://{self._link / protocol.SOCKET_NAME}")
        # The runner is started as soon as the pipe has its name, and then it must have a reader.
        os.mkfifo(draft := self._link / "draft")
        self._pipe = os.open(draft, os.O_RDONLY | os.O_NONBLOCK)
        draft.rename(self._link / protocol.LOG_NAME)
        async with asyncio.timeout(TO_BE_FOUND):
            node = await self._node
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(self._relay_messages(node))
            self._tasks.create_task(self._relay_log(node))
            await self._obey(node)

    async def _connected(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        wire = Wire(reader, writer)
        with suppress(Unavailable):
            wire.send(Kind.POD, self._pod.encode())
            _, token = await wire.receive(100)
            if hashlib.sha256(token).hexdigest() == self._token_hash:
                kind, ticket = await wire.receive(100)
                if kind == Kind.LINK and not self._node.done():
                    return self._node.set_result(wire)
                if kind in (Kind.PUT, Kind.TAKE):
                    await self._transfer(wire, kind, self._work / str(int(ticket)))
        return wire.close()

    async def _transfer(self, wire: Wire, kind: int, folder: Path) -> None:
        """What is cut short leaves nothing."""
        private = Path(await asyncio.to_thread(tempfile.mkdtemp, prefix=".", dir=self._work))
        try:
            if kind == Kind.PUT:
                await wire.receive_files(private / "inputs", math.inf)
                await asyncio.to_thread(private.rename, folder)
                wire.send(Kind.END)
            else:
                has_folder = await asyncio.to_thread(os.path.lexists, folder)
                await wire.send_files(
                    await asyncio.to_thread(take_outputs, folder, private) if has_folder else {}
                )
        except (OSError, Malformed) as error:
            wire.send(Kind.END, str(error).encode(errors="replace"))
        finally:
            await remove(private)

    async def _obey(self, node: Wire) -> None:
        while True:
            kind, data = await node.receive()
            if kind == Kind.MESSAGE:
                with suppress(zmq.Again):  # The runner is gone, and its exit tells the rest.
                    await self._socket.send(data, zmq.NOBLOCK)
            elif kind == Kind.DROP:
                self._tasks.create_task(remove(self._work / str(int(data))))
            elif kind == Kind.PING:
                self._pass_log(node)
                node.send(Kind.PING, data)

    async def _relay_messages(self, node: Wire) -> None:
        while True:
            message = await self._socket.recv()
            self._pass_log(node)  # What a job printed goes before its answer.
            node.send(Kind.MESSAGE, message)
            await node.drain()
            await asyncio.sleep(0)  # Neither of those waits while the runner keeps talking.

    async def _relay_log(self, node: Wire) -> None:
        """A pipe that has never had a writer does not become readable."""
        loop, is_open = asyncio.get_running_loop(), True
        while is_open:
            readable = asyncio.Event()
            loop.add_reader(self._pipe, readable.set)
            await readable.wait()
            loop.remove_reader(self._pipe)
            is_open = self._pass_log(node)
            await node.drain()
        node.send(Kind.CLOSED)

    def _pass_log(self, node: Wire) -> bool:
        """Say whether the pipe has a writer."""
        with suppress(BlockingIOError):
            if not (data := os.read(self._pipe, 2**16)):  # All that a pipe holds.
                return False
            node.send(Kind.LOG, data)
        return True


async def main(folder: str, port: str, pod: str, token_hash: str) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, os._exit, 0)  # Or the pod shows `Error`.
    try:
        await Agent(Path(folder), pod, token_hash).run(int(port))
    except* (Unavailable, TimeoutError):
        print("The node is gone, or is done with this pod.", flush=True)
    os._exit(0)  # Neither ZeroMQ nor a removal is worth waiting for.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
