"""What a registry and the engine's local images have in common."""

from typing import Protocol

from shepherd.errors import Unavailable
from shepherd.images.engine import Log


class Refused(Unavailable):
    """The registry is up and says no. Asking again at once will not help."""


class ImageSource(Protocol):
    """Where Docker sheep get their versions. Every operation raises `Unavailable` when it is down."""

    async def models(self) -> list[str]:
        """Name every model."""

    async def versions(self, model: str) -> list[str]:
        """List a model's tags; none if there is no such model."""

    async def digest(self, model: str, version: str) -> str | None:
        """Say which image the tag stands for now (`sha256:...`), if there is such a tag."""

    async def fetch(self, model: str, digest: str, report: Log) -> str:
        """Have that image in the engine, pulling only if it is missing, and return the engine's id for it.

        `report` is called on the event loop with lines of progress. Raises `BrokenVersion` if the image
        is gone for good.
        """

    async def publish(self, image_id: str, model: str, version: str, report: Log) -> None:
        """Make an image of the engine that version: tag it `MODEL:VERSION`, and push it to the registry.

        The tag stays in the engine even if the push fails, which raises `Refused` or `Unavailable`.
        """

    async def check(self) -> None:
        """Raise `Unavailable`, within a few seconds, unless versions can be looked up now."""
