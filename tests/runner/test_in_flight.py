"""Jobs in flight, `async` methods and generators, in a real runner process."""

import json
from pathlib import Path

import pytest

from shepherd.runner.protocol import Cancel, Emitted, Recall, Run, Sleep, Stop, Wake
from tests.fixtures.support import until
from tests.runner.rig import order, outcomes

JUGGLER = Path(__file__).parents[1] / "models/juggler"
STOPPED = ("model", "The job was stopped before its end.")


@pytest.fixture(params=["", "1"], ids=["tasks", "threads"])
def juggler(request, launch):
    runner = launch(JUGGLER, THREADS=request.param, IN_FLIGHT="64")
    assert runner.receive().max_in_flight == 64
    return runner


def test_jobs_start_at_once_and_are_answered_as_they_end(juggler):
    juggler.send(Run([order(ticket, gate=f"gate-{ticket}", say=f"I am {ticket}") for ticket in (1, 2, 3)]))
    until(lambda: len(juggler.logs()) == 4)
    assert juggler.batches() == [[1], [2], [3]]
    for ticket in (2, 3, 1):
        (juggler.cache / f"gate-{ticket}").touch()
        assert juggler.answer()[:2] == (ticket, None)
    assert juggler.logs() == {None: b"", 1: b"I am 1\n", 2: b"I am 2\n", 3: b"I am 3\n"}
    juggler.send(Stop())
    assert juggler.process.wait(90) == 0


def test_many_streams_lose_no_piece_and_no_order_while_more_jobs_arrive(juggler):
    words = [f"{number} " for number in range(20)]
    for ticket in range(1, 65):
        juggler.send(Run([order(ticket, pieces=words)]))
    pieces, answered, sent = {}, 0, 64
    while answered < 200:
        if isinstance(message := juggler.receive(), Emitted):
            pieces.setdefault(message.ticket, []).append(json.loads(message.data))
            continue
        (answer,) = message.answers
        assert (pieces.pop(answer.ticket), answer.output) == (words, "".join(words).encode())
        answered += 1
        if (sent := sent + 1) <= 200:
            juggler.send(Run([order(sent, pieces=words)]))


def test_a_piece_goes_out_before_the_next_is_made_and_a_cancel_spares_the_others(juggler):
    for ticket in (1, 2):
        juggler.send(Run([order(ticket, pieces=["a", "gate", {"b": 1}])]))
        assert juggler.receive() == Emitted(ticket, b'"a"')
    juggler.send(Cancel(1))
    cancelled = juggler.answer()
    assert (cancelled.ticket, cancelled.fault.kind) == (1, "model")
    assert "cancelled job-1" in (juggler.cache / "events").read_text()
    (juggler.cache / "gate").touch()
    assert juggler.receive() == Emitted(2, b'{"b": 1}')
    assert json.loads(juggler.answer().output) == ["a", {"b": 1}]


def test_a_job_that_ignores_its_cancel_is_not_answered_until_it_ends(juggler):
    juggler.start(order(1, gate="gate", deaf=True))
    juggler.send(Cancel(1))
    assert outcomes(juggler.run(order(2, do="fail"))) == {2: ("model", "ValueError: no good")}
    (juggler.cache / "gate").touch()
    assert juggler.answer().ticket == 1


@pytest.mark.parametrize("in_flight", [1, 2])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_cancelled_generator_is_closed_at_its_next_yield_and_gives_no_result(loaded, kind, in_flight):
    runner = loaded(f"""
        max_in_flight = {in_flight}
        {kind} predict(self, job):
            try:
                while True:
                    yield "more"
                    time.sleep(0.005)
            finally:
                Path("closed").touch()
    """)
    runner.start(order(1))
    runner.receive()
    runner.send(Cancel(1))
    while isinstance(message := runner.receive(), Emitted):
        pass
    assert outcomes(message.answers) == {1: STOPPED}
    assert (runner.model / "closed").exists()


def test_a_cancelled_task_keeps_its_place_until_its_thread_has_ended(loaded):
    runner = loaded("""
        import asyncio
        max_in_flight = 2
        def work(self):
            print("working")
            while not Path("go").exists():
                time.sleep(0.005)
        async def predict(self, job):
            try:
                await self.asyncio.to_thread(self.work if job.text() else str)
            finally:
                Path(job.id).touch()
    """)
    runner.start(order(1, "work"))
    until(lambda: 1 in runner.logs())
    runner.send(Cancel(1))
    until((runner.model / "job-1").exists)
    assert outcomes(runner.run(order(2))) == {2: None}
    (runner.model / "go").touch()
    assert outcomes([runner.answer()]) == {1: STOPPED}


@pytest.mark.parametrize("in_flight", [1, 2])
def test_async_methods_share_one_loop_on_the_main_thread_which_runs_between_jobs(loaded, in_flight):
    runner = loaded(f"""
        import asyncio
        max_in_flight = {in_flight}
        async def load(self):
            self.places = []
            self.engine = self.asyncio.create_task(self.idle())
            await self.wake()
        async def idle(self):
            while not Path("ping").exists():
                await self.asyncio.sleep(0.005)
            Path("pong").touch()
        def sleep(self):
            self.places.append((self.asyncio.get_running_loop(), threading.current_thread()))
        async def wake(self):
            self.sleep()
        async def predict(self, job):
            self.sleep()
            return [len(self.places), len(set(self.places)), threading.current_thread().name]
    """)
    (runner.model / "ping").touch()
    until((runner.model / "pong").exists)
    for message in (Sleep(), Wake()):
        runner.send(message)
        assert runner.receive().can_sleep
    assert json.loads(runner.run(order(1))[0].output) == [4, 1, "MainThread"]


def test_a_cancelled_generator_and_a_stopped_runners_tasks_may_clean_up_at_leisure(loaded):
    runner = loaded("""
        import asyncio
        max_in_flight = 2
        async def load(self):
            self.engine = self.asyncio.create_task(self.idle())
        async def idle(self):
            try:
                await self.asyncio.Event().wait()
            finally:
                await self.clean_up("engine")
        async def clean_up(self, name):
            await self.asyncio.sleep(0.01)
            Path(name).touch()
        async def predict(self, job):
            try:
                while not job.cancelled:
                    time.sleep(0.005)
                yield "too late"
            finally:
                await self.clean_up("job")
    """)
    runner.start(order(1))
    runner.send(Cancel(1))
    assert outcomes([runner.answer()]) == {1: STOPPED}
    assert (runner.model / "job").exists()
    runner.send(Stop())
    assert runner.process.wait(90) == 0
    assert (runner.model / "engine").exists()


def test_whatever_a_task_raises_fails_one_job(loaded):
    runner = loaded("""
        import asyncio
        max_in_flight = 8
        async def throw(self, name):
            raise eval(name)
        async def predict(self, job):
            call = self.throw(job.text())
            await (self.asyncio.create_task(call) if job.params else call)
    """)
    names = ["SystemExit", "KeyboardInterrupt", "self.asyncio.CancelledError", "StopAsyncIteration"]
    answers = runner.run(*(order(n, name) for n, name in enumerate(names, 1)), order(5, names[0], task=1))
    messages = [answer.fault.message for answer in sorted(answers)]
    assert messages == [name.split(".")[-1] for name in [*names, names[0]]]


def test_async_batches_are_recalled_and_cancelled_as_plain_ones(loaded):
    runner = loaded("""
        import asyncio
        max_batch = 2
        async def predict_batch(self, jobs):
            await self.asyncio.sleep(jobs[0].params.get("seconds", 0))
            return [job.id for job in jobs]
    """)
    assert outcomes(runner.run(order(1), order(2))) == {1: b"job-1", 2: b"job-2"}
    runner.start(order(3, seconds=600), order(4), order(5))
    runner.send(Recall())
    assert runner.receive().tickets == [5]
    runner.send(Cancel(3))
    runner.send(Cancel(4))
    assert outcomes(runner.receive().answers) == {3: STOPPED, 4: STOPPED}


def test_a_plain_model_has_the_main_thread_and_no_loop(loaded):
    runner = loaded(
        "def predict(self, job): return [threading.current_thread().name, 'asyncio' in sys.modules]"
    )
    assert json.loads(runner.run(order(1))[0].output) == ["MainThread", False]
