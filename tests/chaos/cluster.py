"""The processes that a storm strikes: nodes, MinIO and, for several nodes, PostgreSQL."""

import shutil
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import shepherd
from tests.chaos.orders import BATCHING_MODEL, INLINE_BELOW, MODEL, VERSIONS
from tests.fixtures.minio import MinioServer
from tests.fixtures.node import Node, storage_section
from tests.fixtures.postgres import PostgresServer

LEASE = 2.0
ATTEMPTS = 10
PACKAGE = Path(shepherd.__file__).parent
WITNESS = Path(__file__).parent / "models/witness"


class StormNode(Node):
    """It has a `url` only while it is meant to be running."""

    leaving = False
    """It has been sent a signal that ends it."""

    def command(self, *options):
        """`-P` keeps the current folder's package from hiding the one on PYTHONPATH."""
        return [sys.executable, "-P", *super().command(*options)[1:]]

    def kill(self):
        self.url = None
        if self.process:
            self.process.kill()
            self.process.wait()


class Cluster:
    def __init__(self, folder, size, package):
        self.folder = folder
        self.temp = folder / "tmp"
        """The nodes' TMPDIR, where their link folders go."""
        self.minio = MinioServer(folder / "minio")
        self.s3 = self.minio.settings()
        self.postgres = PostgresServer(folder / "postgres") if size > 1 else None
        environment = {"TMPDIR": str(self.temp), "PYTHONPATH": str(package.parent)}
        self.nodes = [StormNode(folder / f"node-{number}", MODEL, environment) for number in range(size)]

    @classmethod
    @contextmanager
    def running(cls, folder, size, package=PACKAGE):
        cluster = cls(folder, size, package)
        cluster.temp.mkdir()
        with ExitStack() as stack:
            stack.callback(cluster.minio.stop)
            cluster.minio.start()
            shared = {}
            if cluster.postgres:
                stack.callback(cluster.postgres.stop)
                cluster.postgres.start()
                shared = {"database": cluster.postgres.database(), "lease": LEASE}
            for node in cluster.nodes:
                stack.callback(node.kill)
                cluster._configure(node, shared)
            with ThreadPoolExecutor(size) as threads:
                list(threads.map(StormNode.start, cluster.nodes))
            yield cluster

    def runs(self):
        """By job id, the nonce of every run that any runner began."""
        runs = defaultdict(list)
        for node in self.nodes:
            for journal in node.data.glob("cache/*/journal"):
                for line in journal.read_text().splitlines():
                    job_id, _, nonce = line.partition(" ")
                    runs[job_id].append(nonce)
        return dict(runs)

    def _configure(self, node, shared):
        for name, version in [(BATCHING_MODEL, "1"), *((MODEL, version) for version in VERSIONS)]:
            shutil.copytree(WITNESS, node.models / name / version)
        return node.configure(
            node=node.folder.name,
            storage={**storage_section(self.s3), "inline_below": INLINE_BELOW},
            pools={"cpu": {"type": "bare", "sheep": 2 if shared else 3, "parked": 3}},
            models={"*": {"attempts": ATTEMPTS}, BATCHING_MODEL: {"env": {"MAX_BATCH": "8"}}},
            scheduler={"max_wait": 0.5},
            shutdown_grace=1,
            **shared,
        )
