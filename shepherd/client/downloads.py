"""A job's files on their way here: resumed after a break, and saved whole or not at all."""

import secrets
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from shepherd.client.errors import TransferFailed
from shepherd.client.transport import Backoff, Broken, Transport
from shepherd.errors import Malformed
from shepherd.names import check_file_name, quoted


async def fetch(transport: Transport, route: str, name: str) -> AsyncGenerator[bytes, None]:
    """The file `name` under a job's `route`, such as /v1/jobs/ID/outputs."""
    path = f"{route}/{quote(check_file_name(name))}"
    received, size, backoff = 0, None, Backoff()
    while size is None or received < size:
        headers = {"Range": f"bytes={received}-"} if received else {}
        try:
            with await transport.request("GET", path, headers=headers, stream=True) as reply:
                if not received:
                    length = reply.headers.get("Content-Length", "")
                    size = int(length) if length.isdecimal() else None
                elif not reply.headers.get("Content-Range", "").startswith(f"bytes {received}-") or (
                    size is not None and not reply.headers["Content-Range"].endswith(f"/{size}")
                ):
                    raise TransferFailed(f"The download of {quoted(name)} broke off, and cannot be resumed.")
                async for chunk in reply.chunks():
                    received, backoff = received + len(chunk), Backoff()
                    yield chunk
            if size is None:
                return
            if received < size:
                raise Broken(f"The download of {quoted(name)} keeps breaking off.")
        except Broken as error:
            await transport.pause(backoff, error)


def place(folder: Path, name: str) -> Path:
    """Where a file goes. Neither its name nor a link that is already there can lead out of `folder`."""
    try:
        path = folder / check_file_name(name)
    except Malformed as error:
        raise TransferFailed(f"The node names a file that cannot be saved. {error}") from None
    if "/" in name and not path.parent.resolve().is_relative_to(folder.resolve()):
        raise TransferFailed(f"{quoted(name)} was not saved, because a link leads out of {folder}.")
    return path


@contextmanager
def saving(path: Path) -> Iterator[BinaryIO]:
    """The file takes its name only if the block reaches its end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".shepherd-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        if error.errno is not None:  # The draft's name means nothing to the user.
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)
