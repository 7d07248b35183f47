"""The routes of jobs."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Literal, TypeVar

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.bodies import Arrival
from shepherd.api.group_routes import controlled
from shepherd.api.problems import Problem
from shepherd.api.query import (
    PREDICT_OPTIONS,
    SUBMIT_OPTIONS,
    choice,
    flag,
    integer,
    job_id,
    owner_name,
    page_cursor,
    page_size,
    public_path,
    read_query,
    read_submission,
    seconds,
    span,
)
from shepherd.api.replies import job_headers, send_events, send_file, send_stream
from shepherd.errors import Forbidden, Malformed
from shepherd.jobs import FOR_EVER, MAX_PRIORITY, MIN_PRIORITY, FailureKind, Job, Reference, State
from shepherd.names import check_job_id
from shepherd.service import Filters, Service
from shepherd.service.submission import Request, Submitted
from shepherd.service.uploads import Body

T = TypeVar("T")
_FILTERS = ("state", "model", "owner", "priority", "since", "until", "group", "items")


class JobRoutes:
    def __init__(self, service: Service) -> None:
        self._submissions = service.submissions
        self._jobs = service.jobs
        self._groups = service.groups
        self._intakes = service.intakes
        self._streams = service.streams
        self._following = service.following

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/predict", self.predict),
            web.post("/v1/jobs", self.submit),
            web.get("/v1/jobs", self.newest),
            web.get("/v1/jobs/{id}", self.status),
            web.delete("/v1/jobs/{id}", self.delete),
            web.post("/v1/jobs/{id}/cancel", self.cancel),
            web.post("/v1/jobs/{id}/retry", self.retry),
            web.get("/v1/jobs/{id}/result", self.result),
            web.get(r"/v1/jobs/{id}/inputs/{name:[\s\S]+}", self.input),
            web.get(r"/v1/jobs/{id}/outputs/{name:[\s\S]+}", self.output),
        ]

    async def submit(self, request: web.Request) -> web.Response:
        submission, (wait, _, cancels) = read_submission(request.rel_url, request[CALLER], SUBMIT_OPTIONS)
        submit = self._streams.wait if cancels else self._submissions.submit
        with Arrival(request) as body:
            if submission.group is None:
                job, new = await submit(submission, body, wait or 0)
            else:
                job, new = await self._add(request, submission, body, wait or 0)
        status = 200 if not new or (wait is not None and job.state.final) else 202
        return web.json_response(self._jobs.document(job), status=status, headers=_location(request, job))

    async def predict(self, request: web.Request) -> web.StreamResponse:
        submission, (wait, stream, cancels) = read_submission(
            request.rel_url, request[CALLER], PREDICT_OPTIONS
        )
        with Arrival(request) as body:
            if stream:
                async with self._streams.follow(submission, body, cancel=cancels) as follower:
                    headers = job_headers(follower.job) | _location(request, follower.job)
                    events = self._following.events_of(follower, request.headers.get("Last-Event-ID", ""))
                    return await send_events(request, events, headers)
            submit = self._streams.wait if cancels else self._submissions.submit
            if submission.group is None:
                job, _ = await submit(submission, body, FOR_EVER if wait is None else wait)
            else:
                job, _ = await self._add(request, submission, body, FOR_EVER if wait is None else wait)
        return await self._result(request, job)

    async def _add(self, request: web.Request, submission: Request, body: Body, wait: float) -> Submitted:
        group = await controlled(self._groups, submission.group or "", request[CALLER])
        return await self._intakes.add(group, submission, body, wait)

    async def status(self, request: web.Request) -> web.Response:
        wait = seconds(read_query(request, ["wait"]), "wait") or 0
        job = await self._jobs.get(job_id(request), wait, owner=request[CALLER].sees)
        return web.json_response(self._jobs.document(job))

    async def result(self, request: web.Request) -> web.StreamResponse:
        wait = seconds(read_query(request, ["wait"]), "wait") or 0
        job = await self._jobs.result(job_id(request), wait, request[CALLER].sees)
        return await self._result(request, job)

    async def newest(self, request: web.Request) -> web.StreamResponse:
        query = read_query(request, [*_FILTERS, "limit", "cursor", "files"])
        files = "files" not in query or flag(query, "files")
        state, cursor, sees = choice(query, "state", list(State)), page_cursor(query), request[CALLER].sees
        owner, (since, until) = owner_name(query) or sees, span(query)
        priority = integer(query, "priority", MIN_PRIORITY, MAX_PRIORITY) if query.get("priority") else None
        model, group = query.get("model") or None, query.get("group") or None
        items = flag(query, "items") if query.get("items") else None
        if group is not None:
            if model is not None or items is False or (since, until, priority) != (None, None, None):
                raise Malformed("A group's jobs can be chosen only by their `state`.")
            sees = (await self._groups.get(check_job_id(group, "group"), owner=sees)).owner or ""
        if model is not None and "@" in model:
            raise Malformed("Jobs are listed by `NAME` or `NAME:VERSION`, and not by alias.")
        name, version, _ = Reference.parse(model) if model else (None, None, None)
        limit = page_size(query)
        if sees is not None and owner not in (None, sees):
            return web.json_response({"jobs": [], "next": None})
        filters = Filters(state, name, version, owner, cursor, items, group, since, until, priority)
        jobs, cursor = await self._jobs.newest(limit, filters)
        if files:
            return await send_stream(request, "application/json; charset=utf-8", self._page(jobs, cursor))
        return web.json_response({"jobs": await self._jobs.brief_documents(jobs), "next": cursor})

    async def _page(self, jobs: list[Job], cursor: str | None) -> AsyncGenerator[bytes, None]:
        opening, comma = '{"jobs": [', ""
        async for some in self._jobs.with_files(jobs):
            if some:
                documents = json.dumps([self._jobs.document(job) for job in some])[1:-1]
                yield f"{opening}{comma}{documents}".encode()
                opening, comma = "", ", "
        yield f'{opening}], "next": {json.dumps(cursor)}}}'.encode()

    async def input(self, request: web.Request) -> web.StreamResponse:
        return await self._file(request, "input")

    async def output(self, request: web.Request) -> web.StreamResponse:
        return await self._file(request, "output")

    async def cancel(self, request: web.Request) -> web.Response:
        return web.json_response(self._jobs.document(await self._control(request, self._jobs.cancel)))

    async def retry(self, request: web.Request) -> web.Response:
        return web.json_response(self._jobs.document(await self._control(request, self._jobs.retry)))

    async def delete(self, request: web.Request) -> web.Response:
        await self._control(request, self._jobs.delete)
        return web.Response(status=204)

    async def _control(self, request: web.Request, act: Callable[..., Awaitable[T]]) -> T:
        read_query(request)
        named, caller = job_id(request), request[CALLER]
        # A caller that can read the job should not be told that there is none.
        if caller.sees != caller.controls and (await self._jobs.get(named, files=False)).owner != caller.name:
            raise Forbidden(f"Job `{named}` is not this token's. Only its owner or an `admin` may do this.")
        return await act(named, owner=caller.controls)

    async def _result(self, request: web.Request, job: Job) -> web.StreamResponse:
        headers = job_headers(job)
        if job.state is State.DONE:
            for file in job.outputs:
                if file.name == "output":
                    return await send_file(request, file, self._jobs.read, headers)
            return web.Response(status=204, headers=headers)

        document = self._jobs.document(job)
        if job.failure is not None:
            status, code = (
                (422, "bad_input") if job.failure.kind is FailureKind.INPUT else (424, "job_failed")
            )
            reply = Problem(status, code, job.failure.message).reply(job=document)
        elif job.state is State.CANCELLED:
            reply = Problem(409, "job_cancelled", f"Job `{job.id}` was cancelled.").reply(job=document)
        else:
            reply = web.json_response(document, status=202, headers=_location(request, job))
        reply.headers.update(headers)
        return reply

    async def _file(self, request: web.Request, role: Literal["input", "output"]) -> web.StreamResponse:
        read_query(request)
        file = await self._jobs.file(
            job_id(request), role, request.match_info["name"], owner=request[CALLER].sees
        )
        return await send_file(request, file, self._jobs.read)


def _location(request: web.Request, job: Job) -> dict[str, str]:
    return {"Location": public_path(request, f"/v1/jobs/{job.id}")}
