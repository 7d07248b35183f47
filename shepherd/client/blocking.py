"""`Client` and its handles. Each method runs that of its async twin, over a wire that blocks.

Such a coroutine never suspends, so one `send` takes it to its end, with no event loop and no thread.
"""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from shepherd.client.client import AsyncClient
from shepherd.client.group import AsyncGroup, GroupView
from shepherd.client.job import AsyncJob, AsyncStream, JobView
from shepherd.client.records import FileInfo
from shepherd.client.transport import AsyncReply, Transport
from shepherd.client.wire import BlockingWire, Wire

P = ParamSpec("P")
T = TypeVar("T")
W = TypeVar("W")


def _run(call: Awaitable[T]) -> T:
    # An event loop that runs in this thread, as a notebook's does, would adopt our generators and end them.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    try:
        call.__await__().send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        sys.set_asyncgen_hooks(*hooks)
    raise TypeError("`Client` cannot wait for an async iterable. Use `AsyncClient`.")


async def _next(values: AsyncGenerator[T, None]) -> T:
    return await anext(values)


def _same(value: Any) -> Any:
    return value


def _named_after(method: Callable[..., Any], blocking: Callable[..., Any]) -> Callable[..., Any]:
    """With no `__wrapped__`, by which `mock` and others would take it for an async method."""
    own = vars(functools.update_wrapper(blocking, method))
    own["__signature__"] = inspect.signature(own.pop("__wrapped__"))
    return blocking


@overload
def _call(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]: ...
@overload
def _call(
    method: Callable[Concatenate[Any, P], Awaitable[T]], wrap: Callable[[T], W]
) -> Callable[Concatenate[Any, P], W]: ...
def _call(method: Callable[..., Any], wrap: Callable[[Any], Any] = _same) -> Callable[..., Any]:
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return wrap(_run(method(self._twin, *arguments, **options)))

    return _named_after(method, call)


@overload
def _iterate(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Iterator[T]]: ...
@overload
def _iterate(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]], wrap: Callable[[T], W]
) -> Callable[Concatenate[Any, P], Iterator[W]]: ...
def _iterate(method: Callable[..., Any], wrap: Callable[[Any], Any] = _same) -> Callable[..., Any]:
    def iterate(self: Any, /, *arguments: Any, **options: Any) -> Iterator[Any]:
        values = method(self._twin, *arguments, **options)
        try:
            while True:
                yield wrap(_run(_next(values)))
        except StopAsyncIteration:
            return
        finally:
            _run(values.aclose())

    return _named_after(method, iterate)


class Reply:
    """A successful answer. One that was asked for with `stream` must be read to its end, or closed."""

    def __init__(self, twin: AsyncReply) -> None:
        self.status = twin.status
        self.headers = twin.headers
        self.foreign = twin.foreign
        self._twin = twin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def content(self) -> bytes:
        return _run(self._twin.read())

    def json(self, field: str | None = None) -> Any:
        """With `field`, insist on an object that has it."""
        _run(self._twin.read())
        return self._twin.json(field)

    def close(self) -> None:
        self._twin.close()

    chunks = _iterate(AsyncReply.chunks)


class _Handle:
    _twin: Any

    @property
    def info(self) -> Any:
        return self._twin.info

    @info.setter
    def info(self, info: Any) -> None:
        self._twin.info = info

    def refresh(self, wait: float = 0) -> Self:
        """Ask the node. Unless it is final, the answer takes up to `wait` seconds."""
        return self._after(self._twin.refresh(wait))

    def wait(self, timeout: float | None = None) -> Self:
        """Return when it is final, however it ended. Raise `WaitTimeout` if `timeout` comes first."""
        return self._after(self._twin.wait(timeout))

    def cancel(self) -> Self:
        return self._after(self._twin.cancel())

    def retry(self) -> Self:
        """Run what has failed or was cancelled again."""
        return self._after(self._twin.retry())

    def delete(self) -> None:
        """Remove it, files and all. It must be final."""
        _run(self._twin.delete())

    def _after(self, call: Awaitable[object]) -> Self:
        _run(call)
        return self


class Job(JobView, _Handle):
    def __init__(self, twin: AsyncJob) -> None:
        self._twin: AsyncJob = twin

    @property
    def outputs(self) -> list[FileInfo]:
        return _run(self._twin._outputs())

    def pieces(self, on_state: Callable[["Job"], None] | None = None) -> "Stream":
        """What the model yields or emits, from the first piece on. `on_state` is told of each state."""
        return Stream(self._twin.pieces(on_state and (lambda _: on_state(self))))

    result = _call(AsyncJob.result)
    json = _call(AsyncJob.json)
    download = _call(AsyncJob.download)
    logs = _call(AsyncJob.logs)
    stream = _iterate(AsyncJob.stream)
    events = _iterate(AsyncJob.events)
    follow = _iterate(AsyncJob.follow)


class Stream:
    """The pieces of one run of a job, each once and in order, through lost connections.

    It ends when the job is done, and otherwise raises `JobFailed` or `StreamBroken`.
    """

    def __init__(self, twin: AsyncStream) -> None:
        self.job = Job(twin.job)
        self._twin = twin

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return _run(anext(self._twin))
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _call(AsyncStream.close)


class Group(GroupView, _Handle):
    def __init__(self, twin: AsyncGroup) -> None:
        self._twin: AsyncGroup = twin

    def close(self) -> Self:
        """Say that an open group gets no more items."""
        return self._after(self._twin.close())

    failures = _call(AsyncGroup.failures)
    results = _iterate(AsyncGroup.results)
    lines = _iterate(AsyncGroup.lines)


class _Connection(AsyncClient):
    def _wire(self) -> type[Wire]:
        return BlockingWire


class _Twin(AsyncClient):
    """Makes its requests through the client's own `request`, which a subclass may have overridden."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._transport = client._transport

    async def request(self, *arguments: Any, **options: Any) -> Any:
        return self._client.request(*arguments, **options)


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
        self._transport: Transport = _Connection(
            url, token, patience=patience, first_patience=first_patience, timeout=timeout, on_retry=on_retry
        )._transport
        self.url = self._transport.url

    @property
    def _twin(self) -> _Twin:
        """One for each call. A kept one would form a cycle, and hold a dropped client's connections open."""
        return _Twin(self)

    def __repr__(self) -> str:
        return f"<Client {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _call(AsyncClient.close)
    predict = _call(AsyncClient.predict)
    stream = _call(AsyncClient.stream, Stream)
    submit = _call(AsyncClient.submit, Job)
    job = _call(AsyncClient.job, Job)
    jobs = _iterate(AsyncClient.jobs, Job)
    submit_group = _call(AsyncClient.submit_group, Group)
    group = _call(AsyncClient.group, Group)
    groups = _iterate(AsyncClient.groups, Group)
    map = _iterate(AsyncClient.map)
    models = _call(AsyncClient.models)
    deploy = _call(AsyncClient.deploy)
    deployments = _call(AsyncClient.deployments)
    rollback = _call(AsyncClient.rollback)
    sheep = _call(AsyncClient.sheep)
    sheep_logs = _call(AsyncClient.sheep_logs)
    drain = _call(AsyncClient.drain)
    resume = _call(AsyncClient.resume)
    usage = _call(AsyncClient.usage)
    cancel_all = _call(AsyncClient.cancel_all)
    disk = _call(AsyncClient.disk)
    prune = _call(AsyncClient.prune)
    request = _call(AsyncClient.request, Reply)
