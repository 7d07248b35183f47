"""The faults. Each one blocks until what it struck is back."""

import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import docker
import psutil

from tests.chaos.cluster import LEASE

_KINDS = {
    ("kill", "node"): 5,
    ("stop", "node"): 2,
    ("pause", "node"): 2,
    ("freeze", "node"): 2,
    ("roll back and kill", "node"): 1,
    ("fill", "disk"): 2,
    ("kill", "runner"): 6,
    ("pause", "runner"): 1,
    ("freeze", "runner"): 1,
    ("kill", "minio"): 3,
    ("pause", "minio"): 2,
    ("freeze", "minio"): 1,
    ("kill", "postgres"): 2,
    ("pause", "postgres"): 2,
    ("freeze", "postgres"): 1,
}
_LEASES = {"pause": (0.1, 0.4), "freeze": (1.3, 1.9), "kill": (0, 0.1), "stop": (0, 0)}
_LEASES |= {"roll back and kill": (0, 0.1), "fill": (0.3, 1.5)}
_STARTS = 20


@dataclass
class Fault:
    verb: str
    """`kill` is SIGKILL and `stop` SIGTERM. `pause` is SIGSTOP for less than the lease, `freeze` for more."""
    victim: str
    node: int
    seconds: float
    choice: float
    """Which of the node's runners, from 0 to 1."""
    began: float = float("inf")
    ended: float = float("inf")

    @property
    def kind(self):
        return f"{self.verb} {self.victim}"

    @property
    def place(self):
        """Two faults never strike one place at a time."""
        return f"node-{self.node}" if self.victim in ("node", "runner", "disk") else self.victim

    def overlaps(self, start, end):
        return self.began <= end and start <= self.ended


def plan_faults(random, count, nodes):
    """Every kind comes once before any comes twice, so that a short storm is varied too."""
    kinds = {kind: weight for kind, weight in _KINDS.items() if nodes > 1 or kind[1] != "postgres"}
    chosen = list(kinds)[:count] if count >= len(kinds) else random.sample(list(kinds), count)
    chosen += random.choices(list(kinds), list(kinds.values()), k=count - len(chosen))
    random.shuffle(chosen)
    faults = []
    for verb, victim in chosen:
        stays_away = (verb, victim) == ("kill", "node") and nodes > 1 and random.random() < 0.4
        seconds = LEASE * random.uniform(*_LEASES["freeze" if stays_away else verb])
        faults.append(Fault(verb, victim, random.randrange(nodes), seconds, random.random()))
    return faults


class Striker:
    def __init__(self, cluster, faults, record):
        self._cluster = cluster
        self._faults = faults
        self._record = record

    def strike(self, fault):
        node = self._cluster.nodes[fault.node]
        fault.began = time.time()
        if fault.victim == "runner":
            self._strike_runner(fault, node)
        elif fault.victim == "disk":
            with node.disk.full():
                time.sleep(fault.seconds)
        elif fault.victim == "node":
            self._strike_node(fault, node)
        else:
            self._strike_server(fault, getattr(self._cluster, fault.victim))
        fault.ended = time.time()

    def _strike_node(self, fault, node):
        if fault.verb in ("pause", "freeze"):
            with _suspended(psutil.Process(node.process.pid)):
                time.sleep(fault.seconds)
            return
        end_node(node, signal.SIGTERM if fault.verb == "stop" else signal.SIGKILL, self._record)
        time.sleep(fault.seconds)
        for _ in range(_STARTS):
            began = time.time()
            try:
                node.start()
                return
            except AssertionError:
                node.kill()
                if not database_was_down(self._faults, began, time.time()):
                    break
        self._record.violate("exit", f"{node.folder.name} did not start: {node.log()[-500:]}")
        raise Wrecked

    def _strike_runner(self, fault, node):
        deadline = time.monotonic() + 2
        while not (runners := _runners(node, self._cluster)) and time.monotonic() < deadline:
            time.sleep(0.05)
        if not runners:
            self._record.counts["faults that found no runner"] += 1
            return
        runner = runners[int(fault.choice * len(runners))]
        with suppress(psutil.NoSuchProcess, docker.errors.APIError):  # It has just ended.
            if fault.verb == "kill":
                runner.kill()
            else:
                with _suspended(runner):
                    time.sleep(fault.seconds)

    def _strike_server(self, fault, server):
        if fault.verb == "kill":
            (server.kill if fault.victim == "postgres" else server.stop)()
            time.sleep(fault.seconds)
            server.start()
        else:
            with server.frozen():
                time.sleep(fault.seconds)


class Wrecked(Exception):
    """The storm cannot go on. The reason is on record already."""


def end_node(node, how, record):
    """Callers keep coming until it is gone."""
    node.leaving = True
    status = node.stop(how)
    node.url, node.leaving = None, False
    if status != (0 if how == signal.SIGTERM else -how):
        record.violate("exit", f"{node.folder.name} exited with {status} on {how.name}")


def database_was_down(faults, start, end):
    return any(fault.victim == "postgres" and fault.overlaps(start, end) for fault in faults)


class _Container:
    """What a fault needs of a process."""

    def __init__(self, engine, name):
        self.kill = partial(engine.api.kill, name)
        self.suspend = partial(engine.api.pause, name)
        self.resume = partial(engine.api.unpause, name)


def _runners(node, cluster):
    """Those at work if there are any: most are parked, and to strike one of those proves less."""
    if engine := cluster.engine:
        return [
            _Container(engine, each["Id"]) for each in node.containers(engine) if each["State"] == "running"
        ]
    statuses = {}
    for child in node.children():
        with suppress(psutil.NoSuchProcess):
            if child.cmdline()[1:2] in ([str(node.data / "runner")], [cluster.server]):
                statuses[child] = child.status()
    return [child for child, status in statuses.items() if status == psutil.STATUS_RUNNING] or list(statuses)


@contextmanager
def _suspended(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()
