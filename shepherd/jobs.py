"""The job and its changes of state.

The records that are made several times for every job are named tuples, which are as immutable as frozen
dataclasses and a few times quicker to copy.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Self

from shepherd.errors import Malformed, TooLarge
from shepherd.names import check_model, check_version, new_key, quoted

DEFAULT_ALIAS = "default"
MIN_PRIORITY, MAX_PRIORITY = -1000, 1000
FOR_EVER = 365 * 86400.0
"""The longest wait, in seconds."""
LONGEST_PARAMS = 64 * 1024
DEEPEST_PARAMS = 64
COPYING = "copying "
"""Begins the `holder` of a job whose outputs are committed, but have yet to be copied to its `to`."""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def final(self) -> bool:
        return self is not State.QUEUED and self is not State.RUNNING


class FailureKind(StrEnum):
    INPUT = "input"
    MODEL = "model"
    LOAD = "load"
    CRASH = "crash"
    OOM = "oom"
    TIMEOUT = "timeout"
    EXPIRED = "expired"
    DEPENDENCY = "dependency"
    UNSCHEDULABLE = "unschedulable"


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str
    traceback: str | None = None


@dataclass(frozen=True)
class Waiting:
    """Why a queued job has not started: a word for programs and a sentence for people."""

    reason: str
    detail: str
    position: int | None = field(default=None, compare=False)
    """About how many jobs of its version are ahead."""
    eta: float | None = field(default=None, compare=False)
    """Seconds until it starts. These two change all the time, which is no news."""


@dataclass(frozen=True)
class Change:
    """One line of a job's history."""

    state: State
    at: float
    sheep: str | None = None
    reason: str | None = None


class Target(NamedTuple):
    """What a job runs on, and a sheep loads. `digest` pins an image; for a folder it is empty."""

    model: str
    version: str
    digest: str = ""

    def __str__(self) -> str:
        return f"{self.model}:{self.version}"

    def on_trial(self, deployment: str) -> "Target":
        """The same version, with a queue and runners of its own. So it loads beside those that serve."""
        return self._replace(digest=f"{self.digest}#{deployment}")

    @property
    def trial(self) -> str:
        return self.digest.partition("#")[2]

    @property
    def plain(self) -> "Target":
        return self._replace(digest=self.digest.partition("#")[0]) if "#" in self.digest else self


class Pin(NamedTuple):
    """Where the caller wants a job to run. Empty means anywhere."""

    pool: str = ""
    sheep: str = ""

    def allows(self, pool: str, node: str, sheep: str) -> bool:
        """A sheep is pinned as `NODE.ID`, or as that id on any node. Both may hold dots."""
        return self.pool in ("", pool) and (not self.sheep or self.sheep in (sheep, f"{node}.{sheep}"))


ANYWHERE = Pin()


class Party(NamedTuple):
    """Who shares the sheep's time with others: an owner's single jobs, or its groups' items."""

    owner: str = ""
    grouped: bool = False


class Reference(NamedTuple):
    """A model as the caller names it: with a version, or else with an alias."""

    model: str
    version: str | None
    alias: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        model, at, alias = text.partition("@")
        if at:
            return cls(check_model(model), None, check_version(alias, "alias"))
        model, colon, version = text.partition(":")
        if colon:
            return cls(check_model(model), check_version(version), None)
        return cls(check_model(model), None, DEFAULT_ALIAS)


class File(NamedTuple):
    """An input, an output or a log. It is in storage under `key`, or else in the ledger."""

    name: str
    size: int
    content_type: str
    key: str | None = None
    data: bytes | None = None
    """The content, when it is at hand."""


class Options(NamedTuple):
    """The parts of a request that few jobs have."""

    after: str | None = None
    """The id of the job whose outputs it takes."""
    preprocessed: bool = False
    """That job was made for this one, so it is cancelled, retried and deleted with it."""
    webhook: str | None = None
    snapshot: str | None = None
    """The `NAME:VERSION` that a task's container becomes."""
    write_back: bool = False
    """Its end is copied to the bucket that is named after it, for a classic client."""
    inflate: int | None = None
    """If its input was sent as gzip, and so is stored: the most bytes that it may inflate to."""
    path: str | None = None
    """Where it goes on an HTTP model's server, if not to the model's `path`."""
    method: str | None = None
    """If that is not POST."""
    headers: dict[str, str] | None = None
    """The few of the caller's headers that such a server gets."""
    gateway: bool = False
    """It is a request to the gateway, and of use only to the caller who waits for it."""
    caller: str | None = None
    """The boot of the node at which that caller waits. The job's pre-processing has it too."""
    model_at: tuple[int, int] | None = None
    """Which bytes of its input name the model, for a server that has a `served_name`."""
    streamed: bool = False
    """The pieces of its answer go to that caller as they come."""
    answered: bool = False
    """Some may have gone, so it must not run again."""
    source: str | None = None
    """Its `from`: the object that is read as its input, when it is about to run."""
    destination: str | None = None
    """Its `to`: the prefix to which its outputs are copied, before it is done."""
    batch: dict[str, Any] | None = None
    """For an item of an OpenAI batch: its `custom_id`, and what else is needed to word its answer."""


NO_OPTIONS = Options()


class ContainerReport(NamedTuple):
    """How a task's container ended. What could not be measured is None."""

    exit_code: int | None
    oom_killed: bool
    peak_memory: int | None
    cpu_seconds: float | None


class Use(NamedTuple):
    """What a run adds to its owner's usage."""

    seconds: float
    input_tokens: int = 0
    output_tokens: int = 0


class Job(NamedTuple):
    key: str
    """Shepherd's own name for this submission. A caller's `id` may come back after a delete; a key never."""
    id: str
    target: Target
    created_at: float
    inputs: tuple[File, ...] = ()
    params: str = "{}"
    """A JSON object, as text."""
    priority: int = 0
    pin: Pin = ANYWHERE
    timeout: float | None = None
    alias: str | None = None
    fingerprint: str | None = None
    """Tells a repeated request from another one with the same caller's id."""
    owner: str | None = None
    """The name of the token that submitted it."""
    options: Options = NO_OPTIONS
    expires_at: float | None = None
    blocked_by: str = ""
    """The key of the job named by `after`, until its outputs have become inputs. No sheep takes it before."""
    state: State = State.QUEUED
    attempts: int = 0
    crowd: int = 0
    """After a crash in company: how many jobs may run at once when it does, itself among them."""
    token: str | None = None
    """Names the claim that holds the job. Only a finish under that token counts."""
    holder: str | None = None
    """Names the run of the node that claimed it."""
    node: str | None = None
    sheep: str | None = None
    revision: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    outputs: tuple[File, ...] = ()
    log: File | None = None
    records: tuple[File, ...] = ()
    """What else could be watched while it ran: its `events`, and a task's `graphs`."""
    container: ContainerReport | None = None
    failure: Failure | None = None
    past: tuple[Change, ...] = ()
    """The runs that did not count. The rest of the history follows from the fields above."""
    group: str | None = None
    """The id of the group of which it is an item, or an item's pre-processing."""
    name: str | None = None
    """The item's. Pre-processing has none."""
    number: int | None = None
    """The item's place in the list, from 1."""
    place: int = 0
    """Its number in the line that it was accepted into, from 1. The ledger gives it."""
    waited: str | None = None
    """A JSON object: the seconds of its last stay in the queue, by reason."""
    sheep_seconds: float = 0.0
    """Of all its runs. Jobs that ran together divide the time."""
    use: Use | None = None
    """From the end of a run until that is committed: what has not been counted yet."""

    @property
    def queued_at(self) -> float:
        """When it last came into the queue."""
        return self.past[-1].at if self.past else self.created_at

    @property
    def party(self) -> Party:
        return Party(self.owner or "", self.group is not None)

    @property
    def history(self) -> list[Change]:
        changes = [Change(State.QUEUED, self.created_at), *self.past]
        if self.started_at is not None:
            changes.append(Change(State.RUNNING, self.started_at, self.sheep))
        if self.finished_at is not None:
            reason = self.failure.kind if self.failure else None
            changes.append(Change(self.state, self.finished_at, self.sheep, reason))
        return changes

    @property
    def folders(self) -> set[str]:
        """Where in the store it has files: under its own key, or that of a job whose outputs it took."""
        files = (*self.inputs, *self.outputs, *self.records, self.log)
        return {file.key.partition("/")[0] for file in files if file and file.key}

    @property
    def outputs_url(self) -> str | None:
        """The prefix under which its outputs appear."""
        return outputs_url(self.options.destination, self.name)

    @property
    def copying(self) -> bool:
        """Whether it has got that far. Then it never runs again, and keeps its outputs however it ends."""
        return self.holder is not None and self.holder.startswith(COPYING)

    def to_copy(self, boot: str = "") -> Self:
        """With all done but the copy, which that node makes, or else any."""
        return self._replace(state=State.RUNNING, holder=COPYING + boot, finished_at=None, failure=None)

    def without_contents(self) -> Self:
        """For one who waits, and should not keep the inputs' bytes in memory meanwhile."""
        return self._replace(inputs=tuple(file._replace(data=None) for file in self.inputs))

    def failed(self, failure: Failure, now: float) -> Self:
        return self._replace(state=State.FAILED, failure=failure, finished_at=now)

    def requeued(self, now: float, *, reason: str | None = None, charged: bool = False) -> Self:
        """Back in the queue. With no `reason` it never started, and the claim leaves no trace."""
        if self.copying:
            return self.to_copy()
        if self.options.answered:
            message = f"{reason or 'Its run was lost.'} Its answer had begun, so it is not run again."
            return self.failed(Failure(FailureKind.CRASH, message), now)
        job = self._replace(attempts=self.attempts if charged else self.attempts - 1)
        if reason is None:
            return job._queued()
        ran = Change(State.RUNNING, self.started_at or now, self.sheep)
        return job._queued()._after(ran, Change(State.QUEUED, now, None, reason))

    def retried(self, digest: str, now: float) -> Self:
        """Back in the queue at a user's wish, with all its attempts, for the version's present image."""
        if self.copying:
            return self.to_copy()
        last_run = self.history[1 + len(self.past) :]
        job = self._queued()._after(*last_run, Change(State.QUEUED, now, None, "It was retried."))
        target = self.target._replace(digest=digest)
        if self.options.caller:  # Nobody waits for it any more.
            job = job._replace(options=self.options._replace(caller="", streamed=False, answered=False))
        return job._replace(
            target=target, attempts=0, finished_at=None, failure=None, outputs=(), log=None, records=()
        )

    def crashed(self, failure: Failure, allowed: int, now: float) -> Self:
        """Charge the run, and try again unless it was the last of the `allowed` attempts."""
        if self.attempts >= allowed and not self.copying:
            return self.failed(failure, now)
        return self.requeued(now, reason=failure.message, charged=True)

    def _queued(self) -> Self:
        return self._replace(
            state=State.QUEUED,
            holder=None,
            node=None,
            sheep=None,
            revision=None,
            started_at=None,
            container=None,
            waited=None,
        )

    def _after(self, *changes: Change) -> Self:
        """A job that has once started, or that a user wants again, no longer expires."""
        return self._replace(past=(*self.past, *changes)[-100:], expires_at=None)


class Step(NamedTuple):
    """A version that pre-processes a job, and the alias that led to it."""

    target: Target
    alias: str | None = None


def make_chain(job: Job, steps: Sequence[Step]) -> list[Job]:
    """The first step gets the job's inputs, and waits for what that would have waited for."""
    chain = []
    for target, alias in steps:
        key, own = new_key(), job.options
        options = Options(
            own.after, own.preprocessed, caller=own.caller, inflate=own.inflate, source=own.source
        )
        chain.append(
            job._replace(
                key=key,
                id=key,
                target=target,
                alias=alias,
                options=options,
                pin=ANYWHERE,
                timeout=None,
                fingerprint=None,
                name=None,
            )
        )
        job = job._replace(
            inputs=(),
            blocked_by=key,
            options=own._replace(after=key, preprocessed=True, inflate=None, source=None),
        )
    return [*chain, job]


def outputs_url(destination: str | None, item: str | None) -> str | None:
    return f"{destination}{item}/" if destination and item is not None else destination


def params_text(text: str) -> str:
    """A caller's `params` as a job has them."""
    if len(text.encode(errors="replace")) > LONGEST_PARAMS:
        raise TooLarge(f"`params` may take {LONGEST_PARAMS} bytes. Send larger data as an input.")
    too_deep = Malformed(f"`params` may be nested {DEEPEST_PARAMS} deep.")
    try:
        params = json.loads(text)
        normal = json.dumps(params, allow_nan=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Malformed(f"`params` is not strict JSON: {error}. Is it URL-encoded?") from None
    if not isinstance(params, dict):
        raise Malformed(f'`params` must be a JSON object, such as {{"language": "cs"}}, not {quoted(text)}.')
    level: list[Any] = [params]
    for _ in range(DEEPEST_PARAMS):
        inner = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        level = [value for value in inner if isinstance(value, dict | list)]
        if not level:
            return normal
    raise too_deep
