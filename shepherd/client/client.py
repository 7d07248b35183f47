"""What can be asked of a node."""

import math
import os
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from contextlib import ExitStack, aclosing, suppress
from datetime import datetime
from json import dumps
from typing import Any, Literal, Self, TypedDict, Unpack

from shepherd.client.errors import (
    DeploymentFailed,
    JobFailed,
    RequestFailed,
    Unreachable,
    WaitTimeout,
    failure_of,
)
from shepherd.client.group import AsyncGroup
from shepherd.client.job import AsyncJob, AsyncStream, JobView
from shepherd.client.mapping import content_of, results_in_order, submit_all
from shepherd.client.records import (
    DeploymentInfo,
    GroupState,
    JobState,
    ModelInfo,
    OnBytes,
    RollbackInfo,
    SheepInfo,
    UsageInfo,
)
from shepherd.client.streams import KEEP_ALIVE
from shepherd.client.transport import LONGEST_WAIT, AsyncReply, Transport
from shepherd.client.uploads import Body, Content, Inputs, Items, ItemsFile, Json, each_of
from shepherd.client.wire import Wire
from shepherd.errors import Malformed, ShepherdError
from shepherd.jobs import DEFAULT_ALIAS, Reference
from shepherd.names import check_job_id, quoted

DEFAULT_URL = "http://127.0.0.1:5000"
_PAGE = 1000
_FOR_A_DEPLOYMENT = 86400.0
_FOR_SLOW_WORK = 3600.0
_TO_BEGIN = 1.0
"""The wait of the request that begins a deployment. If a proxy cut it, its repeat would begin another."""


class MapOptions(TypedDict, total=False):
    """As in the HTTP reference. Times are seconds, and `timeout` limits the run, not the wait for it."""

    id: str | None
    params: Mapping[str, Any] | None
    priority: int | None
    timeout: float | None
    expires: float | None
    pool: str | None
    webhook: str | None
    path: str | None


class GroupOptions(MapOptions, total=False):
    from_: str | None
    match: str | None
    to: str | None


class SubmitOptions(MapOptions, total=False):
    sheep: str | None
    after: JobView | str | None
    snapshot: str | None
    from_: str | None
    to: str | None
    group: str | None
    name: str | None


class AsyncClient:
    """A connection to a node, which tasks may share.

    `url` and `token` default to SHEPHERD_URL and SHEPHERD_TOKEN. A request is sent again for `patience`
    seconds while the node is away or busy, or for `first_patience` if it has never answered; `on_retry`
    is told why. `timeout` is the silence after which a connection counts as dead.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 120,
        first_patience: float = 15,
        timeout: float = 30,
        on_retry: Callable[[str], None] | None = None,
    ) -> None:
        url = (os.environ.get("SHEPHERD_URL") or DEFAULT_URL) if url is None else url
        token = os.environ.get("SHEPHERD_TOKEN") if token is None else token
        self._transport = Transport(self._wire(), url, token, timeout, patience, first_patience, on_retry)
        self.url = self._transport.url

    def __repr__(self) -> str:
        return f"<AsyncClient {self.url}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.wire.close()

    async def predict(
        self, model: str, inputs: Inputs | None = None, *, json: Any = None, **options: Unpack[SubmitOptions]
    ) -> bytes:
        """Run a job and return its result, however long it queues. Raises `JobFailed`."""
        try:
            reply = await self._send("/v1/predict", _query(model, options, wait=LONGEST_WAIT), inputs, json)
        except RequestFailed as error:
            if "job" in error.problem:
                raise failure_of(error.problem["job"]) from None
            raise
        if "Shepherd-Job" not in reply.headers:
            raise reply.foreign()
        return await self._job(reply).result() if reply.status == 202 else reply.content

    def stream(
        self,
        model: str,
        inputs: Inputs | None = None,
        *,
        json: Any = None,
        on_hangup: Literal["continue", "cancel"] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> AsyncStream:
        """Run a job, and iterate over what the model yields or emits as it comes.

        With `on_hangup="cancel"`, closing the stream before its end, or losing it, cancels the job.
        """
        query = _query(model, options, stream=1, on_hangup=on_hangup)

        async def begin() -> tuple[AsyncJob, AsyncReply]:
            with ExitStack() as unless_handed_on:
                reply = unless_handed_on.enter_context(await self._send("/v1/predict", query, inputs, json))
                if "Shepherd-Job" not in reply.headers:
                    raise reply.foreign()
                job = await self.job(reply.headers["Shepherd-Job"])
                unless_handed_on.pop_all()
            return job, reply

        return AsyncStream(begin)

    async def submit(
        self,
        model: str,
        inputs: Inputs | None = None,
        *,
        json: Any = None,
        wait: float = 0,
        on_bytes: OnBytes | None = None,
        **options: Unpack[SubmitOptions],
    ) -> AsyncJob:
        """Return once the job is committed; with `wait`, once it is final or that many seconds later."""
        deadline = time.monotonic() + wait
        query = _query(model, options, wait=min(wait, LONGEST_WAIT) or None)
        job = self._job(await self._send("/v1/jobs", query, inputs, json, on_bytes))
        if (left := deadline - time.monotonic()) > 0:
            try:
                with suppress(WaitTimeout):
                    await job.wait(left)
            except Unreachable as error:  # The caller has no handle yet, and must not submit a second job.
                error.job_id, error.in_doubt = job.id, True
                raise
        return job

    async def job(self, job_id: str) -> AsyncJob:
        return self._job(await self.request("GET", f"/v1/jobs/{check_job_id(job_id)}"))

    async def jobs(
        self,
        *,
        state: JobState | None = None,
        model: str | None = None,
        group: str | None = None,
        owner: str | None = None,
        priority: int | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        limit: int | None = None,
        files: bool = True,
        items: bool = True,
    ) -> AsyncGenerator[AsyncJob, None]:
        """Newest first, fetched as they are needed. Without `items`, the jobs of groups are left out."""
        query = {"state": state, "model": model, "group": group, "owner": owner, "priority": priority}
        query |= _span(since, until)
        query |= {name: "0" for name, wanted in (("files", files), ("items", items)) if not wanted}
        async for info in self._pages("jobs", query, limit):
            yield AsyncJob(self._transport, info)

    async def submit_group(
        self,
        model: str | None,
        items: Items | None = None,
        *,
        open: bool = False,
        on_bytes: OnBytes | None = None,
        **options: Unpack[GroupOptions],
    ) -> AsyncGroup:
        """Return once the whole list is stored. `items` is an iterable of any length, or a JSON Lines file.

        In their place, `from_` names a bucket's prefix, or `open` lets `submit(group=)` add them.
        """
        if (items is not None) + open + (options.get("from_") is not None) != 1:
            raise TypeError("A group takes one of `items`, `from_=` and `open=True`.")
        if isinstance(items, str | Mapping):
            raise TypeError(f"`items` is an iterable of items or a Path, not a {type(items).__name__}.")
        query = _query(model, options, GroupOptions, open=int(open) or None)
        with ItemsFile(self._transport.wire) as written:
            body: Content | None
            if items is None or isinstance(items, bytes | os.PathLike) or hasattr(items, "read"):
                body = items  # type: ignore[assignment]
            else:
                async for item in each_of(items):
                    await written.add(item if isinstance(item, Mapping) else {"input": item})
                body = written.rewound()
            reply = await self._send("/v1/groups", query, body, None, on_bytes)
        return AsyncGroup(self._transport, reply.json("counts"))

    async def group(self, group_id: str) -> AsyncGroup:
        reply = await self.request("GET", f"/v1/groups/{check_job_id(group_id, 'group')}")
        return AsyncGroup(self._transport, reply.json("counts"))

    async def groups(
        self, *, state: GroupState | None = None, limit: int | None = None
    ) -> AsyncGenerator[AsyncGroup, None]:
        """Newest first, fetched as they are needed."""
        async for info in self._pages("groups", {"state": state}, limit):
            yield AsyncGroup(self._transport, info)

    async def map(
        self,
        model: str,
        inputs: Iterable[Inputs] | AsyncIterable[Inputs] | None = None,
        *,
        json: Iterable[Any] | AsyncIterable[Any] | None = None,
        return_exceptions: bool = False,
        **options: Unpack[MapOptions],
    ) -> AsyncGenerator[Any, None]:
        """Run all inputs as one group, and then yield what `predict` would give for each, in their order.

        A failure is raised in its turn, or with `return_exceptions` yielded. If the wait is interrupted the
        group is cancelled, unless you have given it an `id` to come back to.
        """
        values = json if inputs is None else inputs
        if values is None or (json is not None and inputs is not None):
            raise TypeError("Give either `inputs` or `json=`.")
        if isinstance(values, str | bytes | Mapping):
            raise TypeError(
                f"`map` takes an iterable of inputs, such as a list, not a {type(values).__name__}."
            )
        _query(model, options, MapOptions)
        group_id = options.get("id") or new_job_id()
        try:
            group = await submit_all(
                self, model, each_of(values), json is not None, {**options, "id": group_id}
            )
            if group is None:
                return
            await group.wait()
        except BaseException:
            if options.get("id") is None:
                with suppress(ShepherdError):
                    await self.request("POST", f"/v1/groups/{group_id}/cancel", patient=False)
            raise
        async with aclosing(results_in_order(group)) as results:
            async for result in results:
                try:
                    yield await content_of(self, group, result)
                except ShepherdError as error:
                    if not (return_exceptions and (isinstance(error, JobFailed) or result["job"] is None)):
                        raise
                    yield error

    async def models(self) -> list[ModelInfo]:
        return list((await self.request("GET", "/v1/models")).json("models")["models"])

    async def deploy(
        self,
        model: str,
        version: str | None = None,
        *,
        alias: str = DEFAULT_ALIAS,
        weight: int = 100,
        smoke: JobView | str | None = None,
        wait: float | None = None,
    ) -> DeploymentInfo:
        """Point an alias at `NAME:VERSION` once it has loaded. Raises `DeploymentFailed`.

        If `wait` runs out first, the deployment goes on, and is returned as `loading`.
        """
        name, version, _ = Reference.parse(model if version is None else f"{model}:{version}")
        if version is None:
            raise Malformed(f"Say which version to deploy, as in `{name}:2`.")
        body = {"model": name, "version": version, "alias": alias, "weight": weight}
        body |= {"smoke": smoke.id if isinstance(smoke, JobView) else smoke} if smoke else {}
        deadline = time.monotonic() + (_FOR_A_DEPLOYMENT if wait is None else wait)
        first = _TO_BEGIN if wait is None else min(wait, _TO_BEGIN)
        deployment: DeploymentInfo = (
            await self.request("POST", "/v1/deployments", {"wait": first}, json=body)
        ).json()
        while deployment["state"] == "loading" and (left := deadline - time.monotonic()) > 0:
            await self._transport.wire.sleep(min(left, 0.5))  # Only the request that began it can be held.
            history = await self.deployments(name)
            deployment = next((d for d in history if d["id"] == deployment["id"]), deployment)
        if deployment["state"] == "failed":
            problem = {"code": "deployment_failed", "log": deployment["log"], "deployment": deployment}
            raise DeploymentFailed(f"The alias has not moved. {deployment['reason']}", 422, problem)
        return deployment

    async def deployments(self, model: str | None = None, *, limit: int = 100) -> list[DeploymentInfo]:
        """Newest first."""
        reply = await self.request("GET", "/v1/deployments", {"model": model, "limit": limit})
        return list(reply.json("deployments")["deployments"])

    async def rollback(
        self, model: str, *, alias: str = DEFAULT_ALIAS, dry_run: bool = False
    ) -> RollbackInfo:
        """Undo the last deployment; with `NAME:VERSION`, only if it is of that version.

        If the reply is lost it raises, since a second try might undo two.
        """
        name, named, version = model.partition(":")
        body: dict[str, str | bool] = {"model": name, "alias": alias}
        if named:
            body["version"] = version
        if dry_run:
            body["dry_run"] = True
        undone: RollbackInfo = (
            await self.request("POST", "/v1/rollbacks", json=body, repeatable=dry_run)
        ).json("undone")
        return undone

    async def sheep(self) -> list[SheepInfo]:
        return list((await self.request("GET", "/v1/sheep")).json("sheep")["sheep"])

    async def sheep_logs(self, sheep: str, tail: int | None = None) -> str:
        reply = await self.request("GET", f"{_route(sheep)}/logs", {"tail": tail})
        return reply.content.decode(errors="replace")

    async def drain(self, sheep: str) -> SheepInfo:
        """Let a sheep finish its job, and give it no more."""
        drained: SheepInfo = (await self.request("POST", f"{_route(sheep)}/drain")).json("state")
        return drained

    async def resume(self, sheep: str) -> SheepInfo:
        resumed: SheepInfo = (await self.request("POST", f"{_route(sheep)}/resume")).json("state")
        return resumed

    async def usage(
        self,
        *,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        by: str | Iterable[str] = ("owner", "model"),
        owner: str | None = None,
        model: str | None = None,
    ) -> list[UsageInfo]:
        """Who has used what, by default in the last 7 days. `by` also takes `day` and `hour`."""
        query = {"by": by if isinstance(by, str) else ",".join(by), "owner": owner, "model": model}
        reply = await self.request("GET", "/v1/usage", query | _span(since, until))
        return list(reply.json("usage")["usage"])

    async def cancel_all(self, *, owner: str | None = None, model: str | None = None) -> dict[str, int]:
        """Cancel all that matches and is unfinished. Say how many `jobs` and `groups` that was."""
        return await self._slow_request("/v1/cancellations", {"owner": owner, "model": model}, "jobs")

    async def disk(self) -> dict[str, Any]:
        return await self._slow_request("/v1/disk", None, "entries")

    async def prune(
        self, *, older_than: float | None = None, model: str | None = None, dry_run: bool = False
    ) -> dict[str, Any]:
        """Free what nothing needs; with `older_than`, also the jobs that ended so many seconds ago."""
        asked = {"older_than": older_than, "model": model, "dry_run": dry_run}
        return await self._slow_request("/v1/prunings", asked, "freed")

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        repeatable: bool = True,
        patient: bool = True,
    ) -> AsyncReply:
        """Call any route, with the client's token and patience. Raises `RequestFailed` unless it is 2xx.

        `path` must be percent-encoded. Options that are None are left out. A request that is not
        `repeatable` is sent again only if it cannot have taken effect; one that is not `patient`, never.
        """
        body = None if json is None else dumps(json).encode()
        headers = {**({"Content-Type": "application/json"} if body else {}), **(headers or {})}
        return await self._transport.request(
            method,
            path,
            query,
            body=body,
            headers=headers,
            stream=stream,
            repeatable=repeatable,
            deadline=math.inf if patient else -math.inf,
        )

    async def _slow_request(
        self, path: str, fields: Mapping[str, Any] | None, expected: str
    ) -> dict[str, Any]:
        """The node may work for long before it says anything."""
        reply = await self._transport.request(
            "POST" if fields else "GET",
            path,
            body=dumps(fields).encode() if fields else None,
            headers={"Content-Type": "application/json"},
            silence=_FOR_SLOW_WORK,
        )
        return dict(reply.json(expected))

    def _wire(self) -> type[Wire]:
        from shepherd.client.async_wire import AsyncWire

        return AsyncWire

    async def _send(
        self,
        path: str,
        query: Mapping[str, Any],
        inputs: Inputs | Json | None,
        json: Any = None,
        on_bytes: OnBytes | None = None,
    ) -> AsyncReply:
        if json is not None and inputs is not None:
            raise TypeError("Give either `inputs` or `json=`, not both.")
        with ExitStack() as stack:
            body = Body(inputs if json is None else Json(json), stack, on_bytes)
            try:
                return await self._transport.request(
                    "POST",
                    path,
                    query,
                    body=body,
                    headers=body.headers,
                    stream="stream" in query,
                    silence=KEEP_ALIVE if "stream" in query else 0,
                )
            except Unreachable as error:
                error.job_id = query["id"]
                raise

    async def _pages(
        self, kind: str, query: Mapping[str, Any], limit: int | None
    ) -> AsyncGenerator[Any, None]:
        cursor, size = None, 100
        while limit is None or limit > 0:
            size = size if limit is None else min(limit, _PAGE)
            reply = await self.request("GET", f"/v1/{kind}", {**query, "limit": size, "cursor": cursor})
            page = reply.json(kind)
            for info in page[kind]:
                yield info
            if (cursor := page["next"]) is None:
                return
            limit, size = None if limit is None else limit - len(page[kind]), _PAGE

    def _job(self, reply: AsyncReply) -> AsyncJob:
        return AsyncJob(self._transport, reply.json("history"))


def _query(
    model: str | None, options: Mapping[str, Any], known: Any = SubmitOptions, **more: Any
) -> dict[str, Any]:
    """Of a submission. It always has an id, which makes it safe to repeat."""
    if unknown := options.keys() - known.__optional_keys__:
        what = "job" if known is SubmitOptions else "group"
        raise TypeError(f"A {what} has no option `{min(unknown)}`. A model's own go in `params`.")
    if model is not None:
        Reference.parse(model)
    given, params, after = options.get("id"), options.get("params"), options.get("after")
    is_named = options.get("group") is not None and options.get("name") is not None  # Its name does that.
    return {
        **{name.removesuffix("_"): value for name, value in options.items()},
        **more,
        "model": model,
        "id": check_job_id(given) if given is not None else None if is_named else new_job_id(),
        "params": None if params is None else dumps(dict(params), allow_nan=False),
        "after": after.id if isinstance(after, JobView) else after,
    }


def new_job_id() -> str:
    """Short enough to read, and in order of time, which is kind to the ledger's index."""
    return f"{int(time.time()):08x}{secrets.token_hex(6)}"


def _route(sheep: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", sheep):
        raise Malformed(f"{quoted(sheep)} is not the name of a sheep.")
    return f"/v1/sheep/{sheep}"


def _span(since: datetime | str | None, until: datetime | str | None) -> dict[str, str | None]:
    """A `datetime` with no zone is local time, as everywhere in Python."""
    return {
        name: moment.astimezone().isoformat() if isinstance(moment, datetime) else moment
        for name, moment in (("since", since), ("until", until))
    }
