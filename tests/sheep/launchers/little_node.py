"""A node to be killed: on uvloop, it stops one stand-in, starts another and waits for it."""

import sys
from pathlib import Path

import uvloop

from shepherd.images import Engine, open_images
from shepherd.jobs import Target
from shepherd.sheep.launchers import BareLauncher, DockerLauncher, Environments, Guard
from tests.sheep.launchers.rig import Rig, said


async def main(node_id, folder, environments, bundle, digest):
    engine = Engine()
    async with Guard.open(node_id) as guard, open_images(engine, None) as images:
        if digest:
            launcher = DockerLauncher(engine, images, node_id, guard)
        else:
            models = Path(folder, "models")
            launcher = BareLauncher(
                models, Environments(Path(environments)), Path(bundle), guard, frozenset()
            )
        rig = Rig(launcher, Target("team/stand-in", "1", digest), guard, folder)
        assert await rig.ask("say()")
        await rig.close()
        process, spec = await rig.start("fork_stubborn_child(); fork_daemon(); say(); hang()")
        await said(spec)
        print(guard.pid, spec.work, spec.link, sep="\n", flush=True)
        await process.wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
