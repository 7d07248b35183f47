"""Runs a request's job, and sends its answer: whole, or as it comes."""

import asyncio
import json
import re
import zlib
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import web

from shepherd.api.bodies import SMALL
from shepherd.api.gateway.bodies import LARGEST_JSON, LONGEST_FIELD
from shepherd.api.gateway.errors import JOB, NO_RETRY, PASSING, Fault
from shepherd.api.gateway.python_models import (
    PLAIN_TEXT,
    BadAnswer,
    Embeddings,
    Wording,
    check_text,
    result_of,
)
from shepherd.api.problems import explain
from shepherd.api.replies import INERT, STREAMING, job_headers, send_file
from shepherd.config.settings import MiB
from shepherd.config.units import format_size
from shepherd.jobs import File, Job, State, Target
from shepherd.service import Service
from shepherd.service.streams import BrokenStream, Head, Stream
from shepherd.service.submission import Request
from shepherd.service.uploads import Part

QUIET = 15.0
"""Seconds of silence after which a stream gets a comment, and with the first its 200."""
_EVENT_STREAM = {"content-type": "text/event-stream; charset=utf-8"}

MOST_HELD = 4 * MiB
_LAST = (
    rb"(?:message_stop|response\.(?:completed|incomplete|failed)|image_\w+\.completed"
    rb"|transcript\.text\.done|speech\.audio\.done)"
)
_FINAL = re.compile(
    rb'^(?:data: ?(?:\[DONE\]|\{"type": ?"%s")|event: ?%s\r?$)' % (_LAST, _LAST), re.MULTILINE
)


class Events:
    """Passes on a server's events whole, so that one of Shepherd's can follow.

    A client takes the last event for success, so that may go out only once the job is committed.
    """

    def __init__(self) -> None:
        self.held = bytearray()
        self.takes_comments = True
        """Not within an event; nor after one with an id, where a comment breaks OpenAI's client."""
        self.cut = False
        """What has gone out ends within an event, which was too large to hold."""
        self._final = False

    def feed(self, piece: bytes) -> bytes:
        """What may go out now."""
        held, seen = self.held, len(self.held)
        held += piece
        end = 0 if self._final else _boundary(held, max(seen - 2, 0), len(held))
        if end and (final := _FINAL.search(held, 0, end)):
            self._final, end = True, _boundary(held, 0, final.start())
        if end:
            self.cut = False
        if len(held) - end > MOST_HELD:
            self.cut, self.takes_comments, end = True, False, len(held) - 1
        ready = bytes(held[:end])
        del held[:end]
        if ready.startswith(b"id:") or b"\nid:" in ready:
            self.takes_comments = False
        return ready


class Answer:
    """One request's. A rollback can move a job, so what kind of model answers is known only when it does."""

    def __init__(self, service: Service, request: web.Request, wording: Wording | None = None) -> None:
        self._service = service
        self._request = request
        self._wording = wording
        self._reply: web.StreamResponse | None = None
        self._events: Events | None = Events()
        """None while what goes out is not an event stream."""
        self._head: Head | None = None
        self._begun = False
        self._said = self._checksum = 0
        """Of a Python model's text that has gone out: its length, and its CRC."""
        self._emitted = False

    async def whole(self, asked: Request, body: Part, target: Target | None = None) -> web.StreamResponse:
        job, _ = await self._service.streams.wait(asked, body, target=target)
        self._request[JOB] = job
        self._service.gateway.check_final(job)
        return await self._whole(job)

    async def embeddings(self, asked: Request, embeddings: Embeddings) -> web.StreamResponse:
        jobs = await self._service.gateway.run_each(asked, embeddings.inputs)
        if jobs[-1].state is not State.DONE:
            self._request[JOB] = jobs[-1]
            fault = await self._fault(jobs[-1])
            return fault._replace(message=f"`input[{len(jobs) - 1}]`: {fault.message}").reply(self._request)
        self._request[JOB] = jobs[0]
        outputs = [await self._output(job) for job in jobs]
        if sum(len(content) for _, content in outputs) > SMALL:
            text = await asyncio.to_thread(embeddings.answer, jobs, outputs)
        else:
            text = embeddings.answer(jobs, outputs)
        return web.Response(body=text, content_type="application/json", headers=job_headers(jobs[0]))

    async def streamed(self, asked: Request, body: Part, *, events: bool = True) -> web.StreamResponse:
        """With `events`, the caller expects an event stream, and so can be sent comments."""
        async with self._service.streams.open(asked, body) as stream:
            self._request[JOB] = stream.job
            try:
                if (reply := await self._follow(stream, events)) is not None:
                    return reply
            except ConnectionError:
                self._abort()
            except Exception as error:
                if self._reply is None:
                    raise
                problem = explain(self._request, error, self._service.operations.settings())
                await self._fail(Fault.of_problem(problem))
        return self._reply or web.Response()

    async def _whole(self, job: Job) -> web.StreamResponse:
        headers = job_headers(job)
        answered = await self._service.streams.reply(job) if job.state is not State.CANCELLED else None
        if answered and (job.state is State.DONE or not answered[0].ok):
            head, file = answered
            server = self._service.gateway.server(job.target)
            if not (head.ok or head.status in PASSING or (server and head.status in server.busy)):
                headers |= NO_RETRY
            return await self._send(file, head, headers)
        if job.state is not State.DONE:
            return (await self._fault(job)).reply(self._request)
        content_type, content = await self._output(job)
        value = check_text(job, result_of(content_type, content))
        if isinstance(value, dict):
            return web.Response(body=content, content_type="application/json", headers=headers)
        if isinstance(said := self._words(job).whole(job, value), dict):
            return web.json_response(said, headers=headers)
        return web.Response(body=said.encode(), headers={**INERT, **headers, "Content-Type": PLAIN_TEXT})

    async def _send(self, file: File, head: Head, headers: dict[str, str]) -> web.StreamResponse:
        theirs = dict(head.headers)
        file = file._replace(content_type=theirs.pop("content-type", "application/octet-stream"))
        return await send_file(self._request, file, self._service.jobs.read, theirs | headers, head.status)

    async def _follow(self, stream: Stream, events: bool) -> web.StreamResponse | None:
        """Return the reply, if it turns out to be no stream."""
        async with aclosing(stream.items(QUIET)) as items:
            async for item in items:
                self._request[JOB] = job = stream.job
                match item:
                    case bytes():
                        await self._pass_on(job, self._events.feed(item) if self._events else item)
                    case list():
                        self._emitted = True
                        await self._pass_on(job, b"".join(self._say(job, json.loads(line)) for line in item))
                    case None if events and self._events and self._events.takes_comments:
                        await self._write(b": waiting\n\n")
                    case Head() if item.ok and job.state in (State.RUNNING, State.DONE):
                        self._head = item
                        if not item.is_event_stream and self._reply is not None:
                            raise BadAnswer(
                                f"The server of {job.target} did not answer with an event stream."
                            )
                        self._events = self._events if item.is_event_stream else None
                    case Head() | Job() if item is not job or job.state is not State.DONE:
                        if self._reply is None:
                            return await self._whole(job)
                        await self._fail(await self._fault(job))
                        break
                    case Job():
                        await self._write(await self._ending(job), last=True)
        return None

    async def _pass_on(self, job: Job, piece: bytes) -> None:
        if piece:
            if not self._begun and not await self._service.gateway.note_answer(job):
                raise BrokenStream(
                    f"The run of job `{job.id}` was lost. Send the request again.", code="run_lost"
                )
            self._begun = True
            await self._write(piece)

    def _say(self, job: Job, value: Any) -> bytes:
        if isinstance(piece := check_text(job, value), str):
            self._said += len(piece)
            self._checksum = _checksum(piece, self._checksum)
        return self._words(job).piece(job, piece)

    async def _ending(self, job: Job) -> bytes:
        if self._head is not None:
            return bytes(self._events.held) if self._events else b""
        value, wording, rest = result_of(*await self._output(job)), self._words(job), b""
        text = value if isinstance(value, str) else ""
        if not self._emitted or (isinstance(value, dict) and not self._said):
            rest = self._say(job, value)
        elif len(text) > self._said and _checksum(text[: self._said]) == self._checksum:
            rest = self._say(job, text[self._said :])  # It has emitted only the beginning of its result.
        return rest + wording.ending(job, text)

    async def _write(self, piece: bytes, *, last: bool = False) -> None:
        if self._reply is None:
            status, headers = self._head or (200, _EVENT_STREAM)
            self._reply = web.StreamResponse(
                status=status, headers={**STREAMING, **job_headers(self._request[JOB])}
            )
            self._reply.headers.update(headers)
            await self._reply.prepare(self._request)
        await (self._reply.write_eof(piece) if last else self._reply.write(piece))

    async def _fail(self, fault: Fault) -> None:
        """The status has gone out already. A stream that just ended would pass for a whole answer."""
        if self._events is None or self._events.cut:
            return self._abort()
        with suppress(ConnectionError):
            await self._write(fault.event(self._request), last=True)
        return None

    def _abort(self) -> None:
        if self._request.transport is not None:
            self._request.transport.abort()

    async def _fault(self, job: Job) -> Fault:
        answered = await self._service.streams.reply(job) if job.failure else None
        if answered is None or answered[0].ok:
            return Fault.of_job(await self._service.gateway.culprit(job))
        head, file = answered
        return Fault.of_server(head.status, await self._service.jobs.content(file, 0, LONGEST_FIELD))

    async def _output(self, job: Job) -> tuple[str, bytes]:
        file = next((file for file in job.outputs if file.name == "output"), None)
        if file is not None and file.size > LARGEST_JSON:
            raise BadAnswer(
                f"The result takes over {format_size(LARGEST_JSON)}. Fetch it from job `{job.id}`."
            )
        return (file.content_type, await self._service.jobs.content(file)) if file else ("", b"")

    def _words(self, job: Job) -> Wording:
        if self._wording is None:
            raise BadAnswer(f"Job `{job.id}` was moved to {job.target}, which does not serve this route.")
        return self._wording


def _checksum(text: str, before: int = 0) -> int:
    return zlib.crc32(text.encode(errors="replace"), before)


def _boundary(text: bytearray, start: int, stop: int) -> int:
    """Where the last whole event ends, or 0."""
    ends = [at + len(gap) for gap in (b"\n\n", b"\n\r\n") if (at := text.rfind(gap, start, stop)) >= 0]
    return max(ends, default=0)
