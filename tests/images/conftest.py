import contextlib
import io
import json
import secrets
import tarfile

import docker
import pytest

from shepherd.images import Engine


@pytest.fixture(autouse=True)
def patient_lookups(monkeypatch):
    """A stall of the machine must not pass for a silent registry. Tests of silence set their own timeouts."""
    for name in ("LOOKUP_TIMEOUT", "PAIRED_LOOKUP_TIMEOUT"):
        monkeypatch.setattr(f"shepherd.images.{name}", 90)


@pytest.fixture
async def engine():
    engine = Engine()
    yield engine
    await engine.close()


@pytest.fixture
def name():
    """A model name that no other test has."""
    return f"lamb-{secrets.token_hex(4)}"


@pytest.fixture
def tiny_image(docker_client):
    """`tiny_image(tag)` makes a new image of one small file, and returns its id."""
    made = []

    def make(tag, labelled=True):
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w") as tar:
            tar.addfile(tarfile.TarInfo(secrets.token_hex()))
        changes = ["LABEL shepherd.runner=1"] if labelled else None
        reply = docker_client.api.import_image_from_data(layer.getvalue(), *tag.split(":"), changes=changes)
        made.append(json.loads(reply.splitlines()[-1])["status"])
        return made[-1]

    yield make
    for image in made:
        with contextlib.suppress(docker.errors.NotFound):
            docker_client.api.remove_image(image, force=True)
