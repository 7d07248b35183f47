"""Which runners may stay parked beside the one that is awake."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shepherd.jobs import Failure, FailureKind, Target
from shepherd.sheep.slots import Slot


class Footprint(NamedTuple):
    target: Target
    memory: int
    """As declared, or else as measured."""
    gpu_memory: int | None
    """As declared."""
    can_sleep: bool
    parks: bool = True


def to_evict(
    slot: Slot, awake: Footprint, parked: Sequence[Footprint], least_needed: Callable[[list[Target]], Target]
) -> list[Target]:
    kept = {runner.target: runner for runner in parked}
    while in_the_way := _in_the_way(slot, awake, list(kept.values())):
        del kept[least_needed([runner.target for runner in in_the_way])]
    return [runner.target for runner in parked if runner.target not in kept]


def _in_the_way(slot: Slot, awake: Footprint, parked: list[Footprint]) -> list[Footprint]:
    """The runners of which one must go. Those that cannot stay at all come first."""
    if unable := [runner for runner in parked if not runner.parks]:
        return unable
    on_gpu = [runner for runner in parked if slot.gpus and not runner.can_sleep]
    if undeclared := [runner for runner in on_gpu if runner.gpu_memory is None]:
        return undeclared
    if on_gpu and (
        awake.gpu_memory is None
        or sum(runner.gpu_memory or 0 for runner in [awake, *on_gpu]) > (slot.gpu_memory or 0)
    ):
        return on_gpu
    memory = sum(runner.memory for runner in [awake, *parked])
    if len(parked) > slot.pool.parked or (slot.pool.memory is not None and memory > slot.pool.memory):
        return parked
    return []


def may_have_lacked_memory(failure: Failure, *, on_gpu: bool) -> bool:
    """Whether a failed load is worth trying again with no parked runner beside it.

    Every library has its own words for a full GPU, so there only plain mistakes in the code are ruled out.
    """
    if failure.kind is not FailureKind.LOAD or "memory" in failure.message.lower():
        return True
    return on_gpu and not failure.message.startswith(("ModuleNotFoundError", "SyntaxError", "NameError"))
