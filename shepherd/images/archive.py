"""Copies a path out of a container, as a tar file."""

import threading
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError, NotFound

from shepherd.config.units import format_size
from shepherd.errors import Malformed, TooLarge, Unavailable
from shepherd.images.engine import Engine, cause

_SILENCE = 600


async def save_archive(engine: Engine, container: str, path: str, file: Path, most: int) -> None:
    """`file` is there only once it is whole."""
    partial = file.with_suffix(".partial")

    def copy(client: DockerClient, abandoned: threading.Event) -> None:
        try:
            with partial.open("wb") as tar:
                for chunk in client.api.get_archive(container, path)[0]:
                    if abandoned.is_set():
                        return
                    if tar.tell() + len(chunk) > most:
                        left = format_size(max(most, 0))
                        raise TooLarge(f"It takes more than the {left} that `limits.output_size` leaves.")
                    tar.write(chunk)
            partial.rename(file)
        finally:
            partial.unlink(missing_ok=True)

    try:
        await engine.call_long(copy, _SILENCE)
    except NotFound as error:
        raise Malformed("The container has no such path. Mend the model's `archive`.") from error
    except APIError as error:
        raise Unavailable(f"Docker reports an error: {cause(error)}") from error
