"""Short storms, and the proof that their checker can fail."""

import asyncio
import json
import re
import shutil
from random import Random

import pytest

from tests.chaos import leftovers
from tests.chaos.audit import audit
from tests.chaos.caller import Caller
from tests.chaos.client import Client
from tests.chaos.cluster import PACKAGE, Cluster
from tests.chaos.orders import INLINE_BELOW, MODEL, Order
from tests.chaos.record import Record
from tests.chaos.storm import run_storm, storm_folder
from tests.fixtures.minio import minio_binary
from tests.fixtures.postgres import postgres_binaries
from tests.fixtures.support import eventually, missing

FENCE = r" AND \{held\}"
SEED_OF_KILLS = 10


@pytest.fixture(autouse=True)
def needs_minio():
    if not minio_binary():
        missing("MinIO")


@pytest.fixture
def folder():
    yield (path := storm_folder())
    shutil.rmtree(path)


def test_one_node_keeps_its_promises_in_a_storm():
    report = run_storm(nodes=1, jobs=2400, faults=12, seed=1)
    assert not report.violations, str(report)
    assert report.states.total() >= 2400


def test_three_nodes_keep_their_promises_in_a_storm():
    if not postgres_binaries():
        missing("PostgreSQL")
    report = run_storm(nodes=3, jobs=2100, faults=15, seed=1)
    assert not report.violations, str(report)
    assert report.states.total() >= 2100


def test_docker_sheep_keep_the_promises_in_a_storm(docker_client):
    report = run_storm(nodes=1, jobs=400, faults=4, seed=SEED_OF_KILLS, on_docker=True)
    assert not report.violations, str(report)
    assert {"kill node", "kill runner"} <= report.faults.keys()


async def test_what_a_killed_node_had_stored_of_a_list_goes_after_an_hour(folder):
    record, random = Record(), Random(0)
    with Cluster.running(folder, 1) as cluster:
        [node] = cluster.nodes

        async def cut_off():
            yield (json.dumps({"input": "x" * 70_000}) + "\n").encode() * 40
            await eventually(lambda: leftovers.objects(cluster))
            node.kill()

        async with Client.open(cluster.nodes, record, random) as client, asyncio.timeout(120):
            assert await client.ask_once("POST", f"/v1/groups?model={MODEL}", [], data=cut_off()) is None
            await asyncio.to_thread(node.start)
            await audit(cluster, client, record, [], random)
    assert (dict(record.violations), record.counts["stray objects swept"] > 0) == ({}, True)


async def test_the_fence_drops_a_result_that_comes_after_a_cancel(folder):
    assert await cancel_during_upload(folder, PACKAGE) == {}


async def test_the_checker_notices_when_the_fence_is_gone(folder, tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "shepherd", ignore=shutil.ignore_patterns("__pycache__"))
    queue = package / "ledger/queue.py"
    before, name, rest = queue.read_text().partition("def _update_if_held(")
    rest, found = re.subn(FENCE, "", rest, count=1)
    assert found, "The fence in `_update_if_held` has been reworded. Update FENCE."
    queue.write_text(before + name + rest)

    violations = await cancel_during_upload(folder, package)
    assert re.search("state='cancelled'.* ended as .*state='done'", violations["changed"][0])


async def cancel_during_upload(folder, package):
    """A frozen MinIO holds a finished run back until its job has been cancelled. Return the violations."""
    record, random = Record(), Random(0)
    with Cluster.running(folder, 1, package) as cluster:

        def uploading():
            """The outputs wait in a scratch folder from the runner's answer until after the commit."""
            return any(cluster.nodes[0].data.glob("scratch/job-*"))

        async with Client.open(cluster.nodes, record, random) as client, asyncio.timeout(120):
            caller = Caller(client, record, Order(0, params={"files": {"late.bin": INLINE_BELOW}}))
            with cluster.minio.frozen():
                await caller.submit()
                await eventually(uploading)
                await caller.cancel()
            await eventually(lambda: not uploading())
            await audit(cluster, client, record, [], random)
    return dict(record.violations)
