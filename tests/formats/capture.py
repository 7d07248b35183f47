"""`python -m tests.formats.capture`: keeps a data root of today's format, and what the node said of it.

Run it once for each new format. Those that are kept already are never made again.
"""

import json
import signal
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from shepherd.ledger.schema import MIGRATIONS
from tests.fixtures.groups import ended, results_of, submit_group
from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import free_port

KEPT = Path(__file__).parent
CONFIG = {"node": "barn", "retention": "forever", "storage": {"inline_below": 200}}


def make_node(folder, **sections):
    node = Node(folder).configure(**CONFIG, **sections)
    for version in "123":
        write_puppet(node.models / "puppet" / version, version)
    return node


def look(node, job_id):
    """All that can be read of a finished job."""
    job, path = node.job(job_id), f"/v1/jobs/{job_id}"
    parts = [f"{role}/{file['name']}" for role in ("inputs", "outputs") for file in job[role]]
    emitted = [line for line in node.get(f"{path}/events").text.splitlines() if '"word"' in line]
    return {
        "job": job,
        "emitted": emitted,
        **{part: node.get(f"{path}/{part}").text for part in (*parts, "logs")},
    }


def look_at_groups(node, ids):
    """Once they have ended."""
    return {
        group: [
            ended(node, group)["counts"],
            [[each["name"], each["output"]] for each in results_of(node, group)],
        ]
        for group in ids
    }


def live_a_life(node, hook):
    items = [{"name": "a", "input": "one"}, {"name": "b", "input": "two"}]
    listed = look_at_groups(node, [submit_group(node, items, "echo", id="listed")])["listed"]
    node.run(None, id="inline", do="echo", data="Dobrý den".encode())
    node.run(id="lender", do="copy", files={"a/b.txt": b"b" * 300})
    node.run(id="borrower", do="digests", after="lender")
    node.run(id="told", do="narrate", params={"steps": ["one", "two"]}, priority=5, webhook=hook)
    node.run(id="crashed", do="exit")
    node.run(id="dependent", after="crashed")
    for version, weight in (("1", 100), ("2", 100)):
        assert node.deploy(version, weight=weight).ok
    assert node.roll_back().ok and node.deploy("2", weight=10).ok
    node.hold(id="running", do="echo", data=b"r" * 300)
    node.submit("2", id="queued", do="echo", data=b"q", pool="cpu")
    node.submit(id="blocked", do="echo", after="running")
    submit_group(node, items, "echo", id="waiting")
    node.post(f"/v1/jobs/{node.submit(id='cancelled')}/cancel")
    assert node.request("DELETE", "/v1/jobs/lender").ok
    finished = ("inline", "borrower", "told", "crashed", "dependent", "cancelled")
    return {
        "finished": {job_id: look(node, job_id) for job_id in finished},
        "results": {"running": "r" * 300, "queued": "q", "blocked": "r" * 300},
        "groups": {"listed": listed, "waiting": listed},
        "aliases": node.aliases(),
        "deployments": node.get("/v1/deployments").json()["deployments"],
    }


def main():
    number, hook = len(list(MIGRATIONS.glob("*.sql"))), f"http://127.0.0.1:{free_port()}/"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(KEPT / f"{number}.tar.gz", "x:gz") as archive:
        node = make_node(folder, webhooks={"allow": [hook], "secret": "unheard"}).start()
        try:
            said = live_a_life(node, hook)
        finally:
            node.stop(signal.SIGKILL)
        with closing(sqlite3.connect(node.data / "ledger.db")) as db:
            db.execute("VACUUM")
        for name in ("ledger.db", "node-id", "files"):
            archive.add(node.data / name, name)
    (KEPT / f"{number}.json").write_text(json.dumps(said, indent=1) + "\n")


if __name__ == "__main__":
    main()
