"""Copies images between registries, byte for byte, so that digests hold. No engine takes part."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from enum import Enum, auto
from typing import Literal, NamedTuple

from yarl import URL

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Malformed, NotFound, ShepherdError, Unavailable
from shepherd.images.manifests import Manifest
from shepherd.images.names import KEPT
from shepherd.images.registry_client import Body, RegistryClient, Reply, open_session
from shepherd.jobs import Reference, Target

TO_ANSWER = 30
_TO_LOG_IN = 4.5
"""For each registry. A request to a node is due its 503 within 10 s."""
SILENCE = 300
"""In a transfer. A registry may check and move a layer of gigabytes before it answers."""
_BLOCK = 2**18

OnBytes = Callable[[int, int], None]
"""Is told how many bytes of how many have been sent."""


class Need(Enum):
    """What it means if the registry lacks an image."""

    REQUIRED = auto()
    FOR_A_ROLLBACK = auto()
    UNLESS_A_FOLDER = auto()
    NOTHING = auto()


class Progress(NamedTuple):
    name: str
    done: int = 0
    total: int = 0


class Outcome(NamedTuple):
    name: str
    state: Literal["copied", "present", "skipped", "failed"]
    digest: str | None = None
    sent: int = 0
    detail: str | None = None


OnEvent = Callable[[Progress | Outcome], None]


class Copied(NamedTuple):
    digest: str
    sent: int | None
    """Bytes of layers; None if the fallback had the image already, under that name."""


class Mirror:
    def __init__(self, source: RegistryClient, target: RegistryClient) -> None:
        self._source = source
        self._target = target
        self._model_with: dict[str, str] = {}
        """By blob: a model under which the target has it."""

    async def check(self) -> None:
        for registry in (self._source, self._target):
            async with registry.within(_TO_LOG_IN):
                await registry.check_login()

    async def copy_tag(self, model: str, version: str, on_bytes: OnBytes) -> Copied:
        """Make the target's tag stand for what the source's does. It moves last, once the image is whole."""
        digest = await _digest(self._source, model, version)
        if digest is None:
            raise NotFound(f"The registry at {self._source.location.origin} has no `{model}:{version}`.")
        earlier = await _digest(self._target, model, version)
        if earlier == digest:
            return Copied(digest, None)
        sent = await self._copy(model, digest, on_bytes)
        if earlier is not None:
            await self._tag(model, _kept(earlier), earlier)  # A deployment may still name it.
        await self._tag(model, version, digest)
        return Copied(digest, sent or 0)

    async def copy_digest(self, model: str, version: str, digest: str, on_bytes: OnBytes) -> Copied:
        """Copy what the version once was. A tag of its own keeps it from the target's garbage collection."""
        sent = await self._copy(model, digest, on_bytes)
        for tag in (version, _kept(digest)):
            if await _digest(self._target, model, tag) == digest:
                return Copied(digest, sent)
        await self._tag(model, _kept(digest), digest)
        return Copied(digest, sent or 0)

    async def _copy(self, model: str, digest: str, on_bytes: OnBytes) -> int | None:
        manifests = await self._missing_manifests(model, digest, set())
        blobs = {blob: size for manifest in manifests for blob, size in manifest.blobs.items()}
        missing = {blob: size for blob, size in blobs.items() if not await self._has_blob(model, blob)}
        done, sent, total = 0, 0, sum(missing.values())

        def on_part(part: int) -> None:
            on_bytes(done + part, total)

        for blob, size in missing.items():
            if upload := await self._begin_upload(model, blob):
                await self._send_blob(model, blob, size, upload, on_part)
                sent += size
            done += size
        self._model_with |= dict.fromkeys(blobs, model)
        for manifest in manifests:
            await self._put_manifest(model, manifest.digest, manifest)
        return sent if manifests else None

    async def _missing_manifests(self, model: str, digest: str, seen: set[str]) -> list[Manifest]:
        """Each platform's comes before the index that names it."""
        if digest in seen or await _digest(self._target, model, digest):
            return []
        seen.add(digest)
        manifest = await _manifest(self._source, model, digest)
        found = [await self._missing_manifests(model, child, seen) for child in manifest.children]
        return [*(each for below in found for each in below), manifest]

    async def _has_blob(self, model: str, blob: str) -> bool:
        async with self._target.within(TO_ANSWER):
            reply = await self._target.request("HEAD", self._target.url(model, f"blobs/{blob}"), model)
        return reply.status == 200

    async def _begin_upload(self, model: str, blob: str) -> URL | None:
        """Say where to send it; nowhere if the target could take it from another model of its own."""
        url = self._target.url(model, "blobs/uploads/")
        async with self._target.within(TO_ANSWER):
            if home := self._model_with.get(blob):
                mount = url.with_query({"mount": blob, "from": self._target.location.path(home)})
                reply = await self._target.request("POST", mount, model)
                if reply.status == 201:
                    return None
            if not home or reply.status != 202:
                reply = await self._write("POST", url, model)
            if not (location := reply.headers.get("Location")):
                raise ValueError("it did not say where to upload to")
            # Kept as it is written, since it may be signed.
            upload = url.join(URL(location, encoded=True))
            return URL(f"{upload}{'&' if upload.query_string else '?'}digest={blob}", encoded=True)

    async def _send_blob(
        self, model: str, blob: str, size: int, upload: URL, on_part: Callable[[int], None]
    ) -> None:
        """The target checks the bytes against the digest."""
        trouble: list[Unavailable] = []

        async def chunks() -> AsyncIterator[bytes]:
            part = 0
            try:
                async for chunk in self._read_blob(model, blob, size):
                    deadline.reschedule(asyncio.get_running_loop().time() + SILENCE)
                    yield chunk
                    on_part(part := part + len(chunk))
            except Unavailable as error:
                trouble.append(error)
                raise

        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        try:
            async with self._target.within(SILENCE) as deadline:
                await self._write("PUT", upload, model, headers, chunks)
        except Unavailable as error:
            # To aiohttp, whatever goes wrong with a body is the fault of the connection that it is sent on.
            raise (trouble[0] if trouble else error) from None

    async def _read_blob(self, model: str, blob: str, size: int) -> AsyncIterator[bytes]:
        source, url = self._source, self._source.url(model, f"blobs/{blob}")
        async with AsyncExitStack() as stack:
            async with source.within(TO_ANSWER):
                response = await stack.enter_async_context(
                    source.open("GET", url, model, {"Accept-Encoding": "identity"})
                )
            if response.status != 200:
                raise source.outage(f"it answered {response.status} for the layer {blob} of `{model}`")
            while size:
                async with source.within(SILENCE / 2):
                    chunk = await response.content.read(min(size, _BLOCK))
                if not chunk:
                    raise source.outage(f"its layer {blob} of `{model}` is cut short")
                size -= len(chunk)
                yield chunk

    async def _tag(self, model: str, tag: str, digest: str) -> None:
        await self._put_manifest(model, tag, await _manifest(self._target, model, digest))

    async def _put_manifest(self, model: str, name: str, manifest: Manifest) -> None:
        url = self._target.url(model, f"manifests/{name}")
        async with self._target.within(TO_ANSWER):
            headers = {"Content-Type": manifest.media_type}
            reply = await self._write("PUT", url, model, headers, lambda: manifest.body)
        if (stored := reply.headers.get("Docker-Content-Digest", manifest.digest)) != manifest.digest:
            raise Unavailable(
                f"The registry at {url.origin()} stored {manifest.digest} of `{model}` as {stored}. "
                "A fallback must keep manifests as they are."
            )

    async def _write(
        self,
        method: str,
        url: URL,
        model: str,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> Reply:
        reply = await self._target.request(method, url, model, headers, body)
        if reply.status not in (200, 201, 202):
            raise Unavailable(
                f"The registry at {self._target.location.origin} refuses `{model}`: {_complaint(reply)}. "
                "Check that it has room, and that the login of `registry.fallback` may push there."
            )
        return reply


def named_version(text: str) -> Target:
    model, version, _ = Reference.parse(text)
    if version is None:
        raise Malformed(f"say which version, as in `{model}:2`, or name none to copy all that is deployed.")
    return Target(model, version)


@asynccontextmanager
async def open_mirror(main: RegistrySettings, fallback: RegistrySettings) -> AsyncIterator[Mirror]:
    """Raises `Unavailable` unless both registries accept their logins."""
    async with open_session() as session:
        mirror = Mirror(
            RegistryClient(main, "registry", session), RegistryClient(fallback, "registry.fallback", session)
        )
        await mirror.check()
        yield mirror


async def copy_all(mirror: Mirror, wanted: Mapping[Target, Need], on_event: OnEvent) -> None:
    """A target with a digest is that very image; one without is whatever its tag stands for now.

    One that fails does not keep the rest from being copied.
    """
    copied = set[Target]()
    # Tags go first, since most of them still stand for the image that was deployed.
    for target in sorted(wanted, key=lambda target: bool(target.digest)):
        if target not in copied and (outcome := await _copy_one(mirror, target, wanted[target], on_event)):
            copied.add(target._replace(digest=outcome.digest or ""))
            on_event(outcome)


async def _copy_one(mirror: Mirror, target: Target, need: Need, on_event: OnEvent) -> Outcome | None:
    name = f"{target.model}:{target.version}"

    def on_bytes(done: int, total: int) -> None:
        on_event(Progress(name, done, total))

    on_bytes(0, 0)
    try:
        if target.digest:
            digest, sent = await mirror.copy_digest(*target, on_bytes)
        else:
            digest, sent = await mirror.copy_tag(target.model, target.version, on_bytes)
    except ShepherdError as error:
        if need is Need.REQUIRED or not isinstance(error, NotFound):
            return Outcome(name, "failed", detail=str(error))
        if need is Need.NOTHING:
            return None
        why = "Only a rollback would need it." if need is Need.FOR_A_ROLLBACK else "It is taken for a folder."
        return Outcome(name, "skipped", detail=f"{error} {why}")
    return Outcome(name, "present" if sent is None else "copied", digest, sent or 0)


def _kept(digest: str) -> str:
    return KEPT + digest.partition(":")[2][:64]


def _complaint(reply: Reply) -> str:
    try:
        return f"{reply.status}, {reply.json()['errors'][0]['message']:.300}"
    except (ValueError, LookupError, TypeError):
        return f"it answered {reply.status}"


async def _digest(registry: RegistryClient, model: str, tag_or_digest: str) -> str | None:
    async with registry.within(TO_ANSWER):
        return await registry.digest(model, tag_or_digest)


async def _manifest(registry: RegistryClient, model: str, digest: str) -> Manifest:
    async with registry.within(TO_ANSWER):
        reply = await registry.find("GET", registry.url(model, f"manifests/{digest}"), model)
    if reply is None:
        raise NotFound(f"The registry at {registry.location.origin} no longer has `{model}@{digest}`.")
    return Manifest.parse(digest, reply)
