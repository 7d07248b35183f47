"""Jobs that are of use only to the caller who waits: their answers, whole or piece by piece."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress

from shepherd.errors import Conflict, NotFound, ShepherdError, Unavailable
from shepherd.jobs import FOR_EVER, File, Job, State, Target
from shepherd.ledger import Ledger
from shepherd.names import new_key
from shepherd.service.followers import Follower, Followers
from shepherd.service.jobs import Jobs
from shepherd.service.replay import Replay
from shepherd.service.submission import Request, Submissions, Submitted
from shepherd.service.uploads import Body
from shepherd.sheep.live import KEPT_SIZE, Head, Live, Reply, run_name
from shepherd.sheep.retry import retrying

__all__ = ["BrokenStream", "Head", "Item", "Stream", "Streams"]

Item = Head | bytes | list[bytes] | Job | None
"""An HTTP model's head, or bytes of its body; emitted values, as JSON; the final job; or a quiet spell."""


class BrokenStream(Unavailable):
    """The rest of a stream cannot be had, so what was read of it is no answer."""


class Stream:
    """One caller's reading of one run, which skips nothing."""

    def __init__(self, follower: Follower, replay: Replay, fell_behind: Callable[[], None]) -> None:
        self.is_behind = False
        self._follower = follower
        self._replay = replay
        self._fell_behind = fell_behind
        self._run: str | None = None
        """That of which something has been read."""
        self._position = 0

    @property
    def job(self) -> Job:
        """It is committed."""
        return self._follower.job

    def check_reader(self) -> None:
        """One that is behind may stall for ever, so nothing of the run is kept for it."""
        live = self._follower.live
        if live and not self.is_behind and (live.reply or live.emitted).start > self._position:
            self.is_behind = True
            self._fell_behind()
        if self.is_behind:
            self._follower.live = None

    async def items(self, quiet: float = FOR_EVER) -> AsyncGenerator[Item, None]:
        """The last is the final job. None comes after each `quiet` seconds with nothing else.

        A head comes with its body's first bytes, and unless it is a 2xx only when the job is final.
        """
        follower, loop = self._follower, asyncio.get_running_loop()
        until = loop.time() + quiet
        while not (job := follower.job).state.final:
            if (item := self._next(follower.live)) or loop.time() >= until:
                yield item or None
                until = loop.time() + quiet
            else:
                await follower.changed(until)
        async with aclosing(self._rest(job)) as rest:
            async for item in rest:
                yield item
        yield job

    def _next(self, live: Live | None) -> Item:
        if self.is_behind:
            raise self._too_slow()
        if self._run is not None and (live is None or live.run != self._run):
            raise self._lost()
        if live is None or (source := live.reply or live.emitted).end <= self._position:
            return None
        if source.start > self._position:
            raise self._too_slow()
        if isinstance(source, Reply) and self._run is None:
            self._run = live.run if source.head.ok else None
            return source.head if source.head.ok else None
        self._run = live.run
        piece = source.read(self._position)
        self._position += len(piece)
        return piece

    async def _rest(self, job: Job) -> AsyncGenerator[Item, None]:
        """What the final job holds beyond what has been read."""
        if job.state is State.CANCELLED:
            if self.is_behind:
                raise self._too_slow()
        elif self._run not in (None, run_name(job)):
            raise self._lost()
        elif stored := await self._replay.reply(job):
            reply, body = stored
            if reply.start > self._position:
                raise self._too_slow()
            if self._run is None:
                yield reply.head
            async with aclosing(self._replay.pieces(body, self._position - reply.start)) as pieces:
                async for piece in pieces:
                    yield piece
        else:
            async with aclosing(self._replay.emitted(job, self._position)) as lists:
                async for start, values in lists:
                    if start > self._position:
                        raise self._too_slow()
                    self._position += len(values)
                    yield values

    def _lost(self) -> ShepherdError:
        why = self.job.past[-1].reason if self.job.past else None
        return BrokenStream(
            f"The run of job `{self.job.id}` was lost in the middle of its answer. "
            f"{f'{why} ' if why else ''}Send the request again.",
            code="run_lost",
        )

    def _too_slow(self) -> ShepherdError:
        return BrokenStream(
            f"The answer of job `{self.job.id}` was read too slowly, and over {KEPT_SIZE >> 20} MiB of it "
            "were waiting. Read faster, or do not stream.",
            code="too_slow",
        )


class Streams:
    def __init__(
        self,
        ledger: Ledger,
        submissions: Submissions,
        jobs: Jobs,
        followers: Followers,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._submissions = submissions
        self._jobs = jobs
        self._replay = Replay(jobs)
        self._followers = followers
        self._tasks = tasks

    @asynccontextmanager
    async def open(self, request: Request, body: Body, target: Target | None = None) -> AsyncIterator[Stream]:
        """Commit a job. It is cancelled if the block is left before its end, or its reader falls behind."""
        assert request.id is None
        async with self._submit(request, body, target, cancel=True) as (follower, _):
            stream = Stream(follower, self._replay, lambda: self._abandon(follower.job))
            follower.alert = stream.check_reader
            try:
                yield stream
            finally:
                self._abandon(follower.job)

    async def wait(
        self, request: Request, body: Body, wait: float = FOR_EVER, target: Target | None = None
    ) -> Submitted:
        """As `Submissions.submit`, but the job is cancelled if the calling task is."""
        async with self._submit(request, body, target, cancel=True) as (follower, new):
            loop = asyncio.get_running_loop()
            until = loop.time() + wait
            try:
                with suppress(Unavailable):
                    while not follower.job.state.final and loop.time() < until:
                        await follower.changed(until)
            except asyncio.CancelledError:
                if not self._ledger.watchers.dismissed:
                    self._abandon(follower.job)
                raise
            return Submitted(follower.job, new)

    @asynccontextmanager
    async def follow(self, request: Request, body: Body, *, cancel: bool) -> AsyncIterator[Follower]:
        """Commit a job. With `cancel`, it does not outlast the block, unless it is the node that leaves."""
        async with self._submit(request, body, None, cancel=cancel) as (follower, _):
            try:
                yield follower
            finally:
                if cancel and not self._ledger.watchers.dismissed:
                    self._abandon(follower.job)

    async def reply(self, job: Job) -> tuple[Head, File] | None:
        """What the server of a final job has answered, if it has. `Jobs.read` reads the body."""
        stored = await self._replay.reply(job)
        return (stored[0].head, stored[1]) if stored and not stored[0].start else None

    @asynccontextmanager
    async def _submit(
        self, request: Request, body: Body, target: Target | None, *, cancel: bool
    ) -> AsyncIterator[tuple[Follower, bool]]:
        """The job is followed from before it starts. The flag says whether it is new."""
        key = new_key()
        with self._followers.follow(request.id or key, key) as follower:
            try:
                job, new = await self._submissions.submit(request, body, 0, target, key)
            except asyncio.CancelledError:
                if cancel:
                    self._tasks.create_task(self._cancel(request.id or key, key, in_doubt=True))
                raise
            if new:
                follower.begin(job)
                yield follower, True
                return
        with self._followers.follow(job.id, job.key) as follower:
            follower.begin(await self._jobs.again(job))
            yield follower, False

    def _abandon(self, job: Job) -> None:
        if not job.state.final:
            self._tasks.create_task(self._cancel(job.id, job.key))

    async def _cancel(self, job_id: str, key: str, *, in_doubt: bool = False) -> None:
        async def cancel() -> None:
            if in_doubt:
                await self._ledger.check()  # The job's own commit, if it has one, is not behind this one.
            if (await self._jobs.get(job_id, files=False)).key == key:
                await self._jobs.cancel(job_id)

        with suppress(Conflict, NotFound):
            await retrying(cancel)
