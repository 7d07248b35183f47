"""Looks for what stopped nodes should not have left behind."""

import sys
import time
from contextlib import closing, suppress
from unittest.mock import patch

import docker
import psutil

from shepherd import clock
from shepherd.groups import IDLE
from shepherd.ledger import open_ledger
from shepherd.service.store_mark import NAME, StoreMark
from shepherd.service.sweeper import Sweeper
from shepherd.storage import open_store
from tests.fixtures.node import is_alive


def on_machine(cluster):
    """Runners and guards are known by their command lines, which name a node's folder or its TMPDIR."""
    folders = (str(cluster.temp), cluster.server, *(str(node.folder) for node in cluster.nodes))
    found = [
        f"process {process.pid}: {process.info['cmdline']}"
        for process in psutil.process_iter(["cmdline"])
        if any(word.startswith(folders) for word in process.info["cmdline"] or ())
        and process.info["cmdline"][:1] == [sys.executable]
        and is_alive(process)
    ]
    found += [f"temporary file {path}" for path in cluster.temp.iterdir()]
    found += [f"scratch file {path}" for node in cluster.nodes for path in node.data.glob("scratch/*")]
    with suppress(docker.errors.DockerException), closing(docker.from_env(timeout=20)) as engine:
        found += [f"container {each['Id']}" for node in cluster.nodes for each in node.containers(engine)]
    return found


async def in_bucket(cluster, record):
    """The objects that outlive the product's own sweep."""
    node, before = cluster.nodes[0], len(objects(cluster))
    async with (
        open_ledger(node.config.get("database") or node.data / "ledger.db") as ledger,
        open_store(cluster.s3, node.data / "files", ledger.id) as store,
    ):
        await _give_up_lists(ledger.groups)
        await Sweeper(ledger, store, StoreMark(ledger.marks, store)).sweep((), time.time())
    left = objects(cluster)
    record.counts["stray objects swept"] = before - len(left)
    return left


def in_logs(cluster):
    for node in cluster.nodes:
        _, *tracebacks = node.log().split("Traceback (most recent call last)")
        for text in tracebacks:
            yield f"{node.folder / 'node.log'}: Traceback{text[:1500]}"


async def _give_up_lists(groups):
    """As a node does an hour after a list has stopped arriving, since the node that took it was killed."""
    with patch.object(clock, "now", return_value=clock.now() + IDLE):
        await groups.time_out()
    while deleted := await groups.deleted():
        await groups.purge(deleted[0])


def objects(cluster):
    client, bucket = cluster.minio.client, cluster.s3.bucket
    if not client.bucket_exists(bucket):
        return []
    names = [each.object_name for each in client.list_objects(bucket, recursive=True)]
    return [name for name in names if not name.endswith(NAME)]
