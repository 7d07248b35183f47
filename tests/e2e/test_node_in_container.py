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
from tests.classic.rig import old_images
from tests.fixtures.docker import BASE_PYTHON
from tests.fixtures.node import Node
from tests.fixtures.support import ROOT, free_port, missing, until

DATA = "/var/lib/shepherd"
NATIVE = {"auth": "none", "pools": {"cpu": {"type": "docker"}}}


class BoxedNode(Node):
    """The base image's Python runs this checkout, with the packages of the tests' own environment."""

    def __init__(self, folder, model, client, image, mounts, environment, start):
        super().__init__(folder, model)
        engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        if not engine.startswith("unix://") or sysconfig.get_python_version() != BASE_PYTHON:
            missing(f"a Docker engine on a Unix socket, and tests that run on Python {BASE_PYTHON}")
        self.config = {"data_root": DATA}
        self.folder.mkdir()
        shared = {
            "/code/shepherd": ROOT / "shepherd",
            "/packages": sysconfig.get_path("purelib"),
            "/usr/local/bin/uv": find_uv_bin(),
            "/etc/shepherd": self.folder,
            "/var/run/docker.sock": engine.removeprefix("unix://"),
        }
        self.client = client
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.container = client.containers.create(
            image,
            ["python3", "-m", "shepherd", *start, "-c", "/etc/shepherd/config.yaml"],
            environment={"PYTHONPATH": "/code:/packages", **environment},
            mounts=[*mounts, *(Mount(at, str(path), "bind", read_only=True) for at, path in shared.items())],
            ports={"5000/tcp": ("127.0.0.1", port)},
            init=True,
        )

    def start(self):
        def is_listening():
            self.container.reload()
            assert self.container.status == "running", self.log()
            return self.log().count("listening on") > before

        before = self.log().count("listening on")
        self.container.start()
        until(is_listening)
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


@pytest.fixture
def boxed(tmp_path, docker_client, base_image):
    with contextlib.ExitStack() as stack:

        def make(model, mounts, start=("serve", "--host", "0.0.0.0"), **environment):
            node = BoxedNode(tmp_path / "etc", model, docker_client, base_image, mounts, environment, start)
            stack.callback(node.close)
            return node

        yield make


def test_docker_sheep_work_and_leave_nothing_when_the_node_s_container_is_killed(
    boxed, puppet_images, tmp_path
):
    links, weights = tmp_path / "links", tmp_path / "weights"
    for folder in (links, weights):
        folder.mkdir(mode=0o777)
    node = boxed(puppet_images, [Mount(DATA, None), Mount("/links", str(links), "bind")], TMPDIR="/links")
    node.configure(**NATIVE, models={"*": {"mounts": [f"{weights}:/weights:ro"]}}).start()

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


def test_jobs_wait_and_say_why_if_the_data_root_is_on_no_mount(boxed, puppet_images):
    node = boxed(puppet_images, [Mount("/links", None)], TMPDIR="/links").configure(**NATIVE).start()
    job = node.submit()
    until(lambda: f"{DATA}/scratch is on no volume" in node.job(job)["waiting"]["detail"])


@pytest.fixture
def old_image(docker_client, base_image, wheelhouse):
    with old_images(docker_client, base_image, wheelhouse, name := f"boxed-{os.getpid()}", {"1": ""}):
        yield name


def test_the_classic_start_serves_callers_and_runners_beyond_the_node_s_own_loopback(old_image, boxed):
    node = boxed(old_image, [Mount(DATA, None)], start=())
    node.configure(sheep={"only": {"type": "docker"}}).start()

    start = {"job_id": "far", "model": {"name": old_image, "version": "1"}, "payload": "baa"}
    assert node.post("/start-job", start).json() == {"success": True}
    assert node.get("/jobs/far/wait_ready").json()["error_details"] is None
    assert node.get("/jobs/far/result").text == "BAA"
    assert [port["IP"] for runner in node.runners() for port in runner["Ports"]] == ["127.0.0.1"]
    for path in ("/v1/jobs/far", "/metrics", "/"):
        reply = node.get(path)
        assert (reply.status_code, reply.json()["code"]) == (403, "not_loopback")


def test_the_compose_file_gives_the_node_all_that_its_config_needs(monkeypatch):
    services = yaml.safe_load((ROOT / "config/docker/compose.yaml").read_text())["services"]
    for name in services["shepherd"]["environment"]:
        monkeypatch.setenv(name, name.lower())
    settings = load_settings(ROOT / "config/docker/etc/shepherd.yaml")
    temp = re.search(r"ENV TMPDIR=(\S+)", (ROOT / "config/docker/Dockerfile").read_text())[1]
    assert {str(settings.data_root), temp} <= {each.split(":")[1] for each in services["shepherd"]["volumes"]}
    assert {urlsplit(url).hostname for url in (settings.database, settings.s3.url)} < services.keys()


def test_the_compose_file_names_images_that_exist_and_keeps_postgresqls_data_in_its_volume():
    services = yaml.safe_load((ROOT / "config/docker/compose.yaml").read_text())["services"]
    assert ":-quay.io/minio/minio" in services["minio"]["image"]  # Docker Hub no longer has it.
    postgres = services["postgres"]
    assert f"postgres:{postgres['environment']['PGDATA']}" in postgres["volumes"]
