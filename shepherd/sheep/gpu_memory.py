"""Waits until the memory that runners have given up is free on the GPU too.

The driver's process ids mean nothing inside a container, so this goes by a GPU's totals alone.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from shepherd.config.settings import GiB, MiB
from shepherd.sheep.gpu_meter import GpuMeter
from shepherd.sheep.parking import Footprint
from shepherd.sheep.slots import Slot

AFTER_SLEEP, AFTER_STOP = 2.0, 10.0
"""How long memory may take to come back."""
_TO_ANSWER, _EVERY = 5.0, 0.05
_NOISE = 256 * MiB


@dataclass
class _Account:
    """Of one GPU, or one group."""

    meter: GpuMeter = field(default_factory=GpuMeter)
    others: float = math.inf
    """What the driver and other programs use."""
    spared: float = 0
    """What parked runners held too much at the last switch, and kept because the next model fitted."""
    due: float = -math.inf
    """When all that was given up should be back."""


class GpuMemory:
    """One for all sheep, since a reload can hand a GPU from one to another."""

    def __init__(self) -> None:
        self._accounts = defaultdict[tuple[str, ...], _Account](_Account)

    def expect(self, gpus: tuple[str, ...], seconds: float) -> None:
        """A runner has slept or stopped."""
        account = self._accounts[gpus]
        account.due = max(account.due, time.monotonic() + seconds)

    async def wait(
        self, slot: Slot, coming: Footprint, alive: Sequence[Footprint], wanted: Callable[[], bool]
    ) -> str | None:
        """Until the model fits, or the runners hold no more than they may. Else say what is wrong.

        Where the driver does not tell, or the memory may be a neighbour's, nothing is wrong.
        """
        account, need = self._accounts[slot.gpus], coming.gpu_memory
        wakes = any(runner.target == coming.target for runner in alive)
        while wanted() and (need or not slot.shares_gpus):
            readings = (await account.meter.read(slot.gpus, _TO_ANSWER)).values()
            known = [(each.used, each.total) for each in readings if each.total and each.used is not None]
            if len(known) < len(slot.gpus):
                break
            used, total = map(sum, zip(*known, strict=True))
            account.others = min(account.others, used)
            # A sleeper keeps its CUDA context, and often its graphs and workspaces.
            asleep = max(len(slot.gpus) * GiB, total // 10)
            allowed = sum(asleep if runner.can_sleep else runner.gpu_memory or 0 for runner in alive)
            excess = used - account.others - allowed - wakes * account.spared  # It may be the waker's own.
            # A desktop's use comes and goes. Beside a parked runner, its allowance takes that up.
            noise = _NOISE if need or alive else asleep // 2
            if (need and need <= total - used) or (excess <= noise and not slot.shares_gpus):
                account.spared = max(excess, 0)
                break
            if time.monotonic() >= account.due:
                if len(alive) == wakes:
                    account.others = used - allowed  # Nothing of ours is left to blame.
                if need:
                    return f"{(total - used) // MiB} MiB of GPU memory is free, and {need // MiB} is needed"
                return f"{excess // MiB:.0f} MiB more of the GPU's memory is in use than should be"
            await asyncio.sleep(_EVERY)
        return None
