"""The compute that one sheep stands on, and what it can run."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from shepherd.config.settings import Mode, ModelSettings, PoolSettings, PoolType
from shepherd.config.units import format_size
from shepherd.jobs import Pin


@dataclass(frozen=True)
class Slot:
    id: str
    pool: PoolSettings
    gpus: tuple[str, ...]
    """UUIDs, since the driver and CUDA number GPUs differently; as written if the driver shows none."""
    gpu_memory: int | None
    """This sheep's share. None if it is unknown, and 0 without a GPU."""

    node: str = ""
    """Set where there may be several nodes."""
    shares_gpus: bool = False
    """With other sheep."""

    @property
    def name(self) -> str:
        return f"{self.node}.{self.id}" if self.node else self.id

    @property
    def size(self) -> tuple[float, ...]:
        """Orders sheep from the smallest. An unknown capacity takes any model, so it counts as largest."""
        gpu_memory = math.inf if self.gpu_memory is None else self.gpu_memory
        return (gpu_memory, len(self.gpus), self.pool.memory or math.inf)

    def sides(self, model: ModelSettings) -> list["Slot"]:
        """This sheep with a single type, for each of its types that suits the model. Bare comes first."""
        return [side for side in self._sides if not side._wrong_type(model)]

    def refusal(self, model: ModelSettings, pin: Pin) -> str | None:
        """Why this sheep may not or cannot run the model, as a clause; None if it can."""
        if model.pools is not None and self.pool.name not in model.pools:
            return f"the model may run only in pool {' or '.join(model.pools)}"
        if not self.sides(model):
            return self._wrong_type(model)
        if not pin.allows(self.pool.name, self.node, self.id):
            if pin.pool in ("", self.pool.name):
                return f"the job is pinned to sheep {pin.sheep}"
            return f"the job is pinned to pool {pin.pool}, and this is pool {self.pool.name}"
        if model.gpu_memory and self.gpu_memory is not None and model.gpu_memory > self.gpu_memory:
            has = format_size(self.gpu_memory) if self.gpu_memory else "no GPU"
            return f"the model needs {format_size(model.gpu_memory)} of GPU memory and the sheep has {has}"
        if model.memory and self.pool.memory is not None and model.memory > self.pool.memory:
            has = format_size(self.pool.memory)
            return f"the model needs {format_size(model.memory)} of memory and the sheep has {has}"
        return None

    @cached_property
    def _sides(self) -> list["Slot"]:
        if not self.pool.also_bare:
            return [self]
        bare = replace(self.pool, also_bare=False, type=PoolType.BARE)
        docker = replace(self.pool, also_bare=False, models_dir=None)
        return [replace(self, pool=bare), replace(self, pool=docker)]

    def _wrong_type(self, model: ModelSettings) -> str | None:
        if model.mode is Mode.TASK and self.pool.type is not PoolType.DOCKER:
            return "a task needs a pool of type docker"
        if model.mode is Mode.CLASSIC and self.pool.type is PoolType.KUBERNETES:
            return "a classic runner needs a pool of type bare or docker"
        if model.http and model.http.is_process != (self.pool.type is PoolType.BARE):
            if model.http.is_process:
                return "a `command` with no `image` needs a pool of type bare"
            return "with `mode: http` it needs a pool of type docker, or a `command` and no `image`"
        return None
