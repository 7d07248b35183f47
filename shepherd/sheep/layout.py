"""Which sheep a node has, and on which GPUs: the config's pools, held against what the driver shows."""

import asyncio
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pynvml

from shepherd.config.settings import PoolSettings
from shepherd.errors import ConfigError
from shepherd.sheep.launchers.threads import in_own_thread
from shepherd.sheep.slots import Slot

logger = logging.getLogger(__name__)

_TO_ANSWER = 120.0
_NO_DRIVER = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "its library libnvidia-ml.so.1 is missing. Install the driver; in a container, give it the GPUs"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "its kernel module is not loaded. Run `modprobe nvidia`; if that fails, reinstall it for this kernel"
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "its library and its kernel module are of different versions, as after an upgrade. Reboot"
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open /dev/nvidiactl. Add it to that file's group",
}


@dataclass(frozen=True)
class Gpu:
    """A card, or a MIG slice of one."""

    index: int
    """The card's, as `nvidia-smi` counts."""
    uuid: str
    name: str
    memory: int | None
    """None where the GPU has no memory of its own to report."""
    device: int | None = field(default=None, compare=False)
    """The N of its `/dev/nvidiaN`, which need not be its index."""
    card: str = ""
    """For a slice: the card's UUID."""
    hidden: bool = False
    """By the node's own `CUDA_VISIBLE_DEVICES`."""


def discover_gpus() -> list[Gpu]:
    """Ask the NVIDIA driver, and warn if there is none that works. This blocks."""

    async def ask() -> list[Gpu]:
        async with asyncio.timeout(_TO_ANSWER):
            return await in_own_thread(_discover, "nvml")

    try:
        return asyncio.run(ask())
    except TimeoutError:  # With no GPUs for an answer, a reload would send the sheep away.
        cause = f"The NVIDIA driver hangs: it has not answered in {_TO_ANSWER:g} s. Reboot this machine."
        raise ConfigError(cause) from None


def _discover() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        try:
            gpus = [gpu for index in range(pynvml.nvmlDeviceGetCount()) for gpu in _describe(index)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        cause = _NO_DRIVER.get(error.value, f"{str(error).rstrip('.')}. See what `nvidia-smi` says")
        logger.warning("The NVIDIA driver does not answer: %s", cause)
        return []
    visible = _visible(gpus)
    return [replace(gpu, hidden=gpu not in visible) for gpu in gpus]


def _describe(index: int) -> list[Gpu]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        card = _identify(handle, index)
        with suppress(pynvml.NVMLError):
            card = replace(card, device=pynvml.nvmlDeviceGetMinorNumber(handle))
        return _slices(handle, card) if _is_sliced(handle) else [card]
    except pynvml.NVMLError as error:
        # One card that has fallen off the bus must not take the others with it.
        logger.warning("GPU %d does not answer: %s", index, error)
        return []


def _identify(handle: object, index: int) -> Gpu:
    name, memory = "NVIDIA GPU", None
    with suppress(UnicodeDecodeError):  # Some drivers for WSL give garbage.
        name = pynvml.nvmlDeviceGetName(handle)
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    return Gpu(index, pynvml.nvmlDeviceGetUUID(handle), name, memory)


def _is_sliced(handle: object) -> bool:
    with suppress(pynvml.NVMLError):  # Most cards know nothing of MIG.
        return bool(pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    return False


def _slices(handle: object, card: Gpu) -> list[Gpu]:
    slices = []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        # The place is empty, or its slice is another container's.
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            found = _identify(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, place), card.index)
            slices.append(replace(found, device=card.device, card=card.uuid))
    if not slices:
        logger.warning("GPU %d is in MIG mode and shows no slice, so nothing can run on it", card.index)
    return slices


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    """NVML ignores the variable, so it is read here as CUDA reads it: up to the first name that is no GPU."""
    if (written := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    visible = []
    for name in map(str.strip, written.split(",")):
        if not (named := _named(name, gpus)):
            if name not in ("", "-1"):
                logger.warning("CUDA_VISIBLE_DEVICES: `%s` is no GPU, so the list ends before it", name)
            break
        visible += named
    return visible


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
        slots += [
            Slot(f"{pool.name}-{number}", pool, *share, shares_gpus=pool.sheep_per_gpu > 1)
            for number, share in enumerate(shares)
        ]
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
        else:
            _warn_if_hidden(gpu, f"sheep.{pool.name}.devices", f"/dev/nvidia{number}")
            shares += [] if gpu.memory is None else [gpu.memory // sharers[number]]
        names.append(gpu.uuid if gpu else str(number))
    memory = sum(shares) if len(shares) == len(names) else None
    return Slot(pool.name, pool, tuple(names), memory, shares_gpus=any(sharers[each] > 1 for each in devices))


def _groups(pool: PoolSettings, gpus: Sequence[Gpu]) -> list[tuple[str, ...]]:
    where = f"pools.{pool.name}.gpus"
    groups: list[tuple[str, ...]] = []
    if pool.gpus == "all":
        if not (groups := [(gpu.uuid,) for gpu in gpus if not gpu.hidden]):
            cause = "CUDA_VISIBLE_DEVICES hides every GPU" if gpus else "the driver shows no GPU"
            logger.warning("%s: %s, so this pool has no sheep", where, cause)
        return groups
    for group in pool.gpus:
        slices = [gpu for written in group for gpu in _named(written, gpus) if gpu.card]
        if slices and len(group) > 1:
            logger.warning("%s: a group has MIG slices in it, and CUDA may use only one of them", where)
        groups += [(gpu.uuid,) for gpu in slices] if slices and len(group) == 1 else [group]
    return groups


def _take(
    pool: PoolSettings, written: str, gpus: Sequence[Gpu], owners: dict[str, str]
) -> tuple[str, int | None]:
    """Record the GPU's owner, and return its name and its memory."""
    where = f"pools.{pool.name}.gpus"
    gpu = next(iter(_named(written, gpus)), None)
    if gpu is None:
        logger.warning("%s: the driver does not show GPU %s", where, written)
        return written, pool.gpu_memory
    if gpu.uuid in owners:
        raise ConfigError(f"{where}: GPU {written} is listed twice: it is the same as {owners[gpu.uuid]}")
    owners[gpu.uuid] = f"GPU {written} in {where}"
    _warn_if_hidden(gpu, where, f"GPU {written}")
    return gpu.uuid, pool.gpu_memory or gpu.memory


def _warn_if_hidden(gpu: Gpu, where: str, name: str) -> None:
    if gpu.hidden:
        logger.warning("%s: CUDA_VISIBLE_DEVICES hides %s, which may be someone else's", where, name)


def _named(written: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """One GPU, all the slices of one card, or none. CUDA takes the start of a UUID for the whole."""
    by_name = defaultdict(list)
    for gpu in gpus:
        for name in (str(gpu.index), gpu.uuid, gpu.card):
            by_name[name.lower()].append(gpu)
    written = written.lower()
    if written.isdigit():
        return by_name[written]
    names = [name for name in by_name if name.startswith(written) and written.startswith(("gpu-", "mig-"))]
    return by_name[names[0]] if len(names) == 1 else []
