"""What a node may stand on: MinIO, PostgreSQL and a Docker image, each for as long as a `with` block."""

import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import docker

from shepherd.images.build import build_image
from tests.bench.run import HOME, SOURCES, BenchError, scratch
from tests.fixtures.docker import BASE_GLIBC_MINOR, BASE_IMAGE, BASE_PYTHON, locked, make_base
from tests.fixtures.minio import MinioServer, minio_binary
from tests.fixtures.postgres import PostgresServer, postgres_binaries


def require_minio() -> None:
    if not minio_binary():
        raise BenchError(
            "MinIO is neither on PATH nor in .cache/minio. Install it with "
            '`micromamba create -y -p "$PWD/.cache/minio" -c conda-forge minio-server`.'
        )


def require_postgres() -> None:
    if not postgres_binaries():
        raise BenchError("PostgreSQL's initdb is not on PATH. Install it with `apt-get install postgresql`.")


def require_docker() -> None:
    try:
        docker.from_env().close()
    except docker.errors.DockerException as error:
        raise BenchError(f"No Docker engine answers: {error}") from None


@contextmanager
def minio() -> Iterator[MinioServer]:
    with scratch() as folder:
        server = MinioServer(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def bucket(server: MinioServer) -> dict[str, str]:
    """A `storage` section that names a new bucket."""
    settings = server.settings()
    return {key: getattr(settings, key) for key in ("url", "access_key", "secret_key", "bucket")}


@contextmanager
def postgres() -> Iterator[PostgresServer]:
    """Its account may not reach the checkout. Unlike /tmp, /var/tmp is on a disk, where syncs are real."""
    with TemporaryDirectory(prefix="shepherd-bench-", dir="/var/tmp") as folder:
        server = PostgresServer(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def image(model: str) -> Iterator[str]:
    """Build one of `models/`, and give the name under which a Docker pool has it."""
    name = f"shepherd-bench-{model}"
    with closing(docker.from_env(timeout=300)) as client:
        with locked("base-image"):
            if not client.api.images(BASE_IMAGE):
                make_base(client)
        folder, wheels = SOURCES / "models" / model, _wheelhouse()
        with locked("images"):
            build_image(client, folder, f"{name}:1", base=BASE_IMAGE, wheelhouse=wheels, log=lambda _: None)
        try:
            yield name
        finally:
            with suppress(docker.errors.APIError):  # Its parents stay, so that the next build is quick.
                client.api.remove_image(f"{name}:1", force=True, noprune=True)


def _wheelhouse() -> Path:
    """What the runner needs, so that the build uses no network."""
    folder = HOME / "wheelhouse"
    if not any(folder.glob("pyzmq-*.whl")):
        systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(BASE_GLIBC_MINOR, 16, -1))]
        command = [sys.executable, "-m", "pip", "download", "-q", "--dest", folder, "--only-binary=:all:"]
        command += [f"--platform={system}_{platform.machine()}" for system in systems]
        subprocess.run([*command, "--python-version", BASE_PYTHON, "pyzmq"], check=True)
    return folder
