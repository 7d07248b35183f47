"""What is made of a successful task's container before it is removed: its archive, and its snapshot."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from shepherd.errors import Conflict, ShepherdError, Unavailable
from shepherd.images.archive import save_archive
from shepherd.images.snapshot import discard_snapshot, take_snapshot
from shepherd.images.source import Refused
from shepherd.jobs import Reference
from shepherd.runner.protocol import Fault
from shepherd.sheep.launchers import Containers
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners.task.files import ARCHIVE
from shepherd.sheep.workdir import Workdir

T = TypeVar("T")


@dataclass(frozen=True)
class Artifacts:
    containers: Containers
    container: str
    image_id: str
    note: Callable[[str], None]
    is_ours: Callable[[], Awaitable[bool]]
    """Asks the ledger whether this run still holds the job."""

    async def keep(
        self, archive: str | None, snapshot: str | None, output_limit: int, workdir: Workdir, job_folder: Path
    ) -> Fault | None:
        """The archive goes first, so that its failure publishes no version."""
        steps: dict[str, Callable[[], Awaitable[None]]] = {}
        if archive is not None:
            room = output_limit - await asyncio.to_thread(_size, workdir)
            steps[f"{archive} could not be archived"] = partial(self._archive, archive, job_folder, room)
        if snapshot is not None:
            steps[f"the snapshot {snapshot} is not published"] = partial(self._publish, snapshot)
        for failed, step in steps.items():
            try:
                await step()
            except (ShepherdError, OSError) as error:
                message = f"The task succeeded, and its outputs are kept, but {failed}. {error}"
                return Fault("model", message, "")
        return None

    async def _archive(self, path: str, job_folder: Path, room: int) -> None:
        await self._retry_a_while(
            partial(save_archive, self.containers.engine, self.container, path, job_folder / ARCHIVE, room)
        )

    async def _publish(self, name: str) -> None:
        model, version, _ = Reference.parse(name)
        self.note(f"Committing the container as {name}.")
        image = await self._retry_a_while(
            partial(take_snapshot, self.containers.engine, self.container, self.image_id)
        )

        async def publish() -> None:
            # The ledger drops a late result, but a registry would take a late push over the right one.
            if not await retrying(self.is_ours):
                raise Conflict("The job has been cancelled, or given to another node.")
            await self.containers.images.publish(image, model, version or "", self.note)

        try:
            await self._retry_a_while(publish)
        except (Conflict, asyncio.CancelledError):
            await discard_snapshot(self.containers.engine, image)
            raise

    async def _retry_a_while(self, step: Callable[[], Awaitable[T]]) -> T:
        return await retry_a_while(step, self.containers.engine.check, self.note)


async def retry_a_while(
    step: Callable[[], Awaitable[T]],
    check_engine: Callable[[], Awaitable[None]],
    note: Callable[[str], None],
    tries: int = 16,
    pause: float = 4,
) -> T:
    """Hours of work hang on the step, so it is repeated. But not for ever, since the sheep stands idle.

    While Docker is away nothing else could run, so the next try waits for it.
    """
    for remaining in reversed(range(1, tries)):
        try:
            return await step()
        except Refused:
            raise
        except Unavailable as error:
            note(f"{error} Trying again, {remaining} more times at most.")
        await asyncio.sleep(pause)
        await retrying(check_engine)
    return await step()


def _size(workdir: Workdir) -> int:
    """That of the other outputs."""
    loss = 0
    with suppress(OSError):
        loss = (workdir.path / "loss.json").lstat().st_size
    return loss + sum(size for _, size in workdir.out())
