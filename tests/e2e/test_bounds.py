"""A node's memory does not grow with the size of a file, and callers who linger or leave cost it nothing."""

import contextlib
import random
import re
import resource
import shutil
import socket
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.fixtures.node import PATIENCE, storage_section
from tests.fixtures.support import missing, until

MiB = 2**20
WAITERS, READERS = 3000, 100
SPARE_DESCRIPTORS = 25
"""Connections to S3 that are kept for the next request, mostly."""
UNHOARDING = {"MALLOC_MMAP_THRESHOLD_": str(MiB // 8)}
"""glibc would keep freed blocks for reuse, which from outside looks like a leak."""


class Noise:
    """A body that is made as it is sent. No two of its blocks are alike."""

    def __init__(self, megabytes):
        self.megabytes = megabytes
        self.checksum = 0

    def __iter__(self):
        noise = random.randbytes(MiB - 8)
        for number in range(self.megabytes):
            block = number.to_bytes(8) + noise
            self.checksum = zlib.crc32(block, self.checksum)
            yield block


class Gauge:
    def __init__(self, node):
        self._process = psutil.Process(node.process.pid)
        self._status = Path(f"/proc/{node.process.pid}/status")
        if not self._status.exists():
            missing("/proc, which tells a process's peak memory")
        self._memory, self._descriptors = self._process.memory_info().rss, self._process.num_fds()

    def more_memory(self):
        return self._process.memory_info().rss - self._memory

    def more_memory_at_peak(self):
        return int(re.search(r"VmHWM:\s*(\d+) kB", self._status.read_text())[1]) * 1024 - self._memory

    def more_descriptors(self):
        return self._process.num_fds() - self._descriptors


@pytest.fixture(params=["folder", "s3"])
def serve_files(request, serve):
    """Starts a node on each kind of store. It has served a job already, and its files go with it."""
    on_s3 = request.param == "s3"
    sections = {"storage": storage_section(request.getfixturevalue("own_minio").settings())} if on_s3 else {}
    with contextlib.ExitStack() as stack:

        def start(**options):
            node = serve(**sections, **options)
            stack.callback(shutil.rmtree, node.data)
            stack.callback(node.close)
            node.predict(do="echo", data=bytes(MiB))
            return node

        yield start


@pytest.fixture
def many_descriptors():
    limits = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 2 * WAITERS:
        missing(f"leave to open {2 * WAITERS} files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * WAITERS), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@contextlib.contextmanager
def crowd(node, count, path):
    """Callers who have asked for `path`, and read nothing unless the test does. They hang up at the end."""
    address = urlsplit(node.url)
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(socket.socket()) for _ in range(count)]
        for caller in callers:
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            caller.settimeout(PATIENCE)
            caller.connect((address.hostname, address.port))
            caller.sendall(
                f"GET {path} HTTP/1.1\r\nHost: {address.netloc}\r\nConnection: close\r\n\r\n".encode()
            )
        yield callers


def read_reply(caller):
    with caller.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


def test_a_2_gib_input_and_output_take_under_100_mib_of_memory(serve_files):
    node = serve_files()
    gauge, body = Gauge(node), Noise(2048)
    # On S3, both ends hash every byte, which takes minutes on a busy CPU that has no SHA instructions.
    job = node.wait(node.submit(do="copy", data=body), patience=4 * PATIENCE)
    assert job["state"] == "done", job

    size = checksum = 0
    with node.request("GET", f"/v1/jobs/{job['id']}/outputs/input", stream=True) as reply:
        for block in reply.iter_content(MiB):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    assert (size, checksum) == (2048 * MiB, body.checksum)
    print(f"peak: {gauge.more_memory_at_peak() / MiB:.0f} MiB more")
    assert gauge.more_memory_at_peak() < 100 * MiB


def test_thousands_of_waiters_all_get_the_result_and_hold_up_nobody(many_descriptors, serve):
    node = serve(pool={"sheep": 2})
    job = node.hold(do="echo", data=b"wool")
    gauge = Gauge(node)
    with crowd(node, WAITERS, f"/v1/jobs/{job}/result?wait=600") as waiters:
        until(lambda: gauge.more_descriptors() >= WAITERS - SPARE_DESCRIPTORS)
        assert node.predict("2").json()["label"] == "2"
        print(f"waiting: {gauge.more_memory() / MiB:.0f} MiB more")
        node.tell("go")
        assert set(map(read_reply, waiters)) == {(200, b"wool")}
    until(lambda: gauge.more_descriptors() < SPARE_DESCRIPTORS)


def test_waiters_that_hang_up_leave_nothing_behind(many_descriptors, serve):
    node = serve()
    job = node.hold()
    gauge, memory = Gauge(node), []
    for _ in range(4):
        with crowd(node, WAITERS, f"/v1/jobs/{job}?wait=600"):
            until(lambda: gauge.more_descriptors() >= WAITERS - SPARE_DESCRIPTORS)
            assert node.job(job)["state"] == "running"
        until(lambda: gauge.more_descriptors() < SPARE_DESCRIPTORS)
        memory.append(gauge.more_memory())
    print("after each crowd:", [each // MiB for each in memory])
    # Python keeps freed memory for reuse. A leak would cost each later crowd as much as the first.
    until(lambda: gauge.more_memory() - memory[1] < max(memory[0], 10 * MiB))
    node.tell("go")
    assert node.result(job)["attempt"] == 1


def test_slow_readers_hold_up_nobody_and_leave_nothing_behind(serve_files):
    node = serve_files(environment=UNHOARDING)
    body = Noise(32)
    job = node.run(do="copy", data=body)["id"]
    gauge = Gauge(node)
    for _ in range(3):
        with crowd(node, READERS, f"/v1/jobs/{job}/outputs/input") as readers:
            for reader in readers:
                reader.recv(1, socket.MSG_PEEK)
            assert node.predict(do="echo", data=bytes(MiB)).content == bytes(MiB)
            status, content = read_reply(readers[0])
            assert (status, zlib.crc32(content)) == (200, body.checksum)
        until(lambda: gauge.more_descriptors() < SPARE_DESCRIPTORS)
    # A handler closes its descriptors first, and lets go of its blocks a few turns of the loop later.
    until(lambda: gauge.more_memory() < READERS * MiB // 2)
    print(f"peak: {gauge.more_memory_at_peak() // MiB} MiB more")
    assert gauge.more_memory_at_peak() < READERS * 2 * MiB


def test_uploads_refused_in_an_outage_do_not_pile_up(serve, own_minio):
    node = serve(storage=storage_section(own_minio.settings()), environment=UNHOARDING)
    node.predict(do="echo", data=bytes(MiB))
    gauge = Gauge(node)
    own_minio.stop()
    for _ in range(30):
        assert node.send("/v1/jobs", data=bytes(7 * MiB)).status_code == 503
    print(f"peak: {gauge.more_memory_at_peak() // MiB} MiB more")
    assert gauge.more_memory_at_peak() < 50 * MiB


def test_a_job_may_have_1000_parts_and_no_more(serve):
    node = serve()
    parts = {f"part-{number}": b"wool" for number in range(1000)}
    assert node.predict(do="digests", files=parts).json().keys() == parts.keys()

    jobs, files = node.get("/v1/jobs").json(), node.stored_files()
    parts["part-999"] = bytes(MiB)  # It is in the store by the time of the refusal.
    refused = node.send("/v1/jobs", files={**parts, "one-more": b"wool"})
    assert (refused.status_code, refused.json()["code"]) == (413, "too_large")
    assert "1000" in refused.json()["detail"]
    assert node.get("/v1/jobs").json() == jobs
    until(lambda: node.stored_files() == files)
