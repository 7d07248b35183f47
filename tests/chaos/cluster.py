"""The processes that a storm strikes: nodes, MinIO and, for several nodes, PostgreSQL."""

import shutil
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import docker

import shepherd
from shepherd.images.build import build_image, push_image
from tests.chaos.orders import DEEP_MODEL, GATEWAY_MODEL, HTTP_MODEL, INLINE_BELOW, MODEL, TARGETS
from tests.fixtures.disk import Disk
from tests.fixtures.docker import LocalRegistry, locked, provide_base, provide_wheelhouse
from tests.fixtures.minio import MinioServer
from tests.fixtures.node import Node, storage_section
from tests.fixtures.postgres import PostgresServer
from tests.fixtures.support import missing

LEASE = 2.0
ATTEMPTS = 10
PACKAGE = Path(shepherd.__file__).parent
WITNESS = Path(__file__).parent / "models/witness"
SERVER = Path(__file__).parent / "models/server.py"


class StormNode(Node):
    """It has a `url` only while it is meant to be running."""

    leaving = False
    """It has been sent a signal that ends it."""

    def mount_disk(self, stack, size):
        """The journals are kept off it, so that a run can be noted while it is full."""
        self.disk = stack.enter_context(Disk.mounted(self.data, size)) or missing(
            "the right to mount a tmpfs"
        )
        (self.folder / "cache").mkdir()
        (self.data / "cache").symlink_to(self.folder / "cache")
        stack.callback(self._keep_ledger)

    def _keep_ledger(self):
        """As evidence, since the disk goes."""
        for part in self.data.glob("ledger.db*"):
            shutil.copy(part, self.folder)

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
        self.server = str(shutil.copy(SERVER, folder))
        """A copy, so that its processes are known by their command lines."""
        self.engine = None
        """Docker's, if the sheep are containers."""
        self.minio = MinioServer(folder / "minio")
        self.s3 = self.minio.settings()
        self.postgres = PostgresServer(folder / "postgres") if size > 1 else None
        environment = {"TMPDIR": str(self.temp), "PYTHONPATH": str(package.parent)}
        self.nodes = [StormNode(folder / f"node-{number}", MODEL, environment) for number in range(size)]

    @classmethod
    @contextmanager
    def running(cls, folder, size, package=PACKAGE, *, on_docker=False, disk=None):
        """With a size as `disk`, each data root is a file system of its own."""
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
            if on_docker:
                cluster._build_images(stack, shared)
            for node in cluster.nodes:
                if disk:
                    node.mount_disk(stack, disk)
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

    def _build_images(self, stack, shared):
        """Local images differ from node to node, so several nodes get theirs from a registry."""
        self.engine = engine = stack.enter_context(closing(docker.from_env(timeout=300)))
        stack.enter_context(locked("storm-images"))
        options = {"base": provide_base(engine), "wheelhouse": provide_wheelhouse(), "log": lambda line: None}
        if shared:
            (self.folder / "registry").mkdir()
            registry = LocalRegistry(self.folder / "registry")
            stack.callback(registry.stop)
            registry.start()
            shared["registry"] = {key: value for key, value in vars(registry.settings).items() if value}
        for target in TARGETS:
            with locked("images"):
                image = build_image(
                    engine, _write_witness(self.folder / "sources", target), target, **options
                )
            stack.callback(_remove_image, engine, image)
            if shared:
                push_image(engine, target, registry.settings, log=lambda line: None)

    def _configure(self, node, shared):
        for target in [] if self.engine else TARGETS:
            _write_witness(node.models, target)
        for version in "12":
            _write_witness(node.folder / "deep", f"{DEEP_MODEL}:{version}")
        kinds = ["bare", "docker"] if self.engine else "bare"  # The HTTP servers are processes either way.
        pool = {"type": kinds, "sheep": 2 if shared else 3, "parked": 7}
        models = {"*": {"attempts": ATTEMPTS, "pools": ["cpu"]}, DEEP_MODEL: {"pools": ["deep"]}}
        for target in (f"{HTTP_MODEL}:1", f"{GATEWAY_MODEL}:1"):
            models[target] = {
                "mode": "http",
                "command": [sys.executable, self.server, target, "{port}"],
                "paths": ["/v1/*"],
                "max_in_flight": 4,
            }
        return node.configure(
            node=node.folder.name,
            storage={**storage_section(self.s3), "inline_below": INLINE_BELOW},
            pools={"cpu": pool, "deep": {"type": "bare", "models_dir": "deep"}},
            models=models,
            scheduler={"max_wait": 0.5},
            shutdown_grace=1,
            **shared,
        )


def _write_witness(models, target):
    folder = shutil.copytree(WITNESS, models / target.replace(":", "/"))
    (folder / "target").write_text(target)
    return folder


def _remove_image(engine, image):
    with locked("images"), suppress(docker.errors.APIError):
        engine.api.remove_image(image, force=True)
