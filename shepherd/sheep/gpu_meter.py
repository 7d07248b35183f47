"""How full and how busy the GPUs are, as the NVIDIA driver sees them."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import pynvml

from shepherd.sheep.launchers.threads import in_own_thread


@dataclass
class Reading:
    """What a GPU does not report is None."""

    used: int | None = None
    total: int | None = None
    utilization: float | None = None
    processes: int | None = None
    """That compute on it. Inside a container, those outside may not be counted."""


class GpuMeter:
    def __init__(self) -> None:
        self._asking: asyncio.Future[dict[str, Reading]] | None = None

    async def read(self, uuids: Collection[str], patience: float) -> dict[str, Reading]:
        """Those that answer in time. A driver that hangs holds one thread, however often it is asked."""
        if not uuids:
            return {}
        if self._asking is None or self._asking.done():
            self._asking = in_own_thread(lambda: _read_all(uuids), "nvml")
        answered, _ = await asyncio.wait([self._asking], timeout=patience)
        return answered.pop().result() if answered else {}


def _read_all(uuids: Collection[str]) -> dict[str, Reading]:
    """The library is closed again each time: while it is open, a drained GPU cannot be reset."""
    readings = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for uuid in uuids:
                with suppress(pynvml.NVMLError):
                    readings[uuid] = _read(uuid)
        finally:
            pynvml.nvmlShutdown()
    return readings


def _read(uuid: str) -> Reading:
    device, reading = pynvml.nvmlDeviceGetHandleByUUID(uuid), Reading()
    with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
        memory = pynvml.nvmlDeviceGetMemoryInfo(device)
        reading.used, reading.total = memory.used, memory.total
    with suppress(pynvml.NVMLError):  # Drivers refuse this in many ways, for a GPU that works.
        reading.utilization = pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100
    with suppress(pynvml.NVMLError):
        reading.processes = len(pynvml.nvmlDeviceGetComputeRunningProcesses(device))
    return reading
