"""What other nodes hear of a node's sheep. They fail the jobs that no sheep on record could run."""

from dataclasses import replace

import pytest

from shepherd.catalog import Catalog
from shepherd.config.settings import Mode, ModelSettings, PoolSettings, PoolType
from shepherd.jobs import Target
from shepherd.scheduling import SheepState, SheepView
from shepherd.sheep.dispatch.peers import Peers
from shepherd.sheep.dispatch.probes import Probes
from shepherd.sheep.dispatch.reports import Report
from shepherd.sheep.live import LiveJobs
from shepherd.sheep.slots import Slot
from tests.fixtures.node import write_puppet
from tests.ledger.rig import Node


def peers_of(ledger, pools):
    def own_sheep():
        slots = [Slot("cpu-0", pool, (), 0, ledger.cluster.me.name) for pool in pools]
        return [Report(slot, SheepView(slot.name, SheepState.DRAINING), 0) for slot in slots]

    catalog = Catalog(pools, None, ledger.aliases)
    return Peers(ledger, catalog, Probes(), LiveJobs(), own_sheep, (), lambda: None), catalog


def pool_with(folder, version):
    write_puppet(folder / version / "puppet" / version, version)
    return PoolSettings("cpu", PoolType.BARE, models_dir=folder / version)


async def heard_by(ledger):
    await ledger.cluster.look_around()
    return {sheep.slot.name: set(sheep.folders) for sheep in peers_of(ledger, [])[0].sheep}


@pytest.mark.parametrize("end", [Node.stop, Node.kill])
async def test_a_node_that_is_starting_again_keeps_its_sheep_on_record(database_url, tmp_path, end):
    async with Node(database_url, "front") as front:
        barn = Node(database_url, "barn")
        peers, _ = peers_of(await barn.start(), [pool_with(tmp_path, "1")])
        await peers.publish()
        await end(barn)
        async with barn:
            assert await heard_by(front) == {"barn.cpu-0": {"puppet:1"}}


@pytest.mark.parametrize("tell", [Peers.publish, lambda peers: peers.reserve(Target("puppet", "1"))])
async def test_a_pool_is_reported_with_its_folders_from_the_first(database_url, tmp_path, tell):
    async with Node(database_url, "front") as front, Node(database_url, "barn") as barn:
        pools = []
        peers, catalog = peers_of(barn, pools)
        for version in "12":  # A start, and then a reload.
            pools[:] = [pool_with(tmp_path, version)]
            catalog.use(pools)
            await tell(peers)
            assert await heard_by(front) == {"barn.cpu-0": {f"puppet:{version}"}}


async def test_a_sheep_of_both_types_is_heard_to_have_folders_and_images(database_url, tmp_path):
    async with Node(database_url, "front") as front, Node(database_url, "barn") as barn:
        pool = replace(pool_with(tmp_path, "1"), type=PoolType.DOCKER, also_bare=True)
        await peers_of(barn, [pool])[0].publish()
        await front.cluster.look_around()
        [sheep] = peers_of(front, [])[0].sheep
    versions = [Target("puppet", "1"), Target("puppet", "2", "sha256:2"), Target("puppet", "3")]
    assert [sheep.has(each, ModelSettings()) for each in versions] == [True, True, False]
    assert [sheep.has(each, ModelSettings(Mode.TASK)) for each in versions] == [False, True, False]
