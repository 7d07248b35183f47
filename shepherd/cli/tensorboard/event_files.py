"""Copies a job's event files to this machine while they grow."""

import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from shepherd.client import Client, RequestFailed, TransferFailed
from shepherd.client.downloads import place


class EventFiles:
    """A local copy of a job's event files, kept current by fetching only what is new."""

    def __init__(
        self, client: Client, job_id: str, under: str, folder: Path, warn: Callable[[str], None]
    ) -> None:
        """`under` is empty, or the subfolder of the outputs that `folder` is to be a copy of."""
        self._client = client
        self._route = f"/v1/jobs/{job_id}/out"
        self._prefix = f"{under}/" if under else ""
        self._folder = folder
        self._warn = warn
        self._run: str | None = None
        self._refused: set[str] = set()
        self.sizes: dict[str, int] = {}
        """By name on the node: how much has been copied."""
        self.generation = 0
        """Counts the times that the copy was begun afresh."""

    def update(self) -> None:
        """An update that breaks off leaves every file a true beginning of its original."""
        listing = self._client.request("GET", self._route).json("files")
        sizes = {file["name"]: file["size"] for file in listing["files"] if self._is_wanted(file["name"])}
        if not sizes:
            return  # Between two runs, the last one's curves are worth more than none.
        rewritten = any(sizes.get(name, size) < size for name, size in self.sizes.items())
        if self.sizes and (listing["run"] != self._run or rewritten):
            shutil.rmtree(self._folder)
            self._folder.mkdir()
            self.sizes.clear()
            self.generation += 1
        self._run = listing["run"]
        for name, size in sizes.items():
            if size > self.sizes.get(name, 0) and name not in self._refused:
                self._append(name, size)

    def _is_wanted(self, name: str) -> bool:
        return name.startswith(self._prefix) and "tfevents" in name.rpartition("/")[2]

    def _append(self, name: str, size: int) -> None:
        try:
            path = place(self._folder, name.removeprefix(self._prefix))
        except TransferFailed as error:
            self._refused.add(name)
            self._warn(str(error))
            return
        start = self.sizes.get(name, 0)
        try:
            reply = self._client.request(
                "GET",
                f"{self._route}/{quote(name)}",
                headers={"Range": f"bytes={start}-{size - 1}"},
                stream=True,
            )
        except RequestFailed as error:
            if error.status in (404, 416):  # It has changed since the listing; the next one says how.
                return
            raise
        path.parent.mkdir(parents=True, exist_ok=True)
        with reply, path.open("ab") as file:
            repeated = 0 if reply.status == 206 else start  # A proxy may drop the range.
            for chunk in reply.chunks():
                self.sizes[name] = self.sizes.get(name, 0) + file.write(chunk[repeated:])
                repeated = max(0, repeated - len(chunk))
