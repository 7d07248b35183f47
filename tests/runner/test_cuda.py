"""A runner whose CUDA context is dead starts no other job. The driver here is a pretend one."""

import ctypes
from types import SimpleNamespace

import pytest

from shepherd.runner import cuda
from shepherd.runner.protocol import Fault, Run
from tests.runner.rig import order, outcomes

STICKY = "CUDA error: device-side assert triggered"
POISONED = f"""
def work(self, job):
    while job.text() == "slow":
        time.sleep(0.005)
    if job.text() == "poison":
        raise RuntimeError({STICKY!r})
"""
SINGLY = POISONED + "def predict(self, job): self.work(job)\n"


def test_the_guilty_job_gets_its_error_and_the_next_is_not_started(loaded):
    runner = loaded(SINGLY)
    runner.send(Run([order(1), order(2, "poison"), order(3)]))
    assert runner.process.wait(90) == cuda.EXIT_STATUS
    assert outcomes([runner.answer(), runner.answer()]) == {1: None, 2: ("model", f"RuntimeError: {STICKY}")}
    assert runner.batches() == [[1], [2]]


def test_a_job_that_is_alone_in_flight_gets_its_error(loaded):
    runner = loaded(SINGLY + "max_in_flight = 2")
    assert STICKY in runner.run(order(1, "poison"))[0].fault.message
    assert runner.process.wait(90) == cuda.EXIT_STATUS


@pytest.mark.parametrize(
    ("body", "other"),
    [
        (SINGLY + "max_in_flight = 2", "slow"),
        (POISONED + "max_batch = 2\ndef predict_batch(self, jobs): return list(map(self.work, jobs))", ""),
        (f"max_batch = 2\ndef predict_batch(self, jobs): return [RuntimeError({STICKY!r})] * 2", ""),
    ],
    ids=["in-flight", "batch", "in-the-list"],
)
def test_jobs_that_ran_together_are_left_for_the_node_to_try_apart(loaded, body, other):
    runner = loaded(body)
    runner.send(Run([order(1, other), order(2, "poison")]))
    assert runner.process.wait(90) == cuda.EXIT_STATUS
    assert not runner.socket.poll(100)
    assert STICKY.encode() in runner.log()


@pytest.mark.parametrize(
    ("kind", "message", "driver", "dead"),
    [
        ("model", "CUDA error: an illegal memory access was encountered", None, True),
        ("model", "CUDARuntimeError: cudaErrorIllegalAddress", None, True),
        ("model", "XlaRuntimeError: CUDA_ERROR_LAUNCH_FAILED", None, True),
        ("model", "CUDA error: misaligned address", None, True),
        ("oom", "CUDA error: out of memory", 0, False),
        ("model", "CUDA error: invalid configuration argument", 600, False),
        ("model", "CUBLAS_STATUS_EXECUTION_FAILED", 710, True),
        ("input", "That went wrong.", 700, True),
        ("input", f"`{STICKY}` is no language.", None, False),
    ],
)
def test_only_errors_that_stick_count(monkeypatch, kind, message, driver, dead):
    if driver is not None:
        monkeypatch.setattr(ctypes, "CDLL", lambda *_: SimpleNamespace(cuStreamQuery=lambda stream: driver))
    assert cuda.is_dead(Fault(kind, message, "")) is dead
