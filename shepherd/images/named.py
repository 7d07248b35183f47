"""An image that the config names in full, from whichever registry. It is pulled only if it is missing."""

import re
from collections.abc import Callable

from docker import auth
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from shepherd.config.settings import RegistrySettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images.engine import Engine
from shepherd.images.local import find_image
from shepherd.images.logins import Logins
from shepherd.images.names import Location, credentials
from shepherd.images.progress import StreamError
from shepherd.images.registry import HOPELESS
from shepherd.images.transfer import pull

_REFUSED = re.compile(
    "|".join(
        [
            *HOPELESS,
            "not found",
            "manifest unknown",
            "denied",
            "unauthorized",
            "credentials",
            "reference format",
        ]
    )
)


async def local_id(engine: Engine, image: str) -> str | None:
    return await engine.ask(lambda client: find_image(client, image))


async def fetch_named(
    engine: Engine, image: str, registry: RegistrySettings | None, report: Callable[[str], None]
) -> str:
    """Give the engine's id for it. The login is that of `registry` for its host, and else Docker's own."""
    if found := await local_id(engine, image):
        return found
    name, at, digest = image.partition("@")
    repository, tag = parse_repository_tag(name)
    try:
        logins = _logins(repository, registry)
        await pull(engine, repository, digest if at else tag or "latest", logins, report)
    except (StreamError, DockerException) as error:
        if isinstance(error, DockerException) or _REFUSED.search(str(error)):
            raise BrokenVersion(
                f"Docker cannot pull {image}: {error}. Mend `image`, or `docker login` as the node's user."
            ) from error
        raise Unavailable(f"Docker could not pull {image}: {error}") from error
    if found := await local_id(engine, image):
        return found
    raise Unavailable(f"Docker's pull of {image} ended without the image.")


def _logins(repository: str, registry: RegistrySettings | None) -> Logins:
    host, _ = auth.resolve_repository_name(repository)
    known = (each for each in (registry, registry and registry.fallback) if each and each.username)
    same = next((each for each in known if Location.parse(each.url).login_host == host), None)
    return Logins(host, credentials(same) if same else None)
