"""One storm from start to end, and its figures."""

import resource
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import uvloop

from tests.chaos import leftovers
from tests.chaos.audit import audit
from tests.chaos.client import Client, Refused
from tests.chaos.cluster import Cluster
from tests.chaos.faults import Wrecked, plan_faults
from tests.chaos.orders import make_order
from tests.chaos.record import Record
from tests.chaos.traffic import Traffic

_SHOWN_PER_RULE = 5
_ROOM_PER_JOB = 4000


@dataclass
class Report:
    title: str
    folder: Path
    record: Record
    states: Counter
    faults: Counter
    seconds: float

    @property
    def violations(self):
        return dict(self.record.violations)

    def __str__(self):
        lines = [f"{self.title}: {self.seconds:.0f} s; the longest wait was {self.record.longest_wait:.1f} s"]
        tables = {"Jobs": self.states, "Faults": self.faults, "Events": self.record.counts}
        for heading, counts in tables.items():
            lines += [heading, *(f"{count:>9,}  {name}" for name, count in sorted(counts.items()))]
        for rule, details in self.violations.items():
            lines += [f"VIOLATED: {rule} ({len(details)})", *(f"  {d}" for d in details[:_SHOWN_PER_RULE])]
        lines.append(f"The logs are kept in {self.folder}." if self.violations else "No violation.")
        return "\n".join(lines)


def storm_folder():
    """Its path is short, for Unix sockets, and PostgreSQL's user can pass through it."""
    folder = Path(tempfile.mkdtemp(prefix="shepherd-storm-", dir="/tmp"))
    folder.chmod(0o711)
    return folder


def run_storm(nodes, jobs, faults, seed, on_docker=False):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    began, random, record, folder = time.monotonic(), Random(seed), Record(), storm_folder()
    plan = plan_faults(random, faults, nodes)
    orders = [make_order(random, number) for number in range(jobs)]

    disk = None
    if any(fault.victim == "disk" for fault in plan):
        disk = 96 * 2**20 + _ROOM_PER_JOB * jobs * (nodes == 1)
    with Cluster.running(folder, nodes, on_docker=on_docker, disk=disk) as cluster:
        outcomes = uvloop.run(_rage(cluster, record, orders, plan, random))
    for traceback in leftovers.in_logs(cluster):
        record.violate("traceback", traceback)

    if record.violations:
        _keep_evidence(folder, record, plan)
    else:
        shutil.rmtree(folder)
    finals = (outcome.final for outcome in outcomes.values())
    return Report(
        f"{nodes} node{'s' * (nodes > 1)}{' on Docker' * on_docker}, {jobs:,} orders, "
        f"{faults} faults, seed {seed}",
        folder,
        record,
        Counter(f"{final.state} ({final.error})" if final.error else final.state for final in finals),
        Counter(fault.kind for fault in plan if fault.began < time.time()),
        time.monotonic() - began,
    )


async def _rage(cluster, record, orders, faults, random):
    outcomes = {}
    async with Client.open(cluster.nodes, record, random) as client:
        try:
            await Traffic(cluster, client, record, random).run(orders, faults)
            outcomes = await audit(cluster, client, record, faults, random)
        except* (Wrecked, Refused):
            pass
    return outcomes


def _keep_evidence(folder, record, faults):
    with (folder / "violations.txt").open("w") as file:
        file.writelines(
            f"{rule}: {each}\n" for rule, details in record.violations.items() for each in details
        )
    with (folder / "faults.txt").open("w") as file:
        for fault in faults:
            if fault.began < time.time():
                began = datetime.fromtimestamp(fault.began, UTC).isoformat(timespec="milliseconds")
                print(began, f"{fault.kind} at {fault.place}, {fault.ended - fault.began:.2f} s", file=file)
