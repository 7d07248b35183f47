import pytest

from shepherd.config.settings import PoolSettings, PoolType
from shepherd.jobs import Failure, FailureKind, Target
from shepherd.sheep.parking import Footprint, may_have_lacked_memory, to_evict
from shepherd.sheep.slots import Slot


def slot(gpus=(), gpu_memory=0, **pool):
    return Slot("pool-0", PoolSettings("pool", PoolType.BARE, **pool), gpus, gpu_memory)


def runner(name, memory=0, gpu=None, sleeps=False):
    return Footprint(Target(name, "1"), memory, gpu, sleeps)


def evicted(slot, awake, *parked):
    """The earlier a name is in the alphabet, the less it is needed."""
    return [target.model for target in to_evict(slot, awake, parked, min)]


GPU = slot(("GPU-0",), 24)


def test_without_a_gpu_any_runner_parks_up_to_the_pools_number():
    parked = [runner("c"), runner("a"), runner("b")]
    assert evicted(slot(parked=3), runner("z"), *parked) == []
    assert evicted(slot(parked=2), runner("z"), *parked) == ["a"]
    assert evicted(slot(parked=0), runner("z"), *parked) == ["c", "a", "b"]


def test_on_a_gpu_a_runner_that_sleeps_stays_and_an_undeclared_one_goes():
    assert evicted(GPU, runner("z", gpu=24), runner("a", gpu=24, sleeps=True), runner("b")) == ["b"]


def test_runners_that_cannot_sleep_stay_while_all_declarations_fit():
    parked = [runner("a", gpu=8), runner("b", gpu=8)]
    assert evicted(GPU, runner("z", gpu=8), *parked) == []
    assert evicted(GPU, runner("z", gpu=9), *parked) == ["a"]
    assert evicted(GPU, runner("z"), *parked) == ["a", "b"]


def test_nothing_is_known_to_fit_a_gpu_of_unknown_size():
    assert evicted(slot(("0",), None), runner("z", gpu=1), runner("a", gpu=1)) == ["a"]


def test_one_that_must_go_anyway_spares_the_others():
    parked = [runner("a", sleeps=True), runner("b", sleeps=True), runner("c")]
    assert evicted(GPU, runner("z"), *parked) == ["c"]


def test_parked_runners_count_towards_the_sheeps_memory():
    parked = [runner("a", 4, sleeps=True), runner("b", 4)]
    assert evicted(slot(memory=10), runner("z", 2), *parked) == []
    assert evicted(slot(memory=10), runner("z", 3), *parked) == ["a"]
    assert evicted(slot(memory=10), runner("z", 11), *parked) == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "message", "on_cpu", "on_gpu"),
    [
        (FailureKind.OOM, "The runner ran out of memory while loading.", True, True),
        (FailureKind.CRASH, "The runner was killed by signal 9 (SIGKILL) while loading.", True, True),
        (FailureKind.LOAD, "MemoryError", True, True),
        (FailureKind.LOAD, "RuntimeError: CUBLAS_STATUS_ALLOC_FAILED", False, True),
        (FailureKind.LOAD, "ModuleNotFoundError: No module named 'wool'", False, False),
    ],
)
def test_a_failed_load_costs_the_parked_runners_only_if_they_may_be_its_cause(kind, message, on_cpu, on_gpu):
    verdicts = [may_have_lacked_memory(Failure(kind, message), on_gpu=gpu) for gpu in (False, True)]
    assert verdicts == [on_cpu, on_gpu]
