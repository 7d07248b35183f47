"""One run of `shepherd mirror`, in the command or in a node: many images, and what became of each."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from enum import Enum, auto
from typing import Literal, NamedTuple

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Malformed, NotFound, ShepherdError
from shepherd.images.mirror import Mirror
from shepherd.images.registry_client import RegistryClient, open_session
from shepherd.jobs import Reference, Target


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


Tell = Callable[[Progress | Outcome], None]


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


async def copy_all(mirror: Mirror, wanted: Mapping[Target, Need], tell: Tell) -> None:
    """A target with a digest is that very image; one without is whatever its tag stands for now.

    One that fails does not keep the rest from being copied.
    """
    copied = set[Target]()
    # Tags go first, since most of them still stand for the image that was deployed.
    for target in sorted(wanted, key=lambda target: bool(target.digest)):
        if target not in copied and (outcome := await _copy(mirror, target, wanted[target], tell)):
            copied.add(target._replace(digest=outcome.digest or ""))
            tell(outcome)


async def _copy(mirror: Mirror, target: Target, need: Need, tell: Tell) -> Outcome | None:
    name = f"{target.model}:{target.version}"

    def on_bytes(done: int, total: int) -> None:
        tell(Progress(name, done, total))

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
