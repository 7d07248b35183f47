"""Before a node of a StatefulSet starts: if it is going to migrate the ledger, stop those of other revisions.

    python -m shepherd.node.upgrade CONFIG

Kubernetes makes their pods again, as this revision.
"""

import asyncio
import sys
from pathlib import Path

from shepherd.config import load_settings
from shepherd.errors import ShepherdError
from shepherd.ledger.copies import format_of
from shepherd.ledger.schema import NEWEST
from shepherd.sheep.launchers.kubernetes.cluster import Cluster, path_of

_REVISION = "controller-revision-hash"
_SIBLINGS = ("app.kubernetes.io/name", "app.kubernetes.io/instance")


async def _stop_other_revisions(cluster: Cluster) -> None:
    me = (await cluster.me())["metadata"]
    namespace, labels = me["namespace"], me["labels"]
    others = [*(f"{key}={labels[key]}" for key in _SIBLINGS), _REVISION, f"{_REVISION}!={labels[_REVISION]}"]
    while pods := (await cluster.ask("GET", path_of(namespace), labelSelector=",".join(others)))["items"]:
        for pod in (pod["metadata"] for pod in pods):
            if "deletionTimestamp" not in pod:
                print(f"The ledger is about to get format {NEWEST}, so {pod['name']} is stopped.", flush=True)
                await cluster.delete(namespace, pod["name"])
        await asyncio.sleep(1)


async def _upgrade(database: str) -> None:
    if 0 < await asyncio.to_thread(format_of, database) < NEWEST:
        cluster = Cluster()
        try:
            await _stop_other_revisions(cluster)
        finally:
            await cluster.close()


if __name__ == "__main__":
    try:
        asyncio.run(_upgrade(load_settings(Path(sys.argv[1])).database or ""))
    except ShepherdError as error:
        sys.exit(str(error))
