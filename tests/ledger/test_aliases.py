"""Aliases, and the deployments that move them."""

import asyncio
from dataclasses import replace

from shepherd.jobs import Failure, FailureKind, Target
from shepherd.ledger import Alias, Deployment, DeploymentState
from shepherd.names import new_key
from shepherd.scheduling import Profile
from tests.ledger.rig import (
    BROKEN,
    OTHER,
    V1,
    V2,
    V3,
    Node,
    claim,
    deploy,
    done,
    everything,
    new_job,
    running,
    submit,
    submit_all,
)

DEFAULT = ("embed", "default")


async def history(ledger):
    return [(step.target.version, step.state) for step in await ledger.aliases.history("embed", 9)]


async def test_the_first_use_sets_the_default_and_later_ones_do_not(ledger):
    await deploy(ledger, OTHER)
    for target in (V1, V2, Target("rank", "2")):
        await ledger.aliases.record_first_use(target)
    assert ledger.aliases.current == {DEFAULT: Alias(V1), ("rank", "default"): Alias(OTHER)}
    assert await ledger.aliases.roll_back("rank", "default") is None


async def test_rollbacks_uncover_earlier_deployments_down_to_the_first_use(ledger):
    await ledger.aliases.record_first_use(V1)
    await deploy(ledger, V2)
    canary = await deploy(ledger, V3, 10)
    assert ledger.aliases.current[DEFAULT] == Alias(V2, canary)
    assert await history(ledger) == [("3", "live"), ("2", "live")]
    await deploy(ledger, V3)
    assert await history(ledger) == [("3", "live"), ("3", "superseded"), ("2", "superseded")]
    for uncovered in (Alias(V2, canary), Alias(V2), Alias(V1)):
        assert (await ledger.aliases.roll_back(*DEFAULT))[0].state is DeploymentState.ROLLED_BACK
        assert ledger.aliases.current[DEFAULT] == uncovered
    assert await ledger.aliases.roll_back(*DEFAULT) is None


async def test_a_rollback_returns_to_the_image_that_was_serving(ledger):
    await ledger.aliases.record_first_use(V1)
    serving, deployment = (
        V1._replace(digest="old"),
        Deployment("d", V1._replace(digest="new"), "default", 100, None, 1),
    )
    await ledger.aliases.begin(deployment)
    await ledger.aliases.conclude(replace(deployment, state=DeploymentState.LIVE), serving)
    await ledger.aliases.roll_back(*DEFAULT)
    assert ledger.aliases.current[DEFAULT] == Alias(serving)


async def test_an_overtaken_deployment_cannot_go_live(ledger):
    slow = Deployment("slow", V1, "default", 100, None, 1.0)
    await ledger.aliases.begin(slow)
    await deploy(ledger, V2)
    assert (await ledger.aliases.conclude(replace(slow, state=DeploymentState.LIVE))).state == "failed"
    assert ledger.aliases.current[DEFAULT] == Alias(V2)


async def test_a_rollback_moves_only_queued_jobs_that_came_by_the_alias(ledger):
    await deploy(ledger, V1)
    await deploy(ledger, V2)
    await running(ledger, "running", V2, alias="default")
    stay = [new_job("named", V2), new_job("beta", V2, alias="beta")]
    await submit_all(ledger, [*stay, *(new_job(None, V2, alias="default") for _ in range(1001))])
    await ledger.aliases.moved((await ledger.aliases.roll_back(*DEFAULT))[0])
    assert {line.target: line.queued for line in ledger.backlog} == {V1: 1001, V2: 2}
    assert [job.id for job in await everything(ledger) if job.target == V2] == ["running", "named", "beta"]


async def test_withdrawal_undoes_every_step_of_the_latest_canary(ledger):
    await deploy(ledger, V1)
    first, second = await deploy(ledger, V2, 10), await deploy(ledger, V2, 50)
    await submit(ledger, "j", V2, alias="default")
    assert await ledger.aliases.withdraw(first, "Stale.") is None
    assert (await ledger.aliases.withdraw(second, "Bad.")).reason == "Bad."
    assert await ledger.aliases.withdraw(second, "Again.") is None
    assert await history(ledger) == [("2", "withdrawn"), ("2", "withdrawn"), ("1", "live")]
    assert (ledger.aliases.current[DEFAULT], (await ledger.find("j")).target) == (Alias(V1), V1)


async def test_outcomes_are_the_latest_by_the_alias_with_bad_input_left_out(ledger):
    await ledger.writer.end(done(await running(ledger, alias="default")))
    since = new_key()
    await submit_all(ledger, [new_job(alias=alias) for alias in ["default"] * 5 + [None]])
    a, b, c, d, _, named = await claim(ledger, 6)
    bad_input = Failure(FailureKind.INPUT, "No.")
    ends = [done(a), b.failed(BROKEN, 1.0), done(c), d.failed(bad_input, 1.0), done(named)]
    await asyncio.gather(*map(ledger.writer.end, ends))
    assert await ledger.outcomes("default", V1, since, 9) == [False, True, False]
    assert await ledger.outcomes("default", V1, since, 2) == [True, False]


async def test_aliases_and_profiles_outlast_a_kill_and_an_unproved_deployment_fails(where):
    async with (node := Node(where)) as ledger:
        await deploy(ledger, V1)
        await ledger.aliases.begin(Deployment("d", V2, "default", 100, None, 1.0))
        for load in (1.0, 2.5):
            await ledger.save_profiles({V1: Profile(load=load)})
        await node.kill()
    async with Node(where) as ledger:
        await ledger.reap()
        assert ledger.aliases.current == {DEFAULT: Alias(V1)}
        assert await history(ledger) == [("2", "failed"), ("1", "live")]
        assert await ledger.profiles() == {V1: Profile(load=2.5)}
