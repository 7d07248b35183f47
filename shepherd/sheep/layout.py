"""Which sheep a node has, and on which GPUs: the config's pools, held against what the driver shows."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pynvml

from shepherd.config.settings import PoolSettings
from shepherd.errors import ConfigError
from shepherd.sheep.slots import Slot

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    memory: int | None
    """None where the GPU has no memory of its own to report."""
    device: int | None = field(default=None, compare=False)
    """The N of its `/dev/nvidiaN`, which need not be its index."""


def discover_gpus() -> list[Gpu]:
    """Ask the NVIDIA driver, if there is one. This blocks."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        logger.debug("No NVIDIA driver answers: %s", error)
        return []
    try:
        return [gpu for index in range(pynvml.nvmlDeviceGetCount()) if (gpu := _describe(index))]
    finally:
        pynvml.nvmlShutdown()


def _describe(index: int) -> Gpu | None:
    try:
        device = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, name = pynvml.nvmlDeviceGetUUID(device), pynvml.nvmlDeviceGetName(device)
    except pynvml.NVMLError as error:
        # One card that has fallen off the bus must not take the others with it.
        logger.warning("GPU %d does not answer: %s", index, error)
        return None
    memory = number = None
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(device).total
    with suppress(pynvml.NVMLError):
        number = pynvml.nvmlDeviceGetMinorNumber(device)
    return Gpu(index, uuid, name, memory, number)


def lay_out(pools: Sequence[PoolSettings], gpus: Sequence[Gpu]) -> list[Slot]:
    """Name every sheep, POOL-N by position, and give it its GPUs."""
    slots = []
    owners: dict[str, str] = {}
    sharers = Counter(number for pool in pools if pool.classic for number in pool.classic.devices)
    for pool in pools:
        if pool.classic is not None:
            slots.append(_classic_slot(pool, pool.classic.devices, gpus, sharers))
            continue
        if pool.pods is not None:
            memory = pool.gpu_memory if pool.pods.has_devices else pool.gpu_memory or 0
            slots += [Slot(f"{pool.name}-{number}", pool, (), memory) for number in range(pool.sheep)]
            continue
        shares: list[tuple[tuple[str, ...], int | None]] = [] if pool.gpus else [((), 0)] * pool.sheep
        for group in _groups(pool, gpus):
            members = [_take(pool, written, gpus, owners) for written in group]
            known = [memory for _, memory in members if memory is not None]
            share = sum(known) // pool.sheep_per_gpu if len(known) == len(members) else None
            shares += [(tuple(name for name, _ in members), share)] * pool.sheep_per_gpu
        slots += [Slot(f"{pool.name}-{number}", pool, *share) for number, share in enumerate(shares)]
    return slots


def _classic_slot(
    pool: PoolSettings, devices: Sequence[int], gpus: Sequence[Gpu], sharers: Counter[int]
) -> Slot:
    """Sheep that name the same device divide its memory."""
    names, shares = [], []
    for number in devices:
        gpu = next((gpu for gpu in gpus if gpu.device == number), None)
        if gpu is None:
            logger.warning("sheep.%s.devices: the driver does not show /dev/nvidia%d", pool.name, number)
        elif gpu.memory is not None:
            shares.append(gpu.memory // sharers[number])
        names.append(gpu.uuid if gpu else str(number))
    return Slot(pool.name, pool, tuple(names), sum(shares) if len(shares) == len(names) else None)


def _groups(pool: PoolSettings, gpus: Sequence[Gpu]) -> Sequence[tuple[str, ...]]:
    if pool.gpus != "all":
        return pool.gpus
    if not gpus:
        logger.warning("pools.%s.gpus: the driver shows no GPU, so this pool has no sheep", pool.name)
    return [(gpu.uuid,) for gpu in gpus]


def _take(
    pool: PoolSettings, written: str, gpus: Sequence[Gpu], owners: dict[str, str]
) -> tuple[str, int | None]:
    """Record the GPU's owner, and return its name and its memory."""
    where = f"pools.{pool.name}.gpus"
    gpu = _find(written, gpus)
    if gpu is None:
        logger.warning("%s: the driver does not show GPU %s", where, written)
        return written, pool.gpu_memory
    if gpu.uuid in owners:
        raise ConfigError(f"{where}: GPU {written} is listed twice: it is the same as {owners[gpu.uuid]}")
    owners[gpu.uuid] = f"GPU {written} in {where}"
    return gpu.uuid, pool.gpu_memory or gpu.memory


def _find(written: str, gpus: Sequence[Gpu]) -> Gpu | None:
    # CUDA takes the start of a UUID for the whole, so that is one more name for the same GPU.
    found = [gpu for gpu in gpus if written in (str(gpu.index), gpu.uuid)] or [
        gpu for gpu in gpus if gpu.uuid.lower().startswith(written.lower())
    ]
    return found[0] if len(found) == 1 else None
