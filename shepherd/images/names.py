"""What images are called: in a registry, and to the engine."""

import re
from typing import NamedTuple, Self

from yarl import URL

from shepherd.config.settings import RegistrySettings

MODEL_FOLDER = "/model"
RUNNER_FOLDER = "/opt/shepherd"
RUNNER_LABEL = "shepherd.runner"
REQUIREMENTS = "shepherd-requirements"
"""The local repository in which builds keep installed requirements."""
KEPT = "shepherd-kept-"
"""Starts the tag that holds a mirrored image which no version's tag names. It is no version."""

_ATTACHED = re.compile(r"sha(256|512)-[0-9a-f]{64,}(?P<kind>\..+)?")
"""The tags of what refers to an image: cosign's `.sig`, `.att` and `.sbom`, and OCI's index of referrers."""
_HUB_NAMES, _HUB_API = ("docker.io", "index.docker.io"), "registry-1.docker.io"


def is_version(tag: str) -> bool:
    """Whether a tag is listed, and so may become a model's default."""
    return not (tag.startswith(KEPT) or _ATTACHED.fullmatch(tag))


def is_attachment(tag: str) -> bool:
    """Whether it is surely no image. A real image may be tagged with its digest, as referrers are."""
    return bool((attached := _ATTACHED.fullmatch(tag)) and attached["kind"])


class Location(NamedTuple):
    """A registry's address, and the namespace in it that holds the models."""

    origin: URL
    prefix: str
    """Empty, or a path that ends in a slash."""

    @classmethod
    def parse(cls, text: str) -> Self:
        url = URL(text if "://" in text else f"https://{text}")
        namespace = url.path.strip("/")
        return cls(url.origin(), f"{namespace}/" if namespace else "")

    @property
    def host(self) -> str:
        host = self.origin.raw_authority
        # The engine takes a first part with no dot and no port for a user's name on Docker Hub.
        return host if "." in host or ":" in host else f"{host}:{self.origin.port}"

    @property
    def api_origin(self) -> URL:
        return self.origin.with_host(_HUB_API) if self.host in _HUB_NAMES else self.origin

    @property
    def login_host(self) -> str:
        """Its name in Docker's config."""
        return _HUB_NAMES[0] if self.api_origin.host == _HUB_API else self.host

    def path(self, model: str) -> str:
        """The repository's name in the API."""
        name = self.prefix + model
        return f"library/{name}" if self.api_origin.host == _HUB_API and "/" not in name else name

    def repository(self, model: str) -> str:
        return f"{self.host}/{self.prefix}{model}"


def credentials(registry: RegistrySettings) -> dict[str, str] | None:
    """Put the login as the engine wants it."""
    if registry.username is None:
        return None
    return {"username": registry.username, "password": registry.password or ""}
