"""Any sequence of operations leaves the ledger as a simple model of it predicts."""

import asyncio
import itertools
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from shepherd.jobs import Pin, State, Target
from tests.ledger.rig import BROKEN, V1, V2, Node, claim, deploy, done, emptied, everything, new_job

ATTEMPTS = 2
targets = st.sampled_from([V2, V1])
pools = st.sampled_from(["gpus", "cpus"])
places = st.integers(0, 99)
requests = st.fixed_dictionaries(
    {
        "job_id": st.sampled_from([None, None, "mine"]),
        "target": targets,
        "priority": st.sampled_from([0, 0, 1, -1]),
        "pin": st.sampled_from([Pin(), Pin(), Pin("gpus")]),
        "alias": st.sampled_from(["default", None]),
        "expires_at": st.sampled_from([None, None, None, 1.0]),
    }
)


@dataclass
class Expected:
    key: str
    id: str
    target: Target
    priority: int
    pin: Pin
    alias: str | None
    overdue: bool
    state: State = State.QUEUED
    attempts: int = 0
    token: str | None = None

    def crash(self):
        self.state = State.FAILED if self.attempts >= ATTEMPTS else State.QUEUED

    def give_back(self):
        self.state, self.attempts = State.QUEUED, self.attempts - 1


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, where):
        super().__init__()
        self.jobs = {}
        self.runs = []
        """Every claim that was ever made."""
        self.sheep = (f"sheep{number}" for number in itertools.count())
        self.runner, self.node = asyncio.Runner(), Node(where, attempts=ATTEMPTS)
        self.start()
        self.run(self.ledger.aliases.record_first_use(V1))

    def teardown(self):
        with self.runner:
            self.run(self.node.stop())

    def run(self, awaitable):
        return self.runner.get_loop().run_until_complete(awaitable)

    def start(self):
        self.ledger = self.run(self.node.start())
        self.run(self.ledger.reap())

    def having(self, state):
        return [job for job in self.jobs.values() if job.state is state]

    def pick(self, place):
        return list(self.jobs.values())[place % len(self.jobs)]

    def holder(self, run):
        job = self.jobs.get(run.key)
        return job if job and job.state is State.RUNNING and job.token == run.token else None

    @rule(batch=st.lists(requests, min_size=1, max_size=5))
    def accept(self, batch):
        jobs = [new_job(**request) for request in batch]
        for job, accepted in [self.ledger.writer.accept(job) for job in jobs]:
            free = all(other.id != job.id for other in self.jobs.values())
            assert self.run(accepted) == free
            if free:
                self.jobs[job.key] = Expected(
                    job.key, job.id, job.target, job.priority, job.pin, job.alias, bool(job.expires_at)
                )

    @precondition(lambda self: self.having(State.QUEUED))
    @rule(place=places, room=st.integers(1, 3), pool=pools)
    def claim(self, place, room, pool):
        waiting = self.having(State.QUEUED)
        target = waiting[place % len(waiting)].target
        able = [job for job in waiting if job.target == target and job.pin.pool in ("", pool)]
        first = sorted((job for job in able if not job.overdue), key=lambda job: -job.priority)[:room]
        runs = self.run(claim(self.ledger, room, target, pool=pool, name=next(self.sheep)))
        assert [run.key for run in runs] == [job.key for job in first]
        for job, run in zip(first, runs, strict=True):
            assert run.token not in {earlier.token for earlier in self.runs}
            job.state, job.attempts, job.token = State.RUNNING, job.attempts + 1, run.token
            self.runs.append(run)

    @precondition(lambda self: self.runs)
    @rule(
        ends=st.lists(
            st.tuples(places, st.sampled_from(["done", "fail", "crash", "return"])), min_size=1, max_size=3
        )
    )
    def end(self, ends):
        expected, commits = [], []
        for place, how in ends:
            run, now = self.runs[-1 - place % len(self.runs)], time.time()
            ended = {
                "done": done(run),
                "fail": run.failed(BROKEN, now),
                "crash": run.crashed(BROKEN, ATTEMPTS, now),
                "return": run.requeued(now),
            }[how]
            commits.append(self.ledger.writer.end(ended))
            expected.append(bool(job := self.holder(run)))
            if job and how == "crash":
                job.crash()
            elif job and how == "return":
                job.give_back()
            elif job:
                job.state = State.DONE if how == "done" else State.FAILED
        assert [self.run(commit) for commit in commits] == expected

    @precondition(lambda self: self.runs and self.holder(self.runs[-1]))
    @rule(how=st.sampled_from(["done", "fail", "return"]))
    def answer_after_losing_the_job(self, how):
        """Chance alone seldom sends a stale answer while another sheep holds the job."""
        lost = len(self.runs) - 1
        self.end([(0, "return")])
        self.claim(self.having(State.QUEUED).index(self.jobs[self.runs[lost].key]), 3, "gpus")
        self.end([(len(self.runs) - 1 - lost, how)])

    @precondition(lambda self: self.jobs)
    @rule(place=places)
    def cancel(self, place):
        job = self.pick(place)
        assert bool(self.run(self.ledger.cancel(job.key))) == (not job.state.final)
        if not job.state.final:
            job.state = State.CANCELLED

    @precondition(lambda self: self.jobs)
    @rule(place=places)
    def retry(self, place):
        job = self.pick(place)
        allowed = job.state in (State.FAILED, State.CANCELLED)
        assert bool(self.run(self.ledger.retry(job.key, ""))) == allowed
        if allowed:
            job.state, job.attempts, job.overdue = State.QUEUED, 0, False

    @precondition(lambda self: self.jobs)
    @rule(place=places)
    def delete(self, place):
        job = self.pick(place)
        assert bool(self.run(self.ledger.delete_if_final(job.key))) == job.state.final
        if job.state.final:
            del self.jobs[job.key]

    @precondition(lambda self: any(job.overdue for job in self.jobs.values()))
    @rule()
    def expire(self):
        self.run(self.ledger.expire())
        for job in self.having(State.QUEUED):
            if job.overdue:
                job.state = State.FAILED

    @precondition(lambda self: self.jobs)
    @rule()
    def roll_back(self):
        self.run(deploy(self.ledger, V2))
        self.run(self.ledger.aliases.moved(self.run(self.ledger.aliases.roll_back("embed", "default"))[0]))
        for job in self.having(State.QUEUED):
            if job.alias:
                job.target = V1

    @precondition(lambda self: self.having(State.RUNNING))
    @rule(killed=st.booleans())
    def restart(self, killed):
        self.run(self.node.kill() if killed else self.node.stop())
        self.start()
        charged = set()
        for run in self.runs:
            if job := self.holder(run):
                if killed and run.sheep not in charged:
                    charged.add(run.sheep)
                    job.crash()
                else:
                    job.give_back()

    @invariant()
    def jobs_are_as_predicted(self):
        actual, predicted = (
            [(job.key, job.target, job.state, job.attempts) for job in jobs]
            for jobs in (self.run(everything(self.ledger)), self.jobs.values())
        )
        assert actual == predicted

    @invariant()
    def backlog_counts_the_queued_jobs(self):
        predicted = Counter((job.target, job.pin, job.priority) for job in self.having(State.QUEUED))
        assert {(*line[:2], line.priority): line.queued for line in self.ledger.backlog} == predicted
        assert self.ledger.writer.lines.queued == predicted.total()


def test_the_ledger_behaves_as_its_model(where):
    seeded = settings(
        max_examples=15 if isinstance(where, Path) else 6,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )

    def fresh():
        if isinstance(where, Path):
            return LedgerMachine(Path(tempfile.mkdtemp(dir=where.parent)) / where.name)
        return LedgerMachine(emptied(where))

    run_state_machine_as_test(fresh, settings=seeded)
