"""A container's peak memory and CPU time. Everything here blocks.

Both vanish with its cgroup, moments after its process has ended. So the cgroup is read all along, and once
more at that very moment. A node that cannot see it, being in a container itself, asks the engine.
"""

import ctypes
import json
import os
import select
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from docker import DockerClient
from docker.errors import DockerException, NotFound

CGROUPS = Path("/sys/fs/cgroup")
_SYS_PIDFD_OPEN = 434


class Usage(NamedTuple):
    peak_memory: int | None = None
    cpu_seconds: float | None = None

    def including(self, memory: int, seconds: float) -> "Usage":
        return Usage(max(self.peak_memory or 0, memory), round(max(self.cpu_seconds or 0, seconds), 3))


class Meter:
    def __init__(self, container: str) -> None:
        self.usage = Usage()
        self._container = container
        self._began = time.monotonic()

    def run(self, client: DockerClient) -> None:
        """Return when the container has ended."""
        with suppress(DockerException, OSError, LookupError):
            described = client.api.inspect_container(self._container)
            try:
                self._watch_cgroup(described["State"]["Pid"], described["Id"])
            except (OSError, LookupError, ValueError):
                self.watch_engine(client)

    def _watch_cgroup(self, pid: int, container_id: str) -> None:
        lines = Path(f"/proc/{pid}/cgroup").read_text(encoding="utf-8").splitlines()
        groups = cgroup_folders(lines, container_id)
        self.usage = self.usage.including(*read_cgroup(groups))
        process, watch = _open_process(pid), select.poll()
        watch.register(process, select.POLLIN)
        try:
            ended = False
            while not ended:
                ended = bool(watch.poll(1000 * self._pause(0.01)))
                self.usage = self.usage.including(*read_cgroup(groups))
        finally:
            os.close(process)

    def watch_engine(self, client: DockerClient) -> None:
        # As the container goes, the engine may answer with an empty body.
        with suppress(NotFound, json.JSONDecodeError):
            while True:
                stats = client.api.stats(self._container, stream=False, one_shot=True)
                if not (memory := stats.get("memory_stats", {})).get("usage"):
                    return
                peak = max(memory["usage"], memory.get("max_usage", 0))
                self.usage = self.usage.including(peak, stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9)
                time.sleep(self._pause(0.05))

    def _pause(self, least: float) -> float:
        """If the last reading comes too late, the one before it misses little of the run."""
        return min(max((time.monotonic() - self._began) / 50, least), 1)


def _open_process(pid: int) -> int:
    """As `os.pidfd_open`, which a Python built for old kernels lacks on any kernel. conda-forge's is one."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(_SYS_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"Process {pid} cannot be watched")
    return descriptor


def cgroup_folders(lines: list[str], container_id: str, root: Path = CGROUPS) -> dict[str, Path]:
    """By controller, from the lines of `/proc/PID/cgroup`. Version 2 has the one controller ''."""
    folders: dict[str, Path] = {}
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if container_id in path:
            folders |= dict.fromkeys(controllers.split(","), root / controllers / path.lstrip("/"))
    return folders


def read_cgroup(folders: dict[str, Path]) -> tuple[int, float]:
    if "memory" in folders:
        memory = int((folders["memory"] / "memory.max_usage_in_bytes").read_bytes())
        return memory, int((folders["cpuacct"] / "cpuacct.usage").read_bytes()) / 1e9
    peak = folders[""] / "memory.peak"  # Since Linux 5.19.
    memory = int((peak if peak.exists() else folders[""] / "memory.current").read_bytes())
    words = (folders[""] / "cpu.stat").read_bytes().split()
    return memory, int(words[words.index(b"usage_usec") + 1]) / 1e6
