"""The Docker SDK, whose every call blocks: how the event loop reaches it, and how its answers are read."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound

from shepherd.errors import Unavailable

T = TypeVar("T")

CHECK_TIMEOUT = 5
PULLS_AT_ONCE = 8

Log = Callable[[str], None]


def connect(timeout: int = 60) -> docker.DockerClient:
    """Reach the engine that the environment names. `timeout` bounds the silence in each request."""
    try:
        return docker.from_env(timeout=timeout, max_pool_size=64)
    except DockerException as error:
        raise _down(_root_cause(error)) from error


@contextmanager
def reporting_outages() -> Iterator[None]:
    """Turn a lost or silent engine into `Unavailable`. What the engine itself answers passes through."""
    try:
        yield
    except APIError:
        raise
    except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError, TimeoutError) as error:
        raise _down(_root_cause(error)) from error


def _root_cause(error: BaseException) -> BaseException:
    """The SDK wraps what requests wraps of what urllib3 wraps, and only the system's own words help."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    return error


def _down(cause: object) -> Unavailable:
    return Unavailable(
        f"Docker does not answer ({cause}). Check that it runs, and that this user may use it."
    )


def in_thread(block: Callable[[], T]) -> asyncio.Future[T]:
    """Not in an executor: its threads are joined at exit, and waits on containers would use them all up."""
    result: Future[T] = Future()

    def work() -> None:
        if not result.set_running_or_notify_cancel():
            return
        try:
            result.set_result(block())
        except BaseException as error:  # noqa: BLE001 - It is raised again in the caller.
            result.set_exception(error)

    threading.Thread(target=work, name="docker", daemon=True).start()
    return asyncio.wrap_future(result)


class Engine:
    """Connects on first use, so that a node can start while Docker is down."""

    def __init__(self, pulls: Path | None = None) -> None:
        """The file `pulls` records what it has been made to pull, which alone may ever be removed."""
        self.pulls = pulls
        self.pulling = asyncio.Semaphore(PULLS_AT_ONCE)
        self._client: docker.DockerClient | None = None
        self._lock = threading.Lock()

    async def call(self, fn: Callable[[docker.DockerClient], T]) -> T:
        """Run `fn(client)` in a thread. A caller that is cancelled leaves at once, and `fn` runs on."""

        def work() -> T:
            with reporting_outages():
                return fn(self._connected())

        return await in_thread(work)

    async def call_long(self, fn: Callable[[docker.DockerClient, threading.Event], T], silence: int) -> T:
        """As `call`, on a connection that may be silent that long. The event says the caller has left."""
        abandoned = threading.Event()

        def work() -> T:
            with reporting_outages(), closing(connect(silence)) as client:
                return fn(client, abandoned)

        try:
            return await in_thread(work)
        finally:
            abandoned.set()

    async def ask(self, fn: Callable[[docker.DockerClient], T]) -> T:
        """As `call`, for a quick question on which a request waits: any trouble is an outage, and soon."""
        try:
            async with asyncio.timeout(CHECK_TIMEOUT):
                return await self.call(fn)
        except TimeoutError:
            raise _down(f"nothing in {CHECK_TIMEOUT} s") from None
        except APIError as error:
            raise Unavailable(f"Docker reports an error: {error.explanation}") from error

    async def image_id(self, reference: str) -> str | None:
        return await self.ask(lambda client: find_image(client, reference))

    async def tag(self, image_id: str, repository: str, tag: str) -> None:
        try:
            await self.call(lambda client: client.api.tag(image_id, repository, tag))
        except APIError as error:
            raise Unavailable(
                f"Docker could not tag an image as {repository}:{tag}: {cause(error)}"
            ) from error

    async def check(self) -> None:
        await self.ask(lambda client: client.ping())

    async def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client is not None:
            client.close()

    def _connected(self) -> docker.DockerClient:
        if client := self._client:
            return client
        # Outside the lock, or callers would wait out a hung engine one after another.
        fresh = connect()
        with self._lock:
            client = self._client = self._client or fresh
        if client is not fresh:
            fresh.close()
        return client


class StreamError(Exception):
    """The engine answered 200, and then reported a failure."""


def cause(error: Exception) -> str:
    """Give the engine's own words, without the request that the SDK puts around them."""
    return str(error.explanation if isinstance(error, APIError) else error)


def lines(events: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A pull's, a push's or a build's events as text: a line for each stage of a layer, not for each tick."""
    stages: dict[str, str] = {}
    for event in events:
        if error := event.get("errorDetail", {}).get("message") or event.get("error"):
            raise StreamError(error)
        yield from filter(str.strip, event.get("stream", "").splitlines())
        layer, status = event.get("id", ""), event.get("status")
        if status and stages.get(layer) != status:
            stages[layer] = status
            yield f"{layer}: {status}" if layer else status


def find_image(client: docker.DockerClient, reference: str) -> str | None:
    """Give the engine's id for an image, if it has it."""
    try:
        return client.images.get(reference).id
    except NotFound:
        return None
