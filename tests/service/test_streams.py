"""A stream gives one run's pieces, skips none, and ends with the committed job. On a real ledger."""

import asyncio
import json
import random
import weakref
from contextlib import suppress
from types import SimpleNamespace

import pytest

from shepherd.config.settings import Limits
from shepherd.errors import Unavailable
from shepherd.jobs import Failure, FailureKind, File, State, Waiting
from shepherd.service import followers as followers_module
from shepherd.service.admission import Admission
from shepherd.service.followers import Followers
from shepherd.service.following import BodyEvents, Cursor, Following
from shepherd.service.jobs import Jobs
from shepherd.service.remote_runs import Copy, apply, news
from shepherd.service.replay import Replay
from shepherd.service.streams import BrokenStream, Head, Streams
from shepherd.service.submission import Submitted
from shepherd.sheep.live import KEPT_SIZE, PIECE, Live, LiveJobs
from shepherd.sheep.logs import JOB_LOG_HEAD, JOB_LOG_SIZE, Log
from tests.fixtures.support import eventually
from tests.ledger.rig import Node, Sheep, new_job

SSE = {"Content-Type": "text/event-stream"}
HEAD = Head(200, {"content-type": "text/event-stream"})
REQUEST = SimpleNamespace(id=None)


class Rig:
    """It plays the sheep, and what accepts jobs."""

    def __init__(self, ledger, tasks):
        self.ledger, self.live_jobs, self.sheep = ledger, LiveJobs(), Sheep(ledger, room=10)
        admission, calls = (
            Admission(ledger, None, Limits()),
            SimpleNamespace(is_here=lambda _: True, register=lambda *_: None),
        )
        flock = SimpleNamespace(waiting=lambda _: Waiting("busy", ""), progress=lambda _: None)
        self.jobs = Jobs(ledger, None, None, None, flock, admission)
        self.followers = Followers(ledger, self.live_jobs, None, calls, admission, flock.waiting)
        self.streams = Streams(ledger, self, self.jobs, self.followers, tasks)
        self.following = Following(self.jobs, self.followers, self.live_jobs, calls, None)

    async def submit(self, request, body, wait, target, key):
        job, accepted = self.ledger.accept([new_job()._replace(key=key, id=key)])
        await accepted
        return Submitted(job, True)

    def open(self):
        return self.streams.open(REQUEST, None)

    @property
    def live(self):
        return self.live_jobs.of(self.sheep.jobs[-1])

    async def end(self, output=None):
        """It fails unless it has an output."""
        job = self.sheep.jobs[-1]._replace(records=tuple(self.live.records(done=output is not None)))
        if output is None:
            job = job.failed(Failure(FailureKind.MODEL, "It raised."), 1)
        else:
            outputs = (File("output", len(output), "text/plain", None, output),)
            job = job._replace(state=State.DONE, finished_at=1, outputs=outputs)
        await self.ledger.writer.end(job)
        del self.live_jobs.lives[job.token]


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(followers_module, "_EVERY", 0.02)
    async with Node(tmp_path / "ledger.db") as ledger:
        tasks = []
        rig = Rig(ledger, SimpleNamespace(create_task=lambda work: tasks.append(asyncio.create_task(work))))
        keeping = asyncio.create_task(rig.followers.keep())
        yield rig
        await asyncio.gather(*tasks)
        keeping.cancel()
        with suppress(asyncio.CancelledError):
            await keeping


async def test_a_reply_comes_as_it_was_sent_and_ends_with_the_committed_job(rig):
    async with rig.open() as stream:
        items = stream.items()
        rig.live.respond(200, SSE)
        rig.live.write(b"one")
        assert [await anext(items), await anext(items)] == [HEAD, b"one"]
        rig.live.write(b"two")
        await rig.end(b"onetwo")
        rest, job = [item async for item in items]
    assert (rest, job.state, (await rig.ledger.find(job.id)).state) == (b"two", State.DONE, State.DONE)


async def test_an_end_that_is_told_again_changes_nothing(rig):
    async with rig.open() as stream:
        rig.live.emitted.add(b"1")
        await rig.end(b"1")
        assert await anext(items := stream.items()) == [b"1"]
        rig.ledger.watchers.tell(await rig.jobs.again(stream.job))
        assert await anext(items) is stream.job


async def test_a_caller_who_leaves_during_an_outage_has_the_job_cancelled_after_it(rig, monkeypatch):
    async def away(*_, **__):
        monkeypatch.setattr(rig.jobs, "cancel", real)
        raise Unavailable("The database is away.")

    real = rig.jobs.cancel
    monkeypatch.setattr(rig.jobs, "cancel", away)
    async with rig.open() as stream:
        pass
    assert (await rig.jobs.get(stream.job.id, wait=60)).state is State.CANCELLED


async def test_a_refusal_comes_whole_and_only_once_it_is_committed(rig):
    async with rig.open() as stream:
        items = stream.items(quiet=0.01)
        rig.live.respond(429, {"Retry-After": "3"})
        rig.live.write(b"busy")
        assert await anext(items) is None
        await rig.end()
        head, body, job = [item async for item in items]
    assert (head, body, job.state) == (Head(429, {"retry-after": "3"}), b"busy", State.FAILED)
    head, file = await rig.streams.reply(await rig.jobs.again(job))
    assert (head.status, file.data) == (429, b"busy")


@pytest.mark.parametrize("then", ["waits", "runs again", "is done"])
async def test_a_lost_run_is_an_error_whatever_the_job_does_next(rig, then):
    async with rig.open() as stream:
        items = stream.items()
        rig.live.emitted.add(b'"one"')
        assert await anext(items) == [b'"one"']
        if then == "waits":
            rig.ledger.writer.withdraw(rig.sheep.claim)
        await rig.ledger.writer.end(rig.sheep.jobs[0].requeued(1, reason="It crashed."))
        if then != "waits":
            await eventually(lambda: len(rig.sheep.jobs) == 2)
            for word in (b'"ONE"', b'"TWO"'):
                rig.live.emitted.add(word)
        if then == "is done":
            await rig.end(b"ONETWO")
        with pytest.raises(BrokenStream, match="It crashed") as raised:
            await anext(items)
    assert raised.value.code == "run_lost"


async def test_a_run_that_is_lost_before_its_first_piece_goes_unnoticed(rig):
    async with rig.open() as stream:
        rig.live.respond(200, SSE)
        await rig.ledger.writer.end(rig.sheep.jobs[0].requeued(1, reason="It crashed."))
        await eventually(lambda: len(rig.sheep.jobs) == 2)
        rig.live.emitted.add(b"1")
        assert await anext(stream.items()) == [b"1"]


@pytest.mark.parametrize("raw", [True, False])
async def test_the_job_of_a_reader_who_stalls_is_cancelled_while_it_stalls(rig, raw):
    async with rig.open() as stream:
        if raw:
            rig.live.respond(200, SSE)
        for count in range(KEPT_SIZE // PIECE + 3):
            assert not (stream.is_behind and count <= KEPT_SIZE // PIECE)
            (rig.live.write if raw else rig.live.emitted.add)(bytes(PIECE))
        await eventually(lambda: stream.job.state is State.CANCELLED)
        with pytest.raises(BrokenStream) as raised:
            await anext(stream.items())
    assert raised.value.code == "too_slow"


@pytest.mark.parametrize("pieces", [2, KEPT_SIZE // PIECE + 3])
async def test_a_reader_who_stalls_keeps_nothing_of_a_run_that_is_over(rig, pieces):
    async with rig.open() as stream:
        items, run = stream.items(), weakref.ref(rig.live)
        rig.live.emitted.add(b"1")
        await anext(items)
        for _ in range(pieces):
            rig.live.emitted.add(bytes(PIECE))
        await rig.end(b"")
        await eventually(lambda: stream.job.state.final)
        assert run() is None


async def test_the_events_of_a_body_are_the_same_live_and_stored_and_resume_at_any(rig):
    body = b'data: {"n": 1}\n\n: comment\n\nevent: more\ndata: two\n\ndata: [DONE]\n\n'

    async def outputs(last_id, count):
        found, batches = [], rig.following.events(await rig.jobs.again(stream.job), last_id)
        while len(found) < count:
            found += [event for event in await anext(batches) if event.name == "output"]
        await batches.aclose()
        return found

    async with rig.open() as stream:
        rig.live.respond(200, SSE)
        rig.live.write(body)
        first, second = await outputs("", 2)
        assert ([first.data, second.data], await outputs(first.id, 1)) == ([b'{"n": 1}', b'"two"'], [second])
        await rig.end(body)
        assert (await outputs("", 2), await outputs(first.id, 1)) == ([first, second], [second])


async def test_followers_of_queued_jobs_cost_no_read_and_no_wake_until_something_changes(rig, monkeypatch):
    rig.ledger.writer.withdraw(rig.sheep.claim)
    jobs = [(await rig.submit(None, None, 0, None, new_job().key)).job for _ in range(50)]
    calls, looks = [], []

    def count(thing, name, into):
        real = getattr(thing, name)
        monkeypatch.setattr(thing, name, lambda *given, **named: into.append(name) or real(*given, **named))

    async def read(job):
        return [events async for events in rig.following.events(job, "")]

    async def a_while():
        looks.clear()
        await eventually(lambda: len(looks) > 3)

    count(rig.followers, "_explain", looks)
    readers = [asyncio.create_task(read(job)) for job in jobs * 10]
    await eventually(lambda: rig.ledger.watchers.waiting == len(readers))
    await rig.ledger.find("behind all their reads")
    await a_while()
    for thing, name in ((rig.ledger, "_read"), (rig.jobs, "document")):
        count(thing, name, calls)
    await a_while()
    assert calls == []
    for reader in readers:
        reader.cancel()
    await asyncio.wait(readers)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_a_bodys_events_do_not_depend_on_where_its_pieces_end(newline, size):
    lines = [
        b'\xef\xbb\xbfdata: {"a":',
        b"data:1}",
        b"",
        b": ping",
        b"",
        b"data: NaN",
        b"",
        b"data: \xc5\xaf",
        b"",
        b"data: torn",
    ]
    body, events = newline.join(lines), BodyEvents(HEAD)
    found = [event for at in range(0, len(body), size) for event in events.feed(body[at : at + size])]
    assert [json.loads(value) for _, value in found] == [{"a": 1}, "NaN", "ů"]
    assert body[found[-1][0] :] == b"data: torn"


def test_json_lines_are_events_and_other_bodies_have_none():
    def outputs(headers):
        live = Live("run")
        live.respond(200, headers)
        live.write(b'{"a": 1}\n[2]\n\n')
        return [event.data for event in Cursor().read(live) or ()]

    assert outputs({"Content-Type": "application/x-ndjson"}) == [b'{"a": 1}', b"[2]"]
    assert outputs({"Content-Type": "application/json"}) == outputs({**SSE, "Content-Encoding": "gzip"}) == []


def test_a_reader_of_events_who_is_too_late_is_told_and_gets_no_torn_event():
    live = Live("run")
    live.respond(200, SSE)
    for piece in (b'data: "', b"data: " * (KEPT_SIZE // 6 + 1), b'"\n\ndata: 2\n\n'):
        live.write(piece)
    cursor = Cursor()
    events = [event for batch in iter(lambda: cursor.read(live), None) for event in batch]
    assert [event[:2] for event in events] == [("gap", b"{}"), ("output", b"2")]


def test_a_copy_of_a_run_is_exact_though_answers_overlap():
    chance, live, copies, sent = random.Random(1), Live("run"), {"token": Copy("key")}, b""
    live.respond(200, SSE)
    marks = [copies["token"].mark]
    for number in range(200):
        live.write(piece := chance.randbytes(chance.randrange(1, 20)))
        live.emitted.add(b"%d" % number)
        sent += piece
        if chance.random() < 0.5 or number == 199:
            apply(news([("token", live, chance.choice(marks))]), copies)
            marks.append(copies["token"].mark)
    copy = copies["token"].live
    assert (copy.reply.head, copy.reply.read(0), copy.emitted.since(0)) == (HEAD, sent, live.emitted.since(0))


@pytest.mark.parametrize("size", [10, JOB_LOG_SIZE - 110, 2 * JOB_LOG_SIZE])
async def test_a_stored_log_has_the_positions_that_it_had_while_live(size):
    (log := Log()).write(b"first" + random.Random(1).randbytes(size) + b"last")
    file = File("log", len(content := log.content()), "text/plain", None, content)
    replay = Replay(Jobs(None, None, None, None, None, None))
    for start in (0, 3, JOB_LOG_HEAD, JOB_LOG_HEAD + 1, size, size + 9):
        live, position = b"", start
        while position < log.written:
            piece, position = log.read(position, JOB_LOG_SIZE)
            live += piece
        assert b"".join([piece async for piece in replay.log(file, start, None)]) == live
