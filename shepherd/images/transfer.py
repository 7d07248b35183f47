"""Has the engine pull or push an image, in a way that can be given up."""

import asyncio
import itertools
import json
import threading
from contextlib import suppress
from functools import partial

import docker
from docker.auth import encode_header, resolve_repository_name
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from shepherd.config.settings import RegistrySettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import pulled
from shepherd.images.engine import Engine, Log, StreamError, lines
from shepherd.images.logins import Login, Logins
from shepherd.images.names import Location, credentials

# The engine says nothing while it registers a layer, which for gigabytes on a slow disk takes minutes.
SILENCE = 300

# The engine has only words to say that an image is at fault, and that trying again will not help.
HOPELESS = (
    "no matching manifest",
    "cannot be used on this platform",
    "unknown blob",
    "unsupported media type",
)
_REFUSED = (
    *HOPELESS,
    "not found",
    "manifest unknown",
    "denied",
    "unauthorized",
    "credentials",
    "reference format",
)


async def pull(engine: Engine, repository: str, digest: str, logins: Logins, report: Log) -> None:
    await _pull(engine, repository, digest, logins, report)
    await pulled.note(engine, f"{repository}{'@' if ':' in digest else ':'}{digest}")


async def _pull(engine: Engine, repository: str, digest: str, logins: Logins, report: Log) -> None:
    """If it fails with Docker's login, which may be stale, it is tried without."""
    report(f"asking for {repository}")
    pull_with = partial(_transfer, engine, "images/create", {"fromImage": repository, "tag": digest})
    async with engine.pulling:
        try:
            await pull_with(login := await logins.renewed(), report)
        except StreamError:
            if login and not logins.configured:
                with suppress(StreamError):
                    return await pull_with(None, report)
            raise


async def push(engine: Engine, repository: str, tag: str, login: Login, report: Log) -> None:
    await _transfer(engine, f"images/{repository}/push", {"tag": tag}, login, report)


async def _transfer(engine: Engine, route: str, query: dict[str, str], login: Login, report: Log) -> None:
    """Raise `StreamError` if it fails, and `Unavailable` if the engine is down or falls silent."""
    loop = asyncio.get_running_loop()
    abandoned = threading.Event()

    def tell(line: str) -> None:
        if not abandoned.is_set():
            report(line)

    def work(client: docker.DockerClient) -> None:
        # The SDK's own calls have no way to hang up, which is what stops the engine's work.
        with client.api.post(
            f"{client.api.base_url}/v{client.api.api_version}/{route}",
            params=query,
            headers={"X-Registry-Auth": encode_header(login or {})},
            stream=True,
            timeout=SILENCE,
        ) as response:
            if not response.ok:
                raise StreamError(response.text.strip())
            events = map(json.loads, filter(None, response.iter_lines()))
            for line in lines(itertools.takewhile(lambda _: not abandoned.is_set(), events)):
                loop.call_soon_threadsafe(tell, line)

    try:
        await engine.call(work)
    finally:
        abandoned.set()


async def fetch_named(engine: Engine, image: str, registry: RegistrySettings | None, report: Log) -> str:
    """Give the engine's id for an image that the config names in full. It is pulled only if it is missing.

    The login is that of `registry` for its host, and else Docker's own.
    """
    if found := await engine.image_id(image):
        return found
    name, at, digest = image.partition("@")
    repository, tag = parse_repository_tag(name)
    try:
        logins = _logins(repository, registry)
        await pull(engine, repository, digest if at else tag or "latest", logins, report)
    except (StreamError, DockerException) as error:
        if isinstance(error, DockerException) or any(words in str(error) for words in _REFUSED):
            raise BrokenVersion(
                f"Docker cannot pull {image}: {error}. Mend `image`, or `docker login` as the node's user."
            ) from error
        raise Unavailable(f"Docker could not pull {image}: {error}") from error
    if found := await engine.image_id(image):
        return found
    raise Unavailable(f"Docker's pull of {image} ended without the image.")


def _logins(repository: str, registry: RegistrySettings | None) -> Logins:
    host, _ = resolve_repository_name(repository)
    known = (each for each in (registry, registry and registry.fallback) if each and each.username)
    same = next((each for each in known if Location.parse(each.url).login_host == host), None)
    return Logins(host, credentials(same) if same else None)
