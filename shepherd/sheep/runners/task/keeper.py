"""What is made of a successful task's container before it is removed: its archive, and its snapshot."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shepherd.errors import ShepherdError, Unavailable
from shepherd.images.archive import save_archive
from shepherd.images.snapshot import take_snapshot
from shepherd.jobs import Reference
from shepherd.runner.protocol import Fault
from shepherd.sheep.launchers import DockerLauncher
from shepherd.sheep.results import patiently
from shepherd.sheep.runners.runner import Terms
from shepherd.sheep.runners.task.files import ARCHIVE
from shepherd.sheep.workdir import Workdir


@dataclass(frozen=True)
class Keeper:
    docker: DockerLauncher
    container: str
    image_id: str
    note: Callable[[str], None]

    async def keep(
        self, archive: str | None, terms: Terms, workdir: Workdir, job_folder: Path
    ) -> Fault | None:
        """The archive goes first: a job that fails should publish no version."""
        steps: dict[str, Callable[[], Awaitable[None]]] = {}
        if archive is not None:
            room = terms.output_limit - await asyncio.to_thread(_size, workdir)
            steps[f"{archive} could not be archived"] = partial(
                save_archive, self.docker.engine, self.container, archive, job_folder / ARCHIVE, room
            )
        if terms.snapshot is not None:
            steps[f"the snapshot {terms.snapshot} is not published"] = partial(self._publish, terms.snapshot)
        for failed, step in steps.items():
            if error := await patiently(partial(self._try, step)):
                return Fault(
                    "model", f"The task succeeded, and its outputs are kept, but {failed}. {error}", ""
                )
        return None

    async def _try(self, step: Callable[[], Awaitable[None]]) -> Exception | None:
        """Raise `Unavailable` only if Docker itself is down."""
        try:
            await step()
        except (ShepherdError, OSError) as error:
            if isinstance(error, Unavailable):
                await self.docker.engine.check()
            return error
        return None

    async def _publish(self, name: str) -> None:
        model, version, _ = Reference.parse(name)
        self.note(f"Committing the container as {name}.")
        image = await take_snapshot(self.docker.engine, self.container, self.image_id)
        await self.docker.images.publish(image, model, version or "", self.note)


def _size(workdir: Workdir) -> int:
    """That of the other outputs."""
    loss = 0
    with suppress(OSError):
        loss = (workdir.path / "loss.json").lstat().st_size
    return loss + sum(size for _, size in workdir.out())
