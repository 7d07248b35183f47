"""An HTTP server's life, and each job's course from its request to its answer."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp

from shepherd.config.settings import Settings
from shepherd.errors import Malformed, TooLarge
from shepherd.jobs import FailureKind
from shepherd.runner.protocol import Answer, Answers, Fault
from shepherd.sheep.events import Capacity, Held
from shepherd.sheep.launchers import Launcher, LaunchSpec, Server, ServerSpec
from shepherd.sheep.live import Live
from shepherd.sheep.runners.http.answer import Output, passed_headers, read_start, refusal
from shepherd.sheep.runners.http.connection import BROKEN, Connections, Health, cause, is_garbage
from shepherd.sheep.runners.http.request import Request, make_request
from shepherd.sheep.runners.runner import TO_TERMINATE, Outlets, Recipe, Runner

TO_RECOVER = 10.0
"""A server in doubt that fails `ready` for this long has crashed."""
GATEWAY_PATIENCE = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.01, 1.0, 10.0
_BUSY_IN_PASSING = 0.5
_QUICK_START = 2.0
_TO_NOTICE_HANGUP = 1.5
_TO_EXIT = 0.1


class HttpRunner(Runner):
    parks = True
    keeps_last_words = True
    _server: Server | None = None
    _connections: Connections

    def __init__(
        self, launcher: Launcher, settings: Callable[[], Settings], recipe: Recipe, outlets: Outlets
    ) -> None:
        super().__init__(recipe, outlets)
        assert recipe.http is not None
        self._http = recipe.http
        self._can_sleep = self._http.sleep is not None
        # Any caller can draw a 500 from most servers. Only `ready` says that one has gone bad.
        self.capacity = Capacity(max_in_flight=self._http.max_in_flight, goes_bad=False)
        self._launcher = launcher
        self._settings = settings
        self._loaded = False
        self._evidence = ""
        """Why it was last found unready."""
        self._check: asyncio.Task[None] | None = None
        """While its health is in doubt. No request goes out meanwhile."""
        self._jobs: dict[int, asyncio.Timeout] = {}
        """By ticket: what hangs up on the job."""
        self._requests = 0
        """That are with the server now."""
        self._hung_up_at = -math.inf
        self._unreported: list[tuple[float, Answer]] = []

    def submit(self, jobs: list[Held]) -> None:
        for held in jobs:
            self._spawn(self._run(held))

    def cancel(self, ticket: int) -> None:
        if (scope := self._jobs.pop(ticket, None)) is not None:
            scope.reschedule(0)

    def set_awake(self, awake: bool) -> None:
        self.ready = None
        self._spawn(self._wake() if awake else self._sleep())

    def overdue(self, step: str, allowed: float) -> str:
        if step == "sleep":
            return f"The server did not answer POST {self._http.sleep} within {allowed:g} s."
        return f"The server was not ready within {allowed:g} s (`load_timeout`). {self._evidence}".strip()

    async def _launch(self, spec: LaunchSpec) -> None:
        http = self._http
        wanted = ServerSpec(
            http.command or (), http.image, http.port, http.folder, self._transcript.write, self._secrets
        )
        self._server = server = await self._launcher.serve(spec, wanted)
        self._spawn(self._watch(server))
        self._note_remote(server)
        self._spawn(self._connect(server))

    async def _connect(self, server: Server) -> None:
        if self.remote:
            await self.remote.started()
        if server.address:
            self._connections = Connections(server.address, self._http, relayed=server.relayed)
            await self._become_ready()

    async def _end(self) -> None:
        if (server := self._server) is not None:
            try:
                if hasattr(self, "_connections"):
                    await self._connections.close()
            finally:
                await server.stop(TO_TERMINATE)

    async def _watch(self, server: Server) -> None:
        self._exited(await server.wait(), loaded=self._loaded)

    async def _become_ready(self) -> None:
        """The sheep keeps the deadline."""
        began = time.monotonic()
        while (verdict := await self._connections.probe()).health is not Health.READY:
            self._evidence = verdict.evidence
            if time.monotonic() - began > _QUICK_START:
                self.unready = verdict.finding
            if verdict.health is Health.BROKEN:
                await asyncio.sleep(_TO_EXIT)  # Its log says why, and may lag.
                return self.give_up(FailureKind.LOAD, f"The server cannot get ready. {verdict.evidence}")
            await asyncio.sleep(min(0.01 + (time.monotonic() - began) / 50, 0.5))
        self._loaded, self._evidence, self.unready = True, "", ""
        return self._say_ready()

    async def _sleep(self) -> None:
        await self._recovered()
        if self._http.sleep:
            # A server that still works on a job that was hung up on may not survive being put to sleep.
            await asyncio.sleep(self._hung_up_at + _TO_NOTICE_HANGUP - time.monotonic())
            if problem := await self._connections.order(self._http.sleep):
                return self.give_up(FailureKind.CRASH, f"The server did not go to sleep. {problem}")
        return self._say_ready()

    async def _wake(self) -> None:
        if self._http.wake and (problem := await self._connections.order(self._http.wake)):
            return self.give_up(FailureKind.CRASH, f"The server did not wake. {problem}")
        if self._http.ready and self._http.wake:
            return await self._become_ready()
        if self._http.ready:  # It has been awake all along, and so has nothing to load.
            self._check_health()
            await self._recovered()
        return self._say_ready()

    def _check_health(self, pause: float = 0) -> None:
        self._check = self._check or self._spawn(self._await_recovery(pause))

    async def _recovered(self) -> None:
        """Never returns if the server has crashed: the session then has its jobs."""
        while self._check is not None:
            await asyncio.shield(self._check)

    async def _await_recovery(self, pause: float) -> None:
        began = time.monotonic()
        await asyncio.sleep(pause)
        while (verdict := await self._connections.probe()).health is not Health.READY:
            if verdict.health is Health.SILENT and self._requests:
                break  # Many a server answers nothing else while it works.
            if verdict.health is Health.BROKEN or time.monotonic() - began >= TO_RECOVER:
                self.give_up(FailureKind.CRASH, f"The server is no longer ready. {verdict.evidence}")
                await asyncio.Future()
            await asyncio.sleep(0.25)
        self._check = None

    async def _run(self, held: Held) -> None:
        await self._recovered()
        ticket, began = held.ticket, time.monotonic()
        output = Output(self.work, ticket)
        try:
            async with asyncio.timeout(None) as self._jobs[ticket]:
                self._started([[ticket]])
                answer = await self._answer(held, output)
        except TimeoutError:
            answer, self._hung_up_at = Answer(ticket, Fault("model", "It was stopped.", "")), time.monotonic()
            if self._http.ready and not self._requests:  # It may have timed out because the server hangs.
                self._check_health()
        self._jobs.pop(ticket, None)
        if not self._unreported:
            asyncio.get_running_loop().call_soon(self._report_answers)
        self._unreported.append((time.monotonic() - began, answer._replace(folder=output.file is not None)))

    def _report_answers(self) -> None:
        """As one event, or the last of the requests that broke together would seem to have been alone."""
        ended, self._unreported = self._unreported, []
        self._answered(Answers(sum(seconds for seconds, _ in ended), [answer for _, answer in ended]))

    async def _answer(self, held: Held, output: Output) -> Answer:
        try:
            return await self._send_until_taken(held, make_request(held, self._http, self.work), output)
        except BROKEN as error:
            self._check_health(_TO_EXIT)
            await self._recovered()
            printed = self._transcript.last_words()
            if is_garbage(error):
                fault = Fault("model", f"The server's answer is not HTTP: {cause(error)}", printed)
            else:
                fault = Fault("crash", f"The connection to the server broke: {cause(error)}", printed)
        except (Malformed, ValueError) as error:
            fault = Fault("input", str(error), "")
        except TooLarge as error:
            fault = Fault("model", str(error), "")
        except OSError as error:
            fault = Fault("disk", f"The server's answer cannot be stored: {error}.", "")
        return Answer(held.ticket, fault)

    async def _send_until_taken(self, held: Held, request: Request, output: Output) -> Answer:
        """Try again for as long as the server is busy."""
        began, pause, told = time.monotonic(), _FIRST_PAUSE, False
        last_try = began + GATEWAY_PATIENCE if held.job.options.gateway else math.inf
        while True:
            self._requests += 1
            try:
                async with await self._connections.send(request) as response:
                    if response.status not in self._http.busy or time.monotonic() >= last_try:
                        return await self._take(held.ticket, response, output)
                    status, asked = response.status, _retry_after(response)
                    await read_start(response)
            except aiohttp.ClientConnectorError:  # The job has not reached it, and is no suspect yet.
                status, asked = 0, 0
            finally:
                self._requests -= 1
            if not status or time.monotonic() - began + asked > _BUSY_IN_PASSING:
                self._check_health()
                if status and not told:
                    self._transcript.write(
                        b"The server is busy (%d), so the job waits.\n" % status, held.ticket
                    )
                    told = True
            await asyncio.sleep(min(max(asked, pause * random.uniform(0.5, 1)), last_try - time.monotonic()))
            pause = min(2 * pause, _LONGEST_PAUSE)
            await self._recovered()

    async def _take(self, ticket: int, response: aiohttp.ClientResponse, output: Output) -> Answer:
        live, headers = self._live(ticket) or Live(""), passed_headers(response)
        if not 200 <= response.status < 300:
            body = await read_start(response)
            live.respond(response.status, headers)
            live.write(body)
            if response.status >= 500 and self._http.ready:
                self._check_health()
            return Answer(ticket, refusal(response.status, body))
        live.respond(response.status, headers)
        await output.receive(response, live, self._settings().limits.output_size)
        # With no length and no chunks, the server's death looks like the body's end.
        unframed = response.content_length is None and "transfer-encoding" not in response.headers
        if unframed and response.status != 204 and not await self._connections.is_alive():
            raise aiohttp.ClientPayloadError
        if quote := await output.failure(self._http.failed_if):
            return Answer(ticket, Fault("model", f"The server reports a failure: {quote}", ""))
        content_type = headers.get("content-type", "application/octet-stream")
        return Answer(ticket, None, content_type, None if output.file else bytes(output.data))


def _retry_after(response: aiohttp.ClientResponse) -> float:
    with suppress(ValueError):
        return min(int(response.headers.get("retry-after", "")[:9]), _LONGEST_ASKED)
    return 0
