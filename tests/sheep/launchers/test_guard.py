import os
import re
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from shepherd.sheep.launchers import Guard
from tests.fixtures.support import ROOT, eventually, until
from tests.sheep.launchers.rig import alive, containers, said


class LittleNode:
    def __init__(self, *arguments):
        command = [sys.executable, "-m", "tests.sheep.launchers.little_node", *arguments]
        self.process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        with self.process.stdout as lines:
            self.guard = psutil.Process(int(next(lines)))
            self.work, self.link = Path(next(lines).strip()), Path(next(lines).strip())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def guard_ignores_sigterm(self):
        """It does so once its interpreter has started."""
        mask = re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{self.guard.pid}/status").read_text())[1]
        return int(mask, 16) >> (signal.SIGTERM - 1) & 1

    def guard_has_ended(self):
        with suppress(psutil.NoSuchProcess):
            return self.guard.status() == psutil.STATUS_ZOMBIE
        return True


@pytest.fixture
def start_node(node_id, tmp_path, model, shared_environments, bundle):
    nodes = []

    def start(digest=""):
        nodes.append(LittleNode(node_id, tmp_path, shared_environments, bundle, digest))
        return nodes[-1]

    yield start
    for node in nodes:
        node.kill()
        with suppress(psutil.NoSuchProcess):
            node.guard.resume()


def test_processes_and_link_folders_die_with_a_killed_node(start_node):
    node = start_node()
    assert alive(node.work)
    until(node.guard_ignores_sigterm)
    node.guard.terminate()
    node.kill()
    until(lambda: not alive(node.work) and not node.link.exists() and node.guard_has_ended())


def test_processes_die_with_a_node_that_is_killed_together_with_its_guard(start_node):
    node = start_node()
    node.guard.kill()
    node.kill()
    until(lambda: not alive(node.work))


def test_containers_die_with_a_killed_node(start_node, image, docker_client, node_id):
    node = start_node(image.digest)
    node.kill()
    until(lambda: not containers(docker_client, node_id) and node.guard_has_ended())
    assert not alive(node.work)


async def test_late_guard_spares_the_restarted_node(start_node, image, docker):
    old = start_node(image.digest)
    old.guard.suspend()
    old.kill()
    _, spec = await docker.start("say(); hang()")
    await said(spec)
    assert not alive(old.work)
    old.guard.resume()
    await eventually(old.guard_has_ended)
    assert alive(spec.work) and spec.link.exists()


async def test_dead_guard_is_reported_and_replaced(node_id, docker_client, image, caplog):
    async with Guard.open(node_id) as guard:
        container = docker_client.containers.create(image.digest, labels={"shepherd.node": node_id})
        guard.hold(container.name)
        first = guard.pid
        os.kill(first, signal.SIGKILL)
        await eventually(lambda: guard.pid != first)
    await eventually(lambda: not containers(docker_client, node_id))
    assert [record.levelname for record in caplog.records] == ["ERROR"]


async def test_link_folder_is_private_and_fits_a_socket(node_id, tmp_path, monkeypatch):
    deep = tmp_path / ("deep" * 30)
    deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    async with Guard.open(node_id) as guard:
        link = guard.link_folder()
        assert stat.S_IMODE(link.stat().st_mode) == 0o700
        assert len(bytes(link / "socket")) < 104
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(link / "socket"))
    assert not link.exists()


async def test_opening_removes_the_link_folders_of_this_nodes_earlier_boots(node_id, guard):
    leftover = guard.link_folder()
    async with Guard.open(f"{node_id}-2"):
        assert leftover.exists()
    async with Guard.open(node_id):
        assert not leftover.exists()
