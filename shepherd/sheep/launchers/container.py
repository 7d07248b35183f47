"""A started container, as a `Process`, and its removal."""

import asyncio
import logging
import signal
import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from docker import DockerClient
from docker.errors import APIError, DockerException, NotFound

from shepherd.errors import Unavailable
from shepherd.images import Engine
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.launcher import KEPT_OUTPUT, Exit
from shepherd.sheep.launchers.threads import in_own_thread

log = logging.getLogger(__name__)

WATCH_DEADLINE = 300
"""A connection that died in silence is replaced after this long."""
OUTAGE_PAUSE = 0.5
KILL_DEADLINE = 10.0
OOM_LAG = 0.5
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5.0
REMOVE_DEADLINE = 20.0

REMOVED = Exit(signal=signal.SIGKILL, output="The container was removed.")
PAUSED = Exit(signal=signal.SIGKILL, output="The container was paused, and did not resume.")


class Container:
    def __init__(self, name: str, engine: Engine, removals: "Removals") -> None:
        self.name = name
        """What the engine is asked for it by: its id, which outlasts a `docker rename`."""
        self._engine = engine
        self._removals = removals
        self._started_at = time.time()
        self._stopping = False
        self._exit: Exit | None = None
        self._one_waiter = asyncio.Lock()
        self._given_up: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._watch: asyncio.Future[None] | None = None

    async def wait(self) -> Exit:
        async with self._one_waiter:
            while self._exit is None:
                with suppress(Unavailable):
                    await self._watch_once()
                    self._exit = PAUSED if self._given_up.done() else await self._find_exit()
                if self._exit is None:
                    await asyncio.sleep(OUTAGE_PAUSE)
            return self._exit

    def give_up(self) -> None:
        """Have it count as ended. A kill would thaw it, for just long enough to accept a job."""
        self._given_up.set_result(None)

    async def stop(self, grace: float) -> None:
        try:
            await self.halt(grace)
        finally:
            await self._removals.remove(self.name)

    async def halt(self, grace: float) -> Exit | None:
        """End it, and leave it in the engine. None if the engine does not say that it has ended."""
        self._stopping = True
        with suppress(Unavailable):
            if not await self._ends_on(signal.SIGTERM, grace):
                await self._ends_on(signal.SIGKILL, KILL_DEADLINE)
        return self._exit

    async def _ends_on(self, number: signal.Signals, seconds: float) -> bool:
        if self._exit is None:
            await self._engine.ask(lambda client: self._signal(client, number))
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.wait()
        return self._exit is not None

    async def _watch_once(self) -> None:
        """Return when the container may have ended. A cancelled waiter leaves the watch to the next."""
        if self._watch is None:
            client = await self._engine.ask(lambda client: client)
            self._watch = in_own_thread(lambda: self._block_while_running(client), self.name)
        await asyncio.wait([self._watch, self._given_up], return_when=asyncio.FIRST_COMPLETED)
        self._watch = None

    async def _find_exit(self) -> Exit | None:
        ended = await self._engine.ask(self._inspect)
        if ended is None or ended is REMOVED or ended.signal != signal.SIGKILL or ended.out_of_memory:
            return ended
        # The engine can hear of the exit before it hears why. Then only its events tell.
        deadline = time.monotonic() + OOM_LAG
        while not self._stopping and time.monotonic() < deadline:
            if await self._engine.ask(self._had_oom_event):
                return replace(ended, out_of_memory=True)
            await asyncio.sleep(0.05)
        return ended

    def _block_while_running(self, client: DockerClient) -> None:
        # Whatever ends the wait, it is the inspection after it that says what happened.
        with suppress(DockerException, OSError):
            client.api.wait(self.name, timeout=WATCH_DEADLINE)

    def _signal(self, client: DockerClient, number: signal.Signals) -> None:
        with suppress(APIError):  # It has ended already.
            client.api.kill(self.name, number.name)

    def _inspect(self, client: DockerClient) -> Exit | None:
        try:
            state = client.api.inspect_container(self.name)["State"]
        except NotFound:
            return REMOVED
        if state["Running"]:
            return None
        printed = b""
        with suppress(APIError):  # It is being removed.
            printed = client.api.logs(self.name, tail=200)
        ended = Exit(out_of_memory=state["OOMKilled"], output=printed[-KEPT_OUTPUT:].decode(errors="replace"))
        code = state["ExitCode"]
        return (
            replace(ended, signal=code - 128) if 128 < code < 128 + signal.NSIG else replace(ended, code=code)
        )

    def _had_oom_event(self, client: DockerClient) -> bool:
        only = {"container": self.name, "event": "oom"}
        # The stubs allow only whole seconds; the engine takes fractions too.
        events = client.api.events(self._started_at, time.time(), only)  # type: ignore[call-overload]
        return bool(list(events))


class Removals:
    """Removes containers: now if the engine answers, and otherwise as soon as it does."""

    def __init__(self, engine: Engine, guard: Guard) -> None:
        self._engine = engine
        self._guard = guard
        self._overdue: set[str] = set()

    async def remove(self, name: str) -> None:
        """Return once the container is gone, or the engine has failed to remove it. Outlasts a cancel."""
        settled = asyncio.Event()
        self._guard.own(self._keep_trying(name, settled))
        await settled.wait()

    async def catch_up(self) -> None:
        """Raise `Unavailable` while an outage keeps a stopped runner alive: it may still hold a GPU."""
        for name in list(self._overdue):
            await self._try(name)

    async def _keep_trying(self, name: str, settled: asyncio.Event) -> None:
        pause = FIRST_PAUSE
        try:
            while True:
                try:
                    if (refusal := await self._try(name)) is None:
                        return
                except Unavailable as outage:
                    self._overdue.add(name)
                    refusal = str(outage)
                if not settled.is_set():
                    log.warning("Container %s will be removed later: %s", name, refusal)
                    settled.set()
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
        finally:
            settled.set()

    async def _try(self, name: str) -> str | None:
        try:
            async with asyncio.timeout(REMOVE_DEADLINE):
                refusal = await self._engine.call(lambda client: _remove(client, name))
        except TimeoutError:
            raise Unavailable(f"Docker has not removed {name} in {REMOVE_DEADLINE:g} s.") from None
        self._overdue.discard(name)
        if refusal is None:
            self._guard.release(name)
        return refusal


def _remove(client: DockerClient, name: str) -> str | None:
    """Return the engine's reason, if the container is still there."""
    try:
        try:
            client.api.remove_container(name, force=True, v=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            # Someone else is removing it already.
            client.api.wait(name, timeout=10, condition="removed")
    except NotFound:
        pass
    except APIError as error:
        return str(error.explanation)
    return None
