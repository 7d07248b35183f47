"""Versions from the engine's own images, for a node with no registry."""

from collections.abc import Callable

from shepherd.errors import BrokenVersion
from shepherd.images.engine import Engine, Log
from shepherd.images.names import REQUIREMENTS, RUNNER_LABEL
from shepherd.names import MODEL_NAME


class LocalImages:
    """Only images that hold a runner, or that are `declared` in the config, count.

    Otherwise a caller could start whatever the machine has.
    """

    def __init__(self, engine: Engine, declared: Callable[[str, str], bool]) -> None:
        self._engine = engine
        self._declared = declared

    async def models(self) -> list[str]:
        return sorted({model for model, _ in await self._tags()})

    async def versions(self, model: str) -> list[str]:
        return sorted(version for name, version in await self._tags() if name == model)

    async def digest(self, model: str, version: str) -> str | None:
        return (await self._tags()).get((model, version))

    async def fetch(self, model: str, digest: str, report: Log) -> str:
        if image := await self._engine.image_id(digest):
            return image
        raise BrokenVersion(
            f"The image {digest} of `{model}` is no longer in Docker. A deployment keeps to its image, so "
            f"build the tag if need be, deploy it (`shepherd deploy {model}:VERSION`), and retry the job."
        )

    async def publish(self, image_id: str, model: str, version: str, report: Log) -> None:
        await self._engine.tag(image_id, model, version)

    async def check(self) -> None:
        await self._engine.check()

    async def _tags(self) -> dict[tuple[str, str], str]:
        images = await self._engine.ask(lambda client: client.api.images(filters={"dangling": False}))
        tags = {}
        for image in images:
            for tag in image["RepoTags"] or ():
                model, _, version = tag.rpartition(":")
                counts = RUNNER_LABEL in (image["Labels"] or ()) or self._declared(model, version)
                if counts and MODEL_NAME.fullmatch(model) and model != REQUIREMENTS:
                    tags[model, version] = image["Id"]
        return tags
