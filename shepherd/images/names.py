"""What images are called: in a registry, and to the engine."""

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

    def repository(self, model: str) -> str:
        return f"{self.host}/{self.prefix}{model}"


def credentials(registry: RegistrySettings) -> dict[str, str] | None:
    """Put the login as the engine wants it."""
    if registry.username is None:
        return None
    return {"username": registry.username, "password": registry.password or ""}
