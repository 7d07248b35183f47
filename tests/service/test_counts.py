import asyncio
import logging
import threading
from collections import Counter
from types import SimpleNamespace

import pynvml
import pytest

from shepherd.jobs import Change, Failure, FailureKind, Job, State, Target
from shepherd.service.job_log import MOST_LINES, JobLog
from shepherd.service.metrics.counts import BOUNDS, MOST_MODELS, OTHER, Counts
from shepherd.sheep.gpu_meter import GpuMeter, Reading
from tests.fixtures.support import eventually


def done(model="m", version="1", at=100.0, **fields):
    times = {"started_at": at + 2, "finished_at": at + 9, **fields}
    return Job("key", "id", Target(model, version), at, state=State.DONE, **times)


def test_labels_stay_bounded_and_no_job_goes_uncounted():
    counts = Counts()
    for number in range(5000):
        counts.ended([done(f"model-{number % 1000}", str(number))])
    assert len(counts.by_model) == MOST_MODELS + 1
    assert sum(counted.ends[State.DONE] for counted in counts.by_model.values()) == 5000


def test_models_that_are_no_longer_used_give_up_their_labels_only_when_room_is_short():
    counts, week = Counts(), 7 * 86400
    counts.ended([done("old")])
    counts.make_room(week)
    assert list(counts.by_model) == ["old"]

    for number in range(MOST_MODELS - 1):
        counts.ended([done(f"busy-{number}", at=week)])
    assert counts.label("new") == OTHER
    counts.make_room(week)
    assert (counts.label("new"), "old" in counts.by_model) == ("new", False)


def test_a_retried_job_waits_from_its_retry_and_a_wrong_clock_subtracts_nothing():
    counts = Counts()
    counts.ended([done(started_at=5001, finished_at=5000, past=(Change(State.QUEUED, 5000),))])
    counted = counts.by_model["m"]
    assert (counted.waits.total, counted.waits.counts[BOUNDS.index(1)]) == (1, 1)
    assert (counted.runs.total, sum(counted.runs.counts)) == (0, 1)


async def test_a_flood_of_ends_is_summed_up_and_hides_no_failure(caplog):
    caplog.set_level(logging.INFO, "shepherd")
    log, failed = JobLog(period=0), done().failed(Failure(FailureKind.LOAD, "It broke.\nAnd so on."), 0)
    for job in [done()] * (MOST_LINES + 9) + [failed] * (MOST_LINES + 7):
        log.ended([job])
    await eventually(lambda: len(caplog.messages) == 2 * MOST_LINES + 2)
    log.ended([failed])
    assert Counter(message.partition(" within")[0] for message in caplog.messages) == {
        "Job id of m:1 is done.": MOST_LINES,
        "Job id of m:1 failed (load): It broke.": MOST_LINES + 1,
        "9 more jobs were done or cancelled": 1,
        "7 more jobs failed": 1,
    }


async def test_ends_that_are_told_together_are_logged_in_their_order(caplog):
    caplog.set_level(logging.INFO, "shepherd")
    JobLog().ended([done(), done().failed(Failure(FailureKind.LOAD, "It broke."), 0), done()])
    assert [record.state for record in caplog.records] == ["done", "failed", "done"]


@pytest.fixture
def driver(monkeypatch):
    """Stands in for NVML: a whole GPU, one that shares the host's memory, and one that is lost."""
    state = SimpleNamespace(opened=0, closed=0, answers=threading.Event())

    def init():
        state.opened += 1
        state.answers.wait()

    def shutdown():
        state.closed += 1

    def memory(device):
        if device == "whole":
            return SimpleNamespace(used=3, total=8)
        lost = device == "lost"
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST if lost else pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlInit", init)
    monkeypatch.setattr(pynvml, "nvmlShutdown", shutdown)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", lambda device: SimpleNamespace(gpu=50))
    yield state
    state.answers.set()


async def test_a_lost_gpu_does_not_hide_the_others(driver):
    driver.answers.set()
    readings = await GpuMeter().read(["lost", "whole", "shared"], 60)
    assert readings == {"whole": Reading(3, 8, 0.5), "shared": Reading(None, None, 0.5)}
    assert driver.closed == 1


async def test_a_driver_that_hangs_holds_one_thread_and_no_scrape(driver):
    meter = GpuMeter()
    assert [await meter.read(["whole"], 0.01) for _ in range(3)] == [{}] * 3
    asyncio.get_running_loop().call_soon(driver.answers.set)
    assert "whole" in await meter.read(["whole"], 60)
    assert driver.opened == 1
