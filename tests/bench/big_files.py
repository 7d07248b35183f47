"""Big files: one goes in, through a model that copies it, and out. It takes too long for several rounds."""

import os
import shutil
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import urllib3

from tests.bench import services
from tests.bench.node import expect, node
from tests.bench.outcome import Figure, Outcome, Target, ratio
from tests.bench.run import Run, scratch
from tests.bench.server import Server

MiB = 2**20
SIZE, SMALL_SIZE, ALLOWED_MIB, PATIENCE = 2048 * MiB, 32 * MiB, 100, 600


class Stopwatch(dict[str, float]):
    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[name] = time.perf_counter() - start


@dataclass(frozen=True)
class Source:
    path: Path
    size: int
    checksum: int


def in_folder(run: Run) -> Outcome:
    timed = Stopwatch()
    with _source(run) as source:
        copy = source.path.with_name("copy")
        with timed("plain in"), copy.open("wb") as file:
            shutil.copyfile(source.path, copy)
            os.fsync(file.fileno())
        with timed("plain out"), copy.open("rb") as file:
            expect("a copy's checksum", _checksum(file), source.checksum)
        copy.unlink()
        return _outcome(timed, _through_shepherd(source, timed))


def in_minio(run: Run) -> Outcome:
    timed = Stopwatch()
    with _source(run) as source, services.minio() as minio:
        minio.client.make_bucket("plain")
        with timed("plain in"):
            minio.client.fput_object("plain", "file", str(source.path), part_size=16 * MiB)
        with timed("plain out"), minio.client.get_object("plain", "file") as reply:
            expect("an object's checksum", _checksum(reply), source.checksum)
        minio.client.remove_object("plain", "file")
        return _outcome(timed, _through_shepherd(source, timed, storage=services.bucket(minio)))


def _outcome(seconds: dict[str, float], growth_mib: float) -> Outcome:
    took = {name: Figure(name, "s", [value]) for name, value in seconds.items()}
    growth = Figure("growth of the node's memory", "MiB", [growth_mib])
    ratios = [ratio(took[f"Shepherd {way}"], took[f"plain {way}"]) for way in ("in", "out")]
    target = Target(growth, Figure("allowed", "MiB", [ALLOWED_MIB]), "<=", 1)
    return Outcome([*took.values(), *ratios, growth], [target])


def _through_shepherd(source: Source, timed: Stopwatch, **config: Any) -> float:
    """Return by how many MiB the node's memory grew at most."""
    with node("mirror", **config) as server, urllib3.PoolManager(blocksize=MiB, retries=False) as http:

        def call(method: str, path: str, status: int, **options: Any) -> urllib3.BaseHTTPResponse:
            reply = http.request(method, server.url + path, timeout=PATIENCE, **options)
            expect(f"the status of {method} {path}", reply.status, status)
            return reply

        call("POST", "/v1/predict?model=mirror", 200, body=b"to load the model")
        with _memory_readings(server) as readings:
            with timed("Shepherd in"), source.path.open("rb") as file:
                headers = {"Content-Length": str(source.size)}
                call("POST", "/v1/jobs?model=mirror&id=big", 202, body=file, headers=headers)
            with timed("Shepherd stage, copy and store"):
                job = call("GET", f"/v1/jobs/big?wait={PATIENCE}", 200).json()
                expect("the job's state and error", (job["state"], job["error"]), ("done", None))
            with timed("Shepherd out"):
                reply = call("GET", "/v1/jobs/big/result", 200, preload_content=False)
                expect("the output's checksum", _checksum(reply), source.checksum)
    return (max(readings) - readings[0]) / MiB


@contextmanager
def _source(run: Run) -> Iterator[Source]:
    size, noise, checksum = SMALL_SIZE if run.quick else SIZE, os.urandom(MiB - 8), 0
    with scratch() as folder:
        with (folder / "source").open("wb") as file:
            for number in range(size // MiB):
                file.write(block := number.to_bytes(8) + noise)  # Numbered, so that their order counts.
                checksum = zlib.crc32(block, checksum)
            os.fsync(file.fileno())  # Or the first contestant would pay for writing it out.
        yield Source(folder / "source", size, checksum)


def _checksum(stream: BinaryIO) -> int:
    checksum = 0
    while block := stream.read(MiB):
        checksum = zlib.crc32(block, checksum)
    return checksum


@contextmanager
def _memory_readings(server: Server) -> Iterator[list[int]]:
    readings, ended = [server.process.memory_info().rss], threading.Event()

    def read() -> None:
        while not ended.wait(0.02):
            readings.append(server.process.memory_info().rss)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield readings
    finally:
        ended.set()
        reader.join()
