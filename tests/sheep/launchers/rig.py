"""A launcher with a stand-in runner to start."""

import fcntl
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from shepherd.config.settings import MiB
from shepherd.sheep.launchers import LaunchSpec
from tests.fixtures.support import eventually

STAND_IN = Path(__file__).with_name("stand_in.py")


class Rig:
    def __init__(self, launcher, target, guard, folder):
        self.launcher = launcher
        self.target = target
        self.guard = guard
        self.folder = folder
        self.started = []

    def spec(self, script, env=None, **changes):
        spec = LaunchSpec(
            target=self.target,
            sheep="cpu-0",
            link=self.guard.link_folder(),
            work=Path(tempfile.mkdtemp(dir=self.folder)),
            cache=Path(tempfile.mkdtemp(dir=self.folder)),
            gpus=(),
            memory=None,
            env={"SCRIPT": script, **(env or {})},
            mounts=(),
            shm_size=96 * MiB,
        )
        return replace(spec, **changes)

    async def start(self, script, **changes):
        spec = self.spec(script, **changes)
        process = await self.launcher.start(spec)
        self.started.append(process)
        return process, spec

    async def ask(self, script, **changes):
        """Run a script to its end, and return what it said."""
        process, spec = await self.start(script, **changes)
        ended = await process.wait()
        assert ended.code == 0, ended
        return await said(spec)

    async def close(self):
        for process in self.started:
            await process.stop(0)


async def said(spec, name="said"):
    await eventually((spec.work / name).exists)
    return json.loads((spec.work / name).read_text())


def alive(work):
    """Say whether the stand-in that was given this folder, or any child of it, is running."""
    with (work / "alive").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def containers(client, node_id):
    return client.api.containers(all=True, filters={"label": f"shepherd.node={node_id}"})
