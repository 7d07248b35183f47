"""A node that is itself in a container, with Docker sheep on the engine that runs it."""

import contextlib
import os
import re
import sysconfig
from urllib.parse import urlsplit

import pytest
import yaml
from docker.types import Mount
from uv import find_uv_bin

from shepherd.config import load_settings
from tests.fixtures.docker import BASE_PYTHON
from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import ROOT, missing, until

DATA = "/var/lib/shepherd"


class BoxedNode(Node):
    """The base image's Python runs this checkout, with the packages of the tests' own environment."""

    def __init__(self, folder, model, client, image, mounts, environment):
        super().__init__(folder, model)
        engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        if not engine.startswith("unix://") or sysconfig.get_python_version() != BASE_PYTHON:
            missing(f"a Docker engine on a Unix socket, and tests that run on Python {BASE_PYTHON}")
        self.configure(pools={"cpu": {"type": "docker"}}, data_root=DATA)
        shared = {
            "/code/shepherd": ROOT / "shepherd",
            "/packages": sysconfig.get_path("purelib"),
            "/usr/local/bin/uv": find_uv_bin(),
            "/etc/shepherd": self.folder,
            "/var/run/docker.sock": engine.removeprefix("unix://"),
        }
        self.client = client
        self.container = client.containers.create(
            image,
            ["python3", "-m", "shepherd", "serve", "-c", "/etc/shepherd/config.yaml"],
            environment={"PYTHONPATH": "/code:/packages", **environment},
            mounts=[*mounts, *(Mount(at, str(path), "bind", read_only=True) for at, path in shared.items())],
            network_mode="host",  # So that it listens on the tests' loopback.
            init=True,
        )

    def start(self):
        def addresses():
            return re.findall(r"listening on (\S+)\n", self.log())

        def new_address():
            self.container.reload()
            assert self.container.status == "running", self.log()
            return addresses()[before:]

        before = len(addresses())
        self.container.start()
        self.url = until(new_address)[0]
        return self

    def log(self):
        return self.container.logs().decode()

    def runners(self):
        return self.client.api.containers(all=True, filters={"label": f"shepherd.model={self.model}:1"})

    def close(self):
        log = self.log()
        self.container.remove(force=True, v=True)
        for runner in self.runners():
            self.client.api.remove_container(runner["Id"], force=True)
        assert "Traceback" not in log, log


@pytest.fixture(scope="module")
def model(build_model, tmp_path_factory):
    name = f"boxed-{os.getpid()}"
    build_model(write_puppet(tmp_path_factory.mktemp("images") / name / "1", "1"), name, "1")
    return name


@pytest.fixture
def boxed(tmp_path, model, docker_client, base_image):
    with contextlib.ExitStack() as stack:

        def make(mounts, **environment):
            node = BoxedNode(tmp_path / "etc", model, docker_client, base_image, mounts, environment)
            stack.callback(node.close)
            return node

        yield make


def test_docker_sheep_work_and_leave_nothing_when_the_node_s_container_is_killed(boxed, tmp_path):
    links, weights = tmp_path / "links", tmp_path / "weights"
    for folder in (links, weights):
        folder.mkdir(mode=0o777)
    node = boxed([Mount(DATA, None), Mount("/links", str(links), "bind")], TMPDIR="/links")
    node.configure(models={"*": {"mounts": [f"{weights}:/weights:ro"]}}).start()

    data = os.urandom(200_000)  # Too large to travel in a message, so it takes the shared folders.
    job = node.run(do="copy", data=data)
    assert node.get(f"/v1/jobs/{job['id']}/outputs/input").content == data, job
    (runner,) = node.runners()
    assert {mount["Destination"]: mount["Source"] for mount in runner["Mounts"]}["/weights"] == str(weights)

    node.container.kill()
    until(lambda: node.runners()[0]["State"] == "exited")
    node.container.wait()
    node.start()
    assert (node.runners(), list(links.iterdir())) == ([], [])
    assert node.get(f"/v1/jobs/{job['id']}/outputs/input").content == data


def test_jobs_wait_and_say_why_if_the_data_root_is_on_no_mount(boxed):
    node = boxed([Mount("/links", None)], TMPDIR="/links").start()
    job = node.submit()
    until(lambda: f"{DATA}/scratch is on no volume" in node.job(job)["waiting"]["detail"])


def test_the_compose_file_gives_the_node_all_that_its_config_needs(monkeypatch):
    services = yaml.safe_load((ROOT / "config/docker/compose.yaml").read_text())["services"]
    for name in services["shepherd"]["environment"]:
        monkeypatch.setenv(name, name.lower())
    settings = load_settings(ROOT / "config/docker/etc/shepherd.yaml")
    temp = re.search(r"ENV TMPDIR=(\S+)", (ROOT / "config/docker/Dockerfile").read_text())[1]
    assert {str(settings.data_root), temp} <= {each.split(":")[1] for each in services["shepherd"]["volumes"]}
    assert {urlsplit(url).hostname for url in (settings.database, settings.s3.url)} < services.keys()
