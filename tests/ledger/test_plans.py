"""The cost of a statement does not follow the length of the queue or of the history."""

import re
import sqlite3
from contextlib import closing

import pytest

from shepherd.groups import Group, Item, Template
from shepherd.jobs import Pin, State
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.lookup import SINGLE, Filters
from tests.ledger.rig import (
    BROKEN,
    OTHER,
    V1,
    V2,
    V3,
    Node,
    carried_out,
    claim,
    deploy,
    done,
    new_job,
    outputs,
    running,
    submit_all,
)


async def a_groups_life(ledger):
    template = Template("embed", {"embed": (V3,)}, 10**6)
    group = await ledger.groups.start(Group("k", "g", "", None, 1.0, template), [Item("a", "", "")] * 3)
    await ledger.writer.end(*map(done, await claim(ledger, 1, V3)))
    await ledger.groups.add(group, [new_job()], "embed", 10)
    await ledger.groups.stop(group)
    for state in (None, State.DONE, State.CANCELLED):
        await ledger.groups.results(group, state, 0)
        await ledger.newest(2, Filters(state, before="k", group="g"))
        await ledger.newest(2, Filters(state, items=False))
    await ledger.groups.retry(group, {})
    await ledger.groups.stop(group)
    await ledger.groups.delete(group)
    await ledger.groups.purge(group)


@pytest.fixture
async def plans(tmp_path, monkeypatch):
    """SQLite's plan for each statement about jobs that a day's work runs."""
    statements, execute = {}, Connection.execute

    def record(self, sql, parameters=()):
        statements[sql] = parameters
        return execute(self, sql, parameters)

    async with Node(tmp_path / "ledger.db") as ledger:
        monkeypatch.setattr(Connection, "execute", record)
        many = await running(ledger, target=OTHER)
        await deploy(ledger, V2)
        await deploy(ledger, V1)
        jobs = [new_job(alias="default") for _ in range(5)]
        await submit_all(ledger, [*jobs, new_job(expires_at=1.0), new_job(pin=Pin("cpus"))])
        first, second = await claim(ledger, 2, limit=1)
        for end in (done(first), done(first), second.requeued(1.0)):
            await ledger.writer.end(end)
        await ledger.find(first.id)
        await ledger.newest(2, Filters(model="embed"))
        await ledger.outcomes("default", V1, "", 20)
        await ledger.holding_tokens([first.key, second.key])
        await ledger.cancel(second.key)
        await ledger.retry(second.key, "")
        await ledger.expire()
        await ledger.fail_queued(V1, [Pin("cpus")], BROKEN)
        await ledger.aliases.roll_back("embed", "default")
        await ledger.reap()
        await ledger.find_file(first.id, "output", "output")
        for model in (None, "embed"):
            await ledger.newest(2, Filters(model=model, owner="ann"))
        await submit_all(ledger, [later := new_job(blocked_by=many.key) for _ in range(AT_ONCE + 1)])
        await ledger.writer.end(done(many, outputs=outputs(100)))
        await ledger.delete_if_final(many.key)
        await ledger.find_file(later.id, "input", "input")
        await ledger.with_files([later])
        await carried_out(ledger)
        await a_groups_life(ledger)
        await ledger.delete_requests(4e9)
        await ledger.delete_finished(4e9)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        db.create_function("ledger_clock", 0, float)
        return {
            sql: "\n".join(step for *_, step in db.execute(f"EXPLAIN QUERY PLAN {sql}", parameters))
            for sql, parameters in statements.items()
            if re.search(r"(FROM|UPDATE) (jobs|files)", sql)
        }


def test_no_statement_scans_jobs_and_only_running_ones_are_sorted(plans):
    assert len(plans) > 15
    for sql, plan in plans.items():
        assert not re.search(r"SCAN (TABLE )?(jobs|files)", plan), sql
        assert "ORDER BY" not in plan or "state = 'running'" in sql, sql


def test_queued_jobs_are_found_by_their_line(plans):
    in_line = {sql: plan for sql, plan in plans.items() if "state = 'queued'" in sql}
    assert len(in_line) >= 3
    for sql, plan in in_line.items():
        whole_version = (
            "pin_pool, pin_sheep)" not in sql and "pin_sheep, blocked_by" not in sql
        )  # A rollback.
        assert ("version=? AND state=?" if whole_version else "jobs_in_line") in plan, sql


def test_a_models_jobs_are_listed_without_reading_those_of_other_versions_and_states(plans):
    listing = [plan for sql, plan in plans.items() if re.search("version = \\?(?!.*owner).*key DESC", sql)]
    assert len(listing) >= 3
    for plan in listing:
        assert "jobs_by_version (model=? AND version=? AND state=?" in plan


def test_an_owners_jobs_are_listed_without_reading_those_of_other_states_and_models(plans):
    listing = {sql: plan for sql, plan in plans.items() if "owner = ?" in sql}
    assert len(listing) >= 2
    for sql, plan in listing.items():
        assert (
            "(owner=? AND model=? AND version=? AND state=?" if "model = ?" in sql else "(owner=? AND state=?"
        ) in plan


def test_a_file_is_found_by_its_name(plans):
    (plan,) = [plan for sql, plan in plans.items() if " name = ?" in sql]
    assert "files_by_name (job=? AND role=? AND name=?)" in plan
    assert "(job=? AND role=? AND position<?)" in plan


def test_a_groups_jobs_are_found_by_it_and_single_jobs_are_found_without_them(plans):
    of_group = {sql: plan for sql, plan in plans.items() if "group_id = ?" in sql}
    assert len(of_group) >= 8
    for sql, plan in of_group.items():
        assert ("items_not_done (group_id=? AND state=?" if "<> 'done'" in sql else "(group_id=?") in plan, (
            sql
        )
    singles = {sql: plan for sql, plan in plans.items() if SINGLE in sql and "pin_pool" not in sql}
    assert len(singles) >= 4
    for sql, plan in singles.items():
        assert "state=? AND <expr>=?" in plan, sql


async def test_postgresql_claims_by_the_line_even_when_most_jobs_are_in_it(database_url, monkeypatch):
    plans, execute = [], Connection.execute

    def explain(self, sql, parameters=()):
        if "state = 'queued'" in sql:
            plans.append(str(execute(self, f"EXPLAIN {sql}", parameters).fetchall()))
        return execute(self, sql, parameters)

    async with Node(database_url) as ledger:
        await submit_all(ledger, [new_job(group=group) for group in (None, "g") for _ in range(300)])
        await ledger.writer.write(lambda db: db.execute("ANALYZE jobs").rowcount)
        monkeypatch.setattr(Connection, "execute", explain)
        await claim(ledger, 20)
    assert len(plans) >= 3
    assert all("using jobs_in_line" in plan and "Sort" not in plan for plan in plans), plans
