"""The images that this node has pulled. The engine is shared, so no others are Shepherd's to remove."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import docker
from docker.errors import APIError, NotFound

from shepherd.errors import Conflict
from shepherd.images.engine import Engine, cause, find_image


class Pulled(NamedTuple):
    reference: str
    id: str
    size: int
    """Layers that it shares with other images count in each."""
    has_other_names: bool


async def note(engine: Engine, reference: str) -> None:
    def work(client: docker.DockerClient) -> None:
        if engine.pulls and (image := find_image(client, reference)):
            with suppress(OSError), engine.pulls.open("a") as file:  # At worst, it is never removed.
                file.write(f"{reference} {image}\n")

    await engine.ask(work)


async def present(engine: Engine, record: list[list[str]]) -> list[Pulled]:
    """Those whose names still stand for what was pulled."""

    def look(reference: str, image_id: str, client: docker.DockerClient) -> Pulled | None:
        try:
            image = client.images.get(reference).attrs
        except NotFound:
            return None
        tags = [tag for tag in image["RepoTags"] or () if "@" not in tag]
        named = len(tags) > (0 if "@" in reference else 1)
        return Pulled(reference, image_id, image["Size"], named) if image["Id"] == image_id else None

    found = [await engine.ask(partial(look, reference, image_id)) for reference, image_id in record]
    return [image for image in found if image]


def read_record(path: Path | None) -> list[list[str]]:
    """Each reference, with the id that it had. This blocks."""
    lines = path.read_text(errors="replace").splitlines() if path and path.exists() else []
    return [words for line in dict.fromkeys(lines) if len(words := line.split()) == 2]


async def remove(engine: Engine, image: Pulled) -> None:
    """The engine refuses while any container, of any node, is made from it."""

    def work(client: docker.DockerClient) -> None:
        try:
            client.api.remove_image(image.reference)
        except NotFound:
            pass
        except APIError as error:
            raise Conflict(f"Docker keeps it: {cause(error)}") from error

    await engine.call(work)
