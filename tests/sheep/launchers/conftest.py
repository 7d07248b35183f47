import secrets
import shutil

import pytest

from shepherd.images import Engine, open_images
from shepherd.jobs import Target
from shepherd.sheep.launchers import BareLauncher, DockerLauncher, Environments, Guard
from tests.fixtures.docker import locked
from tests.sheep.launchers.rig import STAND_IN, Rig


@pytest.fixture
def node_id():
    return f"test-{secrets.token_hex(6)}"


@pytest.fixture
async def guard(node_id):
    async with Guard.open(node_id) as guard:
        yield guard


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "models/team/stand-in/1"
    folder.mkdir(parents=True)
    (folder / "model.py").touch()
    return folder


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    shutil.copy(STAND_IN, folder / "__main__.py")
    return folder


@pytest.fixture(scope="session")
def shared_environments(tmp_path_factory):
    return tmp_path_factory.mktemp("environments")


@pytest.fixture
def environments(shared_environments):
    return Environments(shared_environments)


@pytest.fixture
async def bare(tmp_path, model, environments, bundle, guard):
    launcher = BareLauncher(tmp_path / "models", environments, bundle, guard, frozenset({"S3_SECRET"}))
    rig = Rig(launcher, Target("team/stand-in", "1"), guard, tmp_path)
    yield rig
    await rig.close()


@pytest.fixture(scope="session")
def image(docker_client, base_image):
    source = docker_client.containers.create(base_image, entrypoint=["python3", "-c", STAND_IN.read_text()])
    try:
        made = source.commit(changes=["WORKDIR /model", "LABEL shepherd.runner=1"])
    finally:
        source.remove()
    yield Target("stand-in", "1", made.id)
    with locked("images"):
        made.remove(force=True, noprune=True)


@pytest.fixture
async def docker(tmp_path, image, node_id, guard):
    engine = Engine()
    async with open_images(engine, None) as images:
        rig = Rig(DockerLauncher(engine, images, node_id, guard), image, guard, tmp_path)
        yield rig
        await rig.close()
    await engine.close()
