"""A group is a cursor: whatever happens, its counts are those of its rows, and each item is there once."""

import asyncio
import json
import shutil
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.groups import IDLE, Group, Intake, Item, Template
from shepherd.jobs import Pin, State
from shepherd.ledger import Filters, NoticeKind
from shepherd.ledger.copies import Copy, take
from shepherd.ledger.database import AT_ONCE
from shepherd.ledger.groups.cursor import WINDOW
from shepherd.ledger.postgres import PostgreSQL
from shepherd.ledger.schema import MIGRATIONS, migrate
from shepherd.ledger.sqlite import SQLite
from shepherd.names import new_key
from shepherd.service.groups.listings import Listings
from tests.fixtures.node import PATIENCE
from tests.ledger.rig import BROKEN, OTHER, V1, Node, carried_out, claim, count, done, new_job, queued, submit

HOOK = "http://127.0.0.1/hook"


def items(last, first=1):
    return [Item(f"item {number}", "text/plain", str(number)) for number in range(first, last + 1)]


def draft(route=(V1,), queue_limit=10**6, **fields):
    template = Template("embed", {"embed": route}, queue_limit, webhook=HOOK)
    return Group(key := new_key(), key, "", None, clock.now(), template, **fields)


async def start(ledger, length, **fields):
    return await ledger.groups.start(draft(**fields), items(length))


async def now(ledger, group):
    return await ledger.groups.find(group.id)


async def results(ledger, group, state=None):
    found, after = [], 0
    while after is not None:
        some, after = await ledger.groups.results(group, state, after)
        found += some
    return found


async def work_off(ledger, end=done, targets=(OTHER, V1)):
    while jobs := [job for target in targets for job in await claim(ledger, 200, target)]:
        await ledger.writer.end(*map(end, jobs))


def fail(job):
    return job.failed(BROKEN, time.time())


async def told(ledger):
    select = "SELECT body FROM notices WHERE kind = ? ORDER BY key"
    found = await ledger._read(lambda db: db.execute(select, [NoticeKind.WEBHOOK.value]).fetchall())
    return [json.loads(body)["type"] for (body,) in found]


async def purge(ledger):
    for group in await ledger.groups.deleted():
        while await ledger.groups.purge(group) is not None:
            pass


async def delete_ended(ledger, before):
    async for group in ledger.groups.ended_before(before):
        assert await ledger.groups.delete(group, before)


async def test_a_long_list_keeps_a_window_of_jobs_and_runs_in_its_order(ledger):
    group = await start(ledger, total := WINDOW + 300)
    await carried_out(ledger)
    assert queued(ledger) == await count(ledger, "jobs") == WINDOW
    assert (await now(ledger, group)).counts[State.QUEUED] == total
    ran = []
    await work_off(ledger, lambda job: ran.append(job.inputs[0].data) or done(job))
    assert ran == [b"%d" % number for number in range(1, total + 1)]
    assert ((await now(ledger, group)).done, await count(ledger, "group_pages")) == (total, 0)
    assert await told(ledger) == ["group.done"]


async def test_lists_fill_only_half_the_queue_and_yet_each_goes_on(ledger):
    groups = [await start(ledger, 30, queue_limit=20) for _ in range(3)]
    assert queued(ledger) == 10 + 1 + 1
    await work_off(ledger)
    assert [(await now(ledger, group)).done for group in groups] == [30] * 3


async def test_a_cancel_touches_only_the_jobs_that_exist_and_a_retry_goes_on_from_there(ledger):
    group = await start(ledger, 900, queue_limit=600)
    await carried_out(ledger)
    first, late = await claim(ledger, 2)
    await ledger.writer.end(done(first))
    assert await ledger.groups.stop(group)
    assert await ledger.writer.end(done(late)) is False
    assert await count(ledger, "jobs") == 302
    assert [(each.name, each.state) for each in await results(ledger, group)] == [
        (item.name, "done" if item.content == "1" else "cancelled") for item in items(900)
    ]
    assert len(await results(ledger, group, State.CANCELLED)) == 899

    await ledger.groups.retry(group, {})
    await work_off(ledger)
    assert Counter(each.state for each in await results(ledger, group)) == {"done": 900}
    assert await told(ledger) == ["group.cancelled", "group.done"]


async def test_a_retry_of_many_failures_stays_within_the_window(ledger):
    group = await start(ledger, 600, queue_limit=100)
    await work_off(ledger, lambda job: fail(job) if job.number % 3 else done(job))
    assert [each.name for each in await results(ledger, group, State.FAILED)] == [
        item.name for item in items(600) if int(item.content) % 3
    ]
    await ledger.groups.retry(group, {})
    await carried_out(ledger)
    assert queued(ledger) == 50
    ran = []
    await work_off(ledger, lambda job: ran.append(job.number) or fail(job))
    assert ran == [number for number in range(1, 601) if number % 3]


async def test_a_retry_with_nothing_to_retry_is_no_new_end_but_that_of_one_item_is(ledger):
    good, bad = await start(ledger, 1), await start(ledger, 1)
    await work_off(ledger, lambda job: done(job) if job.group == good.id else fail(job))
    await ledger.groups.retry(good, {})
    assert await told(ledger) == ["group.done"] * 2
    await ledger.retry((await results(ledger, bad))[0].job, "")
    assert (await now(ledger, bad)).state == "running"
    await work_off(ledger)
    assert ((await now(ledger, bad)).done, await told(ledger)) == (1, ["group.done"] * 3)


async def test_a_listing_runs_as_it_comes_and_each_page_counts_once(ledger):
    group = await start(ledger, 0, intake=Intake.LISTING)
    assert await ledger.groups.extend(group, items(2), "", "b")
    assert not await ledger.groups.extend(group, items(2), "", "b")
    await work_off(ledger)
    group = await now(ledger, group)
    assert (group.state, group.total, group.done) == ("running", None, 2)
    await ledger.groups.fail(group, "No access.")
    assert ((await now(ledger, group)).state, await ledger.groups.listing()) == ("failed", [])
    await ledger.groups.retry(group, {})
    assert [each.bookmark for each in await ledger.groups.listing()] == ["b"]
    await ledger.groups.extend(group, items(3, 3), "b", None)
    await work_off(ledger)
    assert ((await now(ledger, group)).total, await told(ledger)) == (3, ["group.failed", "group.done"])


async def test_work_starts_while_the_server_still_holds_back_the_second_page_of_a_prefix(ledger):
    asked, answer = asyncio.Event(), asyncio.Event()

    async def page(prefix, after):
        if not after:
            return ["a", "b"], True
        asked.set()
        await answer.wait()
        return [f"after {after}"], False

    group = draft(intake=Intake.LISTING)
    template = group.template._replace(extra={"from": "s3://corpus/", "match": None})
    await ledger.groups.start(group._replace(template=template))
    listing = asyncio.create_task(Listings(ledger, SimpleNamespace(page=page)).keep())
    try:
        await asyncio.wait_for(asked.wait(), PATIENCE)
        await work_off(ledger)
        assert ((await now(ledger, group)).total, (await now(ledger, group)).done) == (None, 2)
        answer.set()
        async with asyncio.timeout(PATIENCE):
            while not (await now(ledger, group)).final:
                await work_off(ledger)
    finally:
        listing.cancel()
    assert [result.name for result in await results(ledger, group)] == ["a", "b", "after b"]


async def test_after_an_idle_hour_an_open_group_closes_and_a_list_that_never_came_goes(ledger, monkeypatch):
    group, lost, began = await start(ledger, 0, intake=Intake.OPEN), draft(), clock.now()
    await ledger.groups.store_pages(lost, [items(5)])
    assert (await ledger.unnamed([lost.key]), await now(ledger, lost), queued(ledger)) == (set(), None, 0)
    monkeypatch.setattr(clock, "now", lambda: began + IDLE - 60)
    await ledger.groups.add(group, [new_job(fingerprint="f")], "embed", 10)
    monkeypatch.setattr(clock, "now", lambda: began + IDLE + 60)
    await ledger.groups.time_out()
    await purge(ledger)
    assert (await ledger.unnamed([lost.key]), await count(ledger, "group_pages")) == ({lost.key}, 0)
    assert await ledger.groups.start(lost._replace(listed=5), []) is None
    assert (await now(ledger, group)).total is None
    monkeypatch.setattr(clock, "now", lambda: began + 2 * IDLE)
    await ledger.groups.time_out()
    assert (await now(ledger, group)).total == 1


async def test_items_are_kept_until_retention_after_their_groups_end(ledger):
    group = await start(ledger, AT_ONCE + 2, route=(OTHER, V1))
    await carried_out(ledger)
    await ledger.writer.end(*map(done, await claim(ledger, 1, OTHER)))
    await ledger.writer.end(*map(done, await claim(ledger, 1)))
    midway = clock.now()
    await work_off(ledger)
    await delete_ended(ledger, midway)
    assert (await ledger.delete_finished(4e9), await ledger.groups.deleted()) == ([], [])
    assert await ledger.delete_if_final((await results(ledger, group))[0].job) is None
    await delete_ended(ledger, 4e9)
    await purge(ledger)
    await carried_out(ledger)
    assert [await count(ledger, table) for table in ("jobs", "files", "job_groups")] == [0, 0, 0]


async def test_a_backup_has_the_large_inputs_of_items_that_are_not_jobs_yet(ledger, where, tmp_path):
    group = draft(queue_limit=1)
    large = [(f"{group.key}/inputs/{number}", 10**6) for number in range(3)]
    await ledger.groups.start(group, [Item(key, "text/plain", (key, size)) for key, size in large] + items(1))
    take(where, tmp_path / "copy.db")
    assert [file for page in Copy(tmp_path / "copy.db").stored_files() for file in page] == large


async def test_a_ledger_of_format_1_keeps_its_jobs_and_takes_groups(where, tmp_path):
    shutil.copy(MIGRATIONS / "0001_initial.sql", tmp_path)
    columns = "key, id, model, version, digest, pin_pool, pin_sheep, priority, params, owner, created_at"
    columns += ", attempts, alone, blocked_by, state, token, finished_at"

    def fill(db):
        migrate(db, tmp_path)
        for name, *progress in (("old", "done", "t", 2.0), ("waiting", "queued", None, None)):
            db.execute(
                f"INSERT INTO jobs ({columns}) "
                "VALUES (?, ?, ?, ?, '', '', '', 0, '{}', 'ann', 1, 0, 0, '', ?, ?, ?)",
                [new_key(1), name, *V1[:2], *progress],
            )
        db.execute("INSERT INTO queues VALUES (?, ?, '', '', '', 0, 0, 1)", V1[:2])

    with closing((SQLite if isinstance(where, Path) else PostgreSQL)(where).session()) as session:
        session.transact(fill, True)
    async with Node(where) as ledger:
        group = await start(ledger, 2)
        await work_off(ledger)
        assert ((await now(ledger, group)).done, queued(ledger)) == (2, 0)
        old = await ledger.newest(9, Filters(State.DONE, "embed", owner="ann", items=False))
        assert [(job.id, job.group) for job in old] == [("waiting", None), ("old", None)]


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_happens_the_counts_are_true_and_each_item_ends_once(where, commits, seed):
    random, held, total = Random(seed), [], 300
    ledger = await (node := Node(where)).start()
    group = await start(ledger, total, queue_limit=60, route=(OTHER, V1) if seed % 2 else (V1,))
    await submit(ledger, target=V1._replace(version="9"))

    def recount(db):
        select = "SELECT state, count(*) FROM jobs WHERE item_name IS NOT NULL GROUP BY state"
        kept = db.execute(f"SELECT {', '.join(State)}, made FROM job_groups").fetchone()
        return (
            Counter(dict(db.execute(select).fetchall())),
            Counter(dict(zip(State, kept[:5], strict=True))),
            kept[5],
        )

    try:
        for _ in range(80):
            act = random.choices(
                ["claim", "end", "cancel", "retry", "stop", "fail", "kill"], [8, 8, 1, 2, 1, 1, 1]
            )[0]
            commits.lose_answer = random.random() < 0.03
            with suppress(Unavailable):
                if act == "claim":
                    held += await claim(
                        ledger, random.randrange(1, 20), random.choice(group.template.routes["embed"])
                    )
                elif act == "end" and held:
                    ends = [done, done, done, fail, lambda job: job.requeued(1.0)]
                    await ledger.writer.end(*(random.choice(ends)(job) for job in held))
                    held = []
                elif act == "cancel" and held:
                    await ledger.cancel(random.choice(held).key)
                elif act == "retry":
                    await ledger.groups.retry(group, {})
                elif act == "stop":
                    await ledger.groups.stop(group)
                elif act == "fail":
                    await ledger.fail_queued(V1, [Pin()], BROKEN)
            commits.lose_answer = False
            if act == "kill":
                await node.kill()
                ledger = await (node := Node(where)).start()
                await ledger.reap()
            rows, kept, made = await ledger._read(recount)
            assert (rows, rows.total()) == (kept, made)
        await node.kill()
        ledger = await (node := Node(where)).start()
        await ledger.reap()
        await carried_out(ledger)
        await work_off(ledger)
        group = await now(ledger, group)
        assert group.final
        found = await results(ledger, group)
        assert [each.name for each in found] == [item.name for item in items(total)]
        assert Counter(each.state for each in found) == Counter(group.counts)
    finally:
        await node.stop()


def test_the_estimate_follows_the_recent_pace_and_not_the_wait_before_it():
    group = draft(listed=1000, made=1000, queued=1000, state="running").settled(0)
    assert group.eta(500) is None
    group = group._replace(queued=990, running=10).settled(500)
    assert group.eta(505) is None
    assert group._replace(queued=890, done=100).settled(510).eta(510) == 90
    for moment, ended in ((540, 400), (580, 440), (620, 480)):
        group = group._replace(queued=990 - ended, done=ended).settled(moment)
    assert group.eta(620) == 520
