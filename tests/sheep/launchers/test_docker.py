import asyncio
import os
import signal
import tempfile
from pathlib import Path

import pytest
from docker import DockerClient

from shepherd.config import load_settings
from shepherd.config.settings import MiB, Mode, Mount, TaskSettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import Engine, open_images
from shepherd.jobs import Target
from shepherd.sheep.launchers import DockerLauncher
from shepherd.sheep.launchers.container_options import container_options
from shepherd.sheep.runners import Recipe, Runners
from tests.fixtures.support import eventually, missing
from tests.sheep.launchers.rig import alive, containers, said


class Relay:
    """Stands between a launcher and the engine, so that a test can have an outage all to itself."""

    def __init__(self, path, engine_path):
        self.path = path
        self.engine_path = engine_path
        self.overhear = lambda data: None
        self.writers = []

    async def up(self):
        self.server = await asyncio.start_unix_server(self._connect, self.path)

    def down(self):
        self.server.close()
        while self.writers:
            self.writers.pop().transport.abort()

    async def _connect(self, reader, writer):
        self.writers.append(writer)
        engine_reader, engine_writer = await asyncio.open_unix_connection(self.engine_path)
        self.writers.append(engine_writer)
        await asyncio.gather(
            self._pass(reader, engine_writer), self._pass(engine_reader, writer), return_exceptions=True
        )

    async def _pass(self, reader, writer):
        while data := await reader.read(2**16):
            self.overhear(data)
            writer.write(data)
        writer.close()


@pytest.fixture
async def relay(docker, node_id, guard, monkeypatch):
    host = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not host.startswith("unix://"):
        missing("a Docker engine on a Unix socket")
    with tempfile.TemporaryDirectory() as folder:
        relay = Relay(Path(folder, "engine"), host.removeprefix("unix://"))
        await relay.up()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{relay.path}")
        engine = Engine()
        async with open_images(engine, None) as images:
            docker.launcher = DockerLauncher(engine, images, node_id, guard)
            yield relay
            await docker.close()
        await engine.close()
        relay.down()


async def test_container_is_labelled_confined_and_removed(docker, docker_client, node_id, tmp_path):
    script = """
import getpass, tempfile
tempfile.TemporaryFile(dir=os.path.expanduser("~")).close()
shm = os.statvfs("/dev/shm")
say({
    "user": [os.getuid(), os.getgid(), getpass.getuser()],
    "status": open("/proc/self/status").read(),
    "shm": shm.f_blocks * shm.f_frsize,
    "gpus": os.environ["NVIDIA_VISIBLE_DEVICES"],
    "weights": [os.listdir("/data"), os.access("/data", os.W_OK)],
})
hang()
"""
    weights = tmp_path / "weights"
    weights.mkdir()
    (weights / "layer").touch()
    process, spec = await docker.start(
        script,
        memory=256 * MiB,
        mounts=(Mount(weights, "/data", True),),
        env={"NVIDIA_VISIBLE_DEVICES": "all"},
    )
    inside = await said(spec)
    assert inside["user"] == [os.getuid(), os.getgid(), "shepherd"]
    assert "CapBnd:\t0000000000000000" in inside["status"] and "NoNewPrivs:\t1" in inside["status"]
    assert (inside["shm"], inside["gpus"], inside["weights"]) == (spec.shm_size, "void", [["layer"], False])

    [container] = containers(docker_client, node_id)
    assert container["Labels"]["shepherd.sheep"] == "cpu-0"
    assert container["Labels"]["shepherd.model"] == "stand-in:1"
    assert {Path(each["Source"]) for each in container["Mounts"]} == {
        spec.link,
        spec.work,
        spec.cache,
        weights,
    }
    host = docker_client.api.inspect_container(container["Id"])["HostConfig"]
    assert host["Memory"] == host["MemorySwap"] == 256 * MiB
    assert host["Init"] and not host["AutoRemove"] and host["LogConfig"]["Config"]["max-size"]

    await process.stop(5)
    assert not containers(docker_client, node_id)


async def test_a_rootless_engines_runner_is_root_inside(docker, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    monkeypatch.setattr(DockerClient, "info", lambda _: {"SecurityOptions": ["name=rootless"]})
    _, spec = await docker.start("say([os.getuid()]); hang()")
    assert await said(spec) == [0]


def test_image_may_choose_hf_home(bare):
    assert "HF_HOME" not in container_options(bare.spec(""), ["HF_HOME=/baked"])["environment"]


def test_container_is_given_its_sheeps_gpus_by_name(bare):
    options = container_options(bare.spec("", gpus=("GPU-a", "GPU-b")), ["NVIDIA_VISIBLE_DEVICES=all"])
    [request] = options["device_requests"]
    assert (request.device_ids, request.capabilities, request.count) == (["GPU-a", "GPU-b"], [["gpu"]], 0)
    assert options["environment"]["NVIDIA_VISIBLE_DEVICES"] == "GPU-a,GPU-b"


async def test_image_without_a_runner_is_broken(docker, docker_client, base_image):
    target = Target("base", "1", docker_client.images.get(base_image).id)
    recipe = Recipe(target, target.digest, None, (), None, (), (), (), 1, Mode.RUNNER, TaskSettings())
    runners = Runners(docker.launcher, None, None, None, lambda: load_settings(None), None, None)
    with pytest.raises(BrokenVersion, match="shepherd build"):
        await runners.kind(recipe, None)


async def test_missing_mount_is_named_and_not_created(docker, tmp_path):
    with pytest.raises(BrokenVersion, match=f"mounts {tmp_path}/absent"):
        await docker.start("", mounts=(Mount(tmp_path / "absent", "/data"),))
    assert not (tmp_path / "absent").exists()


async def test_gpu_that_docker_cannot_give_names_the_toolkit(docker, docker_client, node_id):
    with pytest.raises(BrokenVersion, match="NVIDIA Container Toolkit"):
        await docker.start("", gpus=("GPU-00000000-0000-0000-0000-000000000000",))
    assert not containers(docker_client, node_id)


async def test_passing_the_memory_limit_is_told_from_a_crash(docker):
    process, _ = await docker.start("hoard = b'x' * 2**30", memory=32 * MiB)
    ended = await process.wait()
    assert (ended.signal, ended.out_of_memory) == (signal.SIGKILL, True)


async def test_removal_from_outside_is_an_exit(docker, docker_client, node_id):
    process, spec = await docker.start("say(); hang()")
    await said(spec)
    docker_client.api.remove_container(containers(docker_client, node_id)[0], force=True)
    assert (await process.wait()).signal == signal.SIGKILL


async def test_first_start_removes_this_nodes_leftovers_and_no_others(docker, docker_client, node_id, image):
    docker_client.containers.create(image.digest, labels={"shepherd.node": node_id, "shepherd.boot": "old"})
    stranger = docker_client.containers.create(image.digest, labels={"shepherd.node": f"{node_id}-2"})
    try:
        await docker.start("hang()")
        [own] = containers(docker_client, node_id)
        await docker.launcher.containers.remove_leftovers()
        assert [each["Id"] for each in containers(docker_client, node_id)] == [own["Id"]]
        assert containers(docker_client, f"{node_id}-2")
    finally:
        stranger.remove()


@pytest.mark.parametrize("moment", [b"/containers/create", b"/start"])
async def test_cancelled_start_leaves_no_container(docker, relay, docker_client, node_id, moment):
    starting = asyncio.create_task(docker.start("hang()"))
    relay.overhear = lambda data: moment in data and starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert not containers(docker_client, node_id)


async def test_start_during_an_outage_can_be_tried_again(docker, relay):
    relay.down()
    with pytest.raises(Unavailable):
        await docker.start("")
    await relay.up()
    assert await docker.ask("say()")


async def test_wait_rides_out_an_outage(docker, relay, docker_client, node_id):
    process, spec = await docker.start("say(); hang()")
    await said(spec)
    watching = asyncio.Event()
    relay.overhear = lambda data: b"/wait" in data and watching.set()
    waiting = asyncio.create_task(process.wait())
    await watching.wait()
    relay.down()
    docker_client.api.kill(containers(docker_client, node_id)[0], "SIGTERM")
    await eventually(lambda: not alive(spec.work))
    assert not waiting.done()
    await relay.up()
    assert (await waiting).signal == signal.SIGTERM


async def test_container_stopped_during_an_outage_is_removed_after_it(docker, relay, docker_client, node_id):
    process, _ = await docker.start("hang()")
    relay.down()
    await process.stop(5)
    assert containers(docker_client, node_id)
    await relay.up()
    await eventually(lambda: not containers(docker_client, node_id))
