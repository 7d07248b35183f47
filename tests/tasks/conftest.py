import contextlib
import os

import pytest
from docker.errors import APIError

from shepherd.images.snapshot import describe, load_beside
from tests.fixtures.support import until
from tests.tasks.rig import TaskNode

NAME = f"tasks-{os.getpid()}"


@pytest.fixture(scope="package")
def variant(docker_client, base_image):
    """`variant(version, User=...)` makes a version from the base image, with those settings."""
    base = docker_client.api.inspect_image(base_image)

    def make(version, **settings):
        config = {**settings, "Labels": {"made-for": NAME}}
        docker_client.api.tag(
            load_beside(docker_client, describe(base, {**base, "Config": config})), NAME, version
        )

    def all_removed():
        """The engine finishes a commit whose node has gone, and until then the list lacks that child."""
        found = docker_client.api.images(filters={"label": f"made-for={NAME}"}, quiet=True)
        for image in found:
            with contextlib.suppress(APIError):
                docker_client.api.remove_image(image, force=True)
        return not found

    yield make
    until(all_removed)


@pytest.fixture(scope="package")
def start(variant, tmp_path_factory):
    """`with start(versions, **sections) as node`. Each version starts as the base image."""

    @contextlib.contextmanager
    def started(versions, kind=TaskNode, environment=None, **sections):
        for version in versions:
            variant(version)
        node = kind(tmp_path_factory.mktemp("node"), NAME, environment)
        with contextlib.closing(node.prepare(versions, **sections)):
            yield node.start()

    return started
