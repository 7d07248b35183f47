"""What can be asked of a node."""

import math
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from json import dumps
from typing import Any, Literal, Self, TypedDict, Unpack

from shepherd.client.errors import DeploymentFailed, RequestFailed, Unreachable, WaitTimeout, failure_of
from shepherd.client.job import Job, Stream
from shepherd.client.records import DeploymentInfo, JobState, ModelInfo, OnBytes, RollbackInfo, SheepInfo
from shepherd.client.streams import KEEP_ALIVE
from shepherd.client.transport import LONGEST_WAIT, Reply, Transport
from shepherd.client.uploads import Body, Inputs
from shepherd.errors import Malformed
from shepherd.jobs import DEFAULT_ALIAS, Reference
from shepherd.names import check_job_id, quoted

DEFAULT_URL = "http://127.0.0.1:5000"
_PAGE = 1000
_FOR_A_DEPLOYMENT = 86400.0
_TO_BEGIN = 1.0
"""The wait of the request that begins a deployment. If a proxy cut it, its repeat would begin another."""


class SubmitOptions(TypedDict, total=False):
    """As in the HTTP reference. Times are seconds, and `timeout` limits the run, not the wait for it."""

    id: str | None
    params: Mapping[str, Any] | None
    priority: int | None
    timeout: float | None
    expires: float | None
    pool: str | None
    sheep: str | None
    after: "Job | str | None"
    webhook: str | None
    snapshot: str | None
    path: str | None


class Client:
    """A connection to a node, which threads may share.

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
        self._transport = Transport(url, token, timeout, patience, first_patience, on_retry)
        self.url = self._transport.url

    def __repr__(self) -> str:
        return f"<Client {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def predict(self, model: str, inputs: Inputs | None = None, **options: Unpack[SubmitOptions]) -> bytes:
        """Run a job and return its result, however long it queues. Raises `JobFailed`."""
        try:
            reply = self._send("/v1/predict", model, inputs, LONGEST_WAIT, None, options)
        except RequestFailed as error:
            if "job" in error.problem:
                raise failure_of(error.problem["job"]) from None
            raise
        if "Shepherd-Job" not in reply.headers:
            raise reply.foreign()
        return self._job(reply).result() if reply.status == 202 else reply.content

    def stream(
        self,
        model: str,
        inputs: Inputs | None = None,
        *,
        on_hangup: Literal["continue", "cancel"] | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Stream:
        """Run a job, and iterate over what the model yields or emits as it comes.

        With `on_hangup="cancel"`, closing the stream before its end, or losing it, cancels the job.
        """
        reply = self._send("/v1/predict", model, inputs, 0, None, options, stream=1, on_hangup=on_hangup)
        with ExitStack() as unless_handed_on:
            unless_handed_on.enter_context(reply)
            if "Shepherd-Job" not in reply.headers:
                raise reply.foreign()
            stream = Stream(self.job(reply.headers["Shepherd-Job"]), reply)
            unless_handed_on.pop_all()
        return stream

    def submit(
        self,
        model: str,
        inputs: Inputs | None = None,
        *,
        wait: float = 0,
        on_bytes: OnBytes | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Job:
        """Return once the job is committed; with `wait`, once it is final or that many seconds later."""
        deadline = time.monotonic() + wait
        job = self._job(self._send("/v1/jobs", model, inputs, min(wait, LONGEST_WAIT), on_bytes, options))
        if (left := deadline - time.monotonic()) > 0:
            with suppress(WaitTimeout):
                job.wait(left)
        return job

    def job(self, job_id: str) -> Job:
        return self._job(self.request("GET", f"/v1/jobs/{check_job_id(job_id)}"))

    def jobs(
        self,
        *,
        state: JobState | None = None,
        model: str | None = None,
        limit: int | None = None,
        files: bool = True,
    ) -> Iterator[Job]:
        """Newest first. Pages are fetched as they are needed; without `files`, so are each job's outputs."""
        cursor, size = None, 100
        while limit is None or limit > 0:
            size = size if limit is None else min(limit, _PAGE)
            query = {
                "state": state,
                "model": model,
                "limit": size,
                "cursor": cursor,
                "files": None if files else 0,
            }
            reply = self.request("GET", "/v1/jobs", query)
            page = reply.json("jobs")
            yield from (Job(self._transport, info) for info in page["jobs"])
            if (cursor := page["next"]) is None:
                return
            limit, size = None if limit is None else limit - len(page["jobs"]), _PAGE

    def models(self) -> list[ModelInfo]:
        return list(self.request("GET", "/v1/models").json("models")["models"])

    def deploy(
        self,
        model: str,
        version: str | None = None,
        *,
        alias: str = DEFAULT_ALIAS,
        weight: int = 100,
        smoke: Job | str | None = None,
        wait: float | None = None,
    ) -> DeploymentInfo:
        """Point an alias at `NAME:VERSION` once it has loaded. Raises `DeploymentFailed`.

        If `wait` runs out first, the deployment goes on, and is returned as `loading`.
        """
        name, version, _ = Reference.parse(model if version is None else f"{model}:{version}")
        if version is None:
            raise Malformed(f"Say which version to deploy, as in `{name}:2`.")
        body = {"model": name, "version": version, "alias": alias, "weight": weight}
        body |= {"smoke": smoke.id if isinstance(smoke, Job) else smoke} if smoke else {}
        deadline = time.monotonic() + (_FOR_A_DEPLOYMENT if wait is None else wait)
        first = _TO_BEGIN if wait is None else min(wait, _TO_BEGIN)
        deployment: DeploymentInfo = self.request(
            "POST", "/v1/deployments", {"wait": first}, json=body
        ).json()
        while deployment["state"] == "loading" and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))  # Only the request that began it can be held.
            deployment = next((d for d in self.deployments(name) if d["id"] == deployment["id"]), deployment)
        if deployment["state"] == "failed":
            problem = {"code": "deployment_failed", "log": deployment["log"], "deployment": deployment}
            raise DeploymentFailed(f"The alias has not moved. {deployment['reason']}", 422, problem)
        return deployment

    def deployments(self, model: str | None = None, *, limit: int = 100) -> list[DeploymentInfo]:
        """Newest first."""
        reply = self.request("GET", "/v1/deployments", {"model": model, "limit": limit})
        return list(reply.json("deployments")["deployments"])

    def rollback(self, model: str, *, alias: str = DEFAULT_ALIAS, dry_run: bool = False) -> RollbackInfo:
        """Undo the last deployment; with `NAME:VERSION`, only if it is of that version.

        If the reply is lost it raises, since a second try might undo two.
        """
        name, named, version = model.partition(":")
        body: dict[str, str | bool] = {"model": name, "alias": alias}
        if named:
            body["version"] = version
        if dry_run:
            body["dry_run"] = True
        undone: RollbackInfo = self.request("POST", "/v1/rollbacks", json=body, repeatable=dry_run).json(
            "undone"
        )
        return undone

    def sheep(self) -> list[SheepInfo]:
        return list(self.request("GET", "/v1/sheep").json("sheep")["sheep"])

    def sheep_logs(self, sheep: str, tail: int | None = None) -> str:
        return self.request("GET", f"{_route(sheep)}/logs", {"tail": tail}).content.decode(errors="replace")

    def drain(self, sheep: str) -> SheepInfo:
        """Let a sheep finish its job, and give it no more."""
        drained: SheepInfo = self.request("POST", f"{_route(sheep)}/drain").json("state")
        return drained

    def resume(self, sheep: str) -> SheepInfo:
        resumed: SheepInfo = self.request("POST", f"{_route(sheep)}/resume").json("state")
        return resumed

    def request(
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
    ) -> Reply:
        """Call any route, with the client's token and patience. Raises `RequestFailed` unless it is 2xx.

        `path` must be percent-encoded. Options that are None are left out. A request that is not
        `repeatable` is sent again only if it cannot have taken effect; one that is not `patient`, never.
        """
        body = None if json is None else dumps(json).encode()
        headers = {**({"Content-Type": "application/json"} if body else {}), **(headers or {})}
        return self._transport.request(
            method,
            path,
            query,
            body=body,
            headers=headers,
            stream=stream,
            repeatable=repeatable,
            deadline=math.inf if patient else -math.inf,
        )

    def _send(
        self,
        path: str,
        model: str,
        inputs: Inputs | None,
        wait: float,
        on_bytes: OnBytes | None,
        options: SubmitOptions,
        **more: Any,
    ) -> Reply:
        if unknown := options.keys() - SubmitOptions.__optional_keys__:
            raise TypeError(f"A job has no option `{min(unknown)}`. A model's own go in `params`.")
        Reference.parse(model)
        given, params, after = options.get("id"), options.get("params"), options.get("after")
        query = {
            **options,
            **more,
            "model": model,
            "id": (job_id := new_job_id() if given is None else check_job_id(given)),
            "params": None if params is None else dumps(dict(params), allow_nan=False),
            "after": after.id if isinstance(after, Job) else after,
            "wait": wait or None,
        }
        with ExitStack() as stack:
            body = Body(inputs, stack, on_bytes)
            try:
                return self._transport.request(
                    "POST",
                    path,
                    query,
                    body=body,
                    headers=body.headers,
                    stream="stream" in more,
                    silence=KEEP_ALIVE if "stream" in more else 0,
                )
            except Unreachable as error:
                error.job_id = job_id
                raise

    def _job(self, reply: Reply) -> Job:
        return Job(self._transport, reply.json("history"))


def new_job_id() -> str:
    """Short enough to read, and in order of time, which is kind to the ledger's index."""
    return f"{int(time.time()):08x}{secrets.token_hex(6)}"


def _route(sheep: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", sheep):
        raise Malformed(f"{quoted(sheep)} is not the name of a sheep.")
    return f"/v1/sheep/{sheep}"
