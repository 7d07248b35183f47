"""Usage, owners' limits and mass cancels, on both databases."""

import asyncio
import time

from shepherd.groups import Group, Item, Template
from shepherd.jobs import File, Options, State, Step, Use, make_chain
from shepherd.ledger import Filters, control
from shepherd.ledger.database import AT_ONCE
from shepherd.names import new_key
from shepherd.service.jobs import Jobs
from tests.ledger.rig import (
    OTHER,
    V1,
    V2,
    Node,
    carried_out,
    claim,
    done,
    everything,
    new_job,
    outputs,
    running,
    submit,
    submit_all,
)

DAY = 86400 * 20_000


def used(job, seconds, at=None, **tokens):
    return done(job, finished_at=at or time.time(), sheep_seconds=seconds, use=Use(seconds, **tokens))


async def usage(ledger, *by, since=0, until=4e9, owner=None):
    return [tuple(total) for total in await ledger.usage(since, until, by, owner, None, 100)]


async def test_usage_is_kept_by_the_hour_and_outlasts_the_jobs(ledger):
    for owner, target, seconds, at in (("ann", V1, 1, 10), ("ann", V2, 2, 3610), (None, OTHER, 4, 3620)):
        job = await running(ledger, target=target, owner=owner)
        await ledger.writer.end(used(job, seconds, DAY + at, input_tokens=10, output_tokens=seconds))
    assert len(await ledger.delete_finished(4e9)) == 3
    assert await usage(ledger, "owner", "model") == [
        (None, None, None, "rank", 1, 4, 10, 4),
        (None, None, "ann", "embed", 2, 3, 20, 3),
    ]
    assert await usage(ledger, "day") == [(DAY, None, None, None, 3, 7, 30, 7)]
    assert [row[1] for row in await usage(ledger, "hour", since=DAY + 3599, until=DAY + 3600)] == [DAY]
    assert [row[5] for row in await usage(ledger, "hour", since=DAY + 3600, owner="ann")] == [2]


async def test_an_end_whose_commit_was_in_doubt_counts_once(ledger, commits):
    ended, crashed = await running(ledger), await running(ledger)
    commits.lose_answer = True
    again = crashed.requeued(0, reason="It crashed.")._replace(sheep_seconds=2.5, use=Use(2.5))
    await ledger.writer.end(used(ended, 0.1), again)
    assert [row[4:6] for row in await usage(ledger, "model")] == [(1, 2.6)]


async def test_a_result_that_comes_after_its_cancel_has_still_taken_time(ledger):
    job = await running(ledger)
    await ledger.cancel(job.key)
    assert await ledger.writer.end(used(job, 3)) is False
    assert (await ledger.find(job.id)).sheep_seconds == (await usage(ledger, "model"))[0][5] == 3


async def test_nodes_add_to_the_same_usage_and_keep_one_limit(database_url):
    async with Node(database_url, "a") as one, Node(database_url, "b") as other:
        for ledger in (one, other):
            ledger.writer.limit_owners({"ann": 5})
            await ledger.writer.end(used(await running(ledger, owner="ann"), 2))
        accepts = [
            ledger.writer.accept(new_job(owner=owner), limit=100)[1]
            for ledger in (one, other)
            for owner in ["ann", "bob"] * 4
        ]
        added = await asyncio.gather(*accepts)
        assert (added[::2].count(True), added[::2].count(None), added[1::2]) == (5, 3, [True] * 8)
        assert [row[2:6] for row in await usage(one, "owner")] == [("ann", None, 2, 4)]


async def test_a_mass_cancel_takes_only_what_matches_and_a_slice_at_a_time(ledger, commits):
    held = await running(ledger, owner="ann")
    await submit_all(ledger, [new_job(owner="ann") for _ in range(600)])
    step = new_job(target=OTHER, owner="ann")
    later = new_job(owner="ann", blocked_by=step.key, options=Options(step.id, preprocessed=True))
    await ledger.accept([step, later])[1]
    spared = [await submit(ledger, owner="bob"), await submit(ledger, target=OTHER, owner="ann")]
    before = commits.count
    assert await ledger.cancel_all("ann", "embed", None) == 602
    assert commits.count - before > 3
    left = [job.id for job in await everything(ledger) if job.state is not State.CANCELLED]
    assert left == [job.id for job in spared] and not await ledger.holds(held)


async def preprocessed(ledger, count):
    """Each job's key is older than its step's, as when they are submitted."""
    chains = [make_chain(new_job(owner="ann"), [Step(OTHER)]) for _ in range(count)]
    assert all(await asyncio.gather(*(ledger.accept(chain)[1] for chain in chains)))
    return [chain[-1] for chain in chains]


async def test_a_mass_cancel_fails_no_job_for_its_preprocessing_wherever_a_slice_ends(ledger):
    await preprocessed(ledger, AT_ONCE)
    await submit(ledger, owner="ann")
    await ledger.cancel_all("ann", None, None)
    await carried_out(ledger)
    assert {job.state for job in await everything(ledger)} == {State.CANCELLED}


async def test_jobs_that_have_been_preprocessed_know_their_position(ledger):
    jobs = await preprocessed(ledger, 4)
    for count in (1, 3):
        await ledger.writer.end(*map(done, await claim(ledger, count, OTHER)))
    (line,) = ledger.backlog
    assert [line.ahead_of(await ledger.find(job.id)) for job in jobs] == [0, 1, 2, 3]


async def test_a_mass_cancel_spares_a_group_that_is_submitted_meanwhile(ledger, monkeypatch):
    template, cancel_jobs = Template("embed", {"embed": (V1,)}, 10**6), ledger.cancel_all

    async def start(name):
        await ledger.groups.start(Group(new_key(), name, "", "ann", 1.0, template), [Item("a", "", "")])

    async def meanwhile(*filters):
        await start("later")
        return await cancel_jobs(*filters)

    await start("earlier")
    monkeypatch.setattr(ledger, "cancel_all", meanwhile)
    counts = await Jobs(ledger, None, None, None, None, None).cancel_all(Filters(owner="ann"))
    assert counts == {"jobs": 0, "groups": 1}
    assert [(await ledger.groups.find(name)).state for name in ("earlier", "later")] == [
        "cancelled",
        "running",
    ]


async def test_a_mass_cancel_outlasts_its_node_and_spares_later_jobs(where):
    node = Node(where)
    ledger = await node.start()
    await submit_all(ledger, [new_job(owner="ann") for _ in range(600)])
    await ledger.writer.write(lambda db: control.intend_to_cancel(db, "ann", None, None))
    await node.kill()
    async with Node(where) as ledger:
        later = await submit(ledger, owner="ann")
        await carried_out(ledger)
        assert [job.id for job in await ledger.newest(9, Filters(State.QUEUED))] == [later.id]


async def test_jobs_are_listed_by_when_they_were_submitted(ledger):
    for number in range(5):
        await submit(ledger, str(number), created_at=DAY + number * 1000, owner="ann")
    for filters in (Filters(), Filters(owner="ann"), Filters(model="embed")):
        found = await ledger.newest(9, filters._replace(since=DAY + 1000, until=DAY + 3000))
        assert [job.id for job in found] == ["2", "1"]


async def test_space_is_added_up_by_model(ledger):
    await ledger.writer.end(done(await running(ledger)))
    await submit(ledger, target=OTHER)
    assert sorted([size async for page in ledger.sizes() for size in page]) == [
        ("embed", 1, 0),
        ("rank", 1, 0),
    ]
    assert [size async for page in ledger.sizes(4e9) for size in page] == [("embed", 1, 0)]
    assert await ledger.own_size() > 0 and await ledger.targets() == ({OTHER}, set())


async def test_space_counts_inputs_in_any_folder_but_not_the_outputs_of_the_job_before(ledger):
    first = await running(ledger)
    await ledger.writer.end(done(first, outputs=outputs(3, first.key)))
    job = new_job(blocked_by=first.key, options=Options(first.id))
    job = job._replace(inputs=(File("own", 100, "", f"{job.key}/inputs/0"),))
    await ledger.accept(make_chain(job, [Step(OTHER)]))[1]
    sizes = {size.model: size.bytes async for page in ledger.sizes() for size in page}
    assert sizes == {"embed": 3, "rank": 100}
