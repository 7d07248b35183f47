"""The routes of groups."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing

from aiohttp import web

from shepherd import clock
from shepherd.api.access import CALLER, Caller
from shepherd.api.bodies import Arrival
from shepherd.api.query import (
    choice,
    flag,
    page_cursor,
    page_size,
    public_path,
    read_query,
    read_request,
    seconds,
)
from shepherd.api.replies import send_stream
from shepherd.documents import group_document
from shepherd.errors import Forbidden, Malformed
from shepherd.groups import SHOWN, Group, Intake
from shepherd.jobs import State
from shepherd.names import check_job_id
from shepherd.references import as_prefix
from shepherd.service import Service
from shepherd.service.groups import Groups, NewGroup
from shepherd.service.groups.results import result_lines

JSON_LINES = "application/jsonl"
OPTIONS = frozenset(
    {"model", "id", "params", "priority", "timeout", "expires", "pool", "path", "webhook", "open"}
) | {"from", "match", "to"}
_LONGEST_MATCH = 1024


class GroupRoutes:
    def __init__(self, service: Service) -> None:
        self._intakes = service.intakes
        self._groups = service.groups

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/groups", self.submit),
            web.get("/v1/groups", self.newest),
            web.get("/v1/groups/{id}", self.status),
            web.delete("/v1/groups/{id}", self.delete),
            web.get("/v1/groups/{id}/results", self.results),
            web.get("/v1/groups/{id}/failures", self.failures),
            web.post("/v1/groups/{id}/close", self.close),
            web.post("/v1/groups/{id}/cancel", self.cancel),
            web.post("/v1/groups/{id}/retry", self.retry),
        ]

    async def submit(self, request: web.Request) -> web.Response:
        query = dict(read_query(request, OPTIONS))
        prefix, match = query.pop("from", None), query.get("match")
        if match is not None and (prefix is None or not 0 < len(match) <= _LONGEST_MATCH):
            raise Malformed(f"`match` goes with `from`: a pattern of up to {_LONGEST_MATCH} characters.")
        new = NewGroup(read_request(query, request[CALLER]))
        if request.content_type == "multipart/form-data":
            raise Malformed("Send the list as the body itself, not in a form: `curl --data-binary @FILE`.")
        with closing(Arrival(request)) as arrival:
            if prefix is not None:
                if await anext(arrival.chunks(), b"") != b"" or flag(query, "open"):
                    raise Malformed("The objects under `from` are the list, so it takes no body or `open`.")
                prefix = as_prefix(prefix, "from")
                group, is_new = await self._intakes.from_prefix(new.request, prefix, match)
            elif not flag(query, "open"):
                group, is_new = await self._intakes.from_list(new, arrival.chunks())
            elif await anext(arrival.chunks(), b""):
                raise Malformed("An open group takes no body. Add its items with `POST /v1/jobs?group=ID`.")
            else:
                group, is_new = await self._intakes.without_list(new, Intake.OPEN)
        reply = _reply(group, 202 if is_new else 200)
        reply.headers["Location"] = public_path(request, f"/v1/groups/{group.id}")
        return reply

    async def newest(self, request: web.Request) -> web.Response:
        query = read_query(request, ["state", "limit", "cursor"])
        limit = page_size(query)
        groups, cursor = await self._groups.newest(
            limit, choice(query, "state", SHOWN), page_cursor(query), request[CALLER].sees
        )
        now = clock.now()
        return web.json_response({"groups": [group_document(group, now) for group in groups], "next": cursor})

    async def status(self, request: web.Request) -> web.Response:
        return _reply(await self._seen(request, seconds(read_query(request, ["wait"]), "wait") or 0))

    async def results(self, request: web.Request) -> web.StreamResponse:
        query = read_query(request, ["state", "raw"])
        state = choice(query, "state", [state for state in State if state.final])
        return await send_stream(
            request,
            JSON_LINES,
            self._lines(
                await self._seen(request), state, public_path(request, "/v1/jobs"), flag(query, "raw")
            ),
        )

    async def _lines(
        self, group: Group, state: State | None, jobs: str, raw: bool
    ) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._groups.results(group, state)) as pages:
            async for results in pages:
                yield await asyncio.to_thread(result_lines, results, jobs, raw=raw)
        yield b""  # No results are still a list.

    async def failures(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response(await self._groups.failures(await self._seen(request)))

    async def close(self, request: web.Request) -> web.Response:
        return _reply(await self._groups.close(await self._controlled(request)))

    async def cancel(self, request: web.Request) -> web.Response:
        return _reply(await self._groups.cancel(await self._controlled(request)))

    async def retry(self, request: web.Request) -> web.Response:
        return _reply(await self._groups.retry(await self._controlled(request)))

    async def delete(self, request: web.Request) -> web.Response:
        await self._groups.delete(await self._controlled(request))
        return web.Response(status=204)

    async def _seen(self, request: web.Request, wait: float = 0) -> Group:
        return await self._groups.get(
            check_job_id(request.match_info["id"], "group"), wait, request[CALLER].sees
        )

    async def _controlled(self, request: web.Request) -> Group:
        read_query(request)
        return await controlled(self._groups, request.match_info["id"], request[CALLER])


async def controlled(groups: Groups, group_id: str, caller: Caller) -> Group:
    """The group, if the caller may change it."""
    group = await groups.get(check_job_id(group_id, "group"), owner=caller.sees)
    if caller.controls not in (None, group.owner):
        raise Forbidden(f"Group `{group.id}` is not this token's. Only its owner or an `admin` may do this.")
    return group


def _reply(group: Group, status: int = 200) -> web.Response:
    return web.json_response(group_document(group, clock.now()), status=status)
