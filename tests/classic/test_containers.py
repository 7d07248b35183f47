"""Classic runners in real containers."""

import os
import shutil
from pathlib import Path

import pytest

from shepherd.jobs import Target
from shepherd.sheep.launchers import LaunchSpec
from shepherd.sheep.runners.classic.container import classic_options
from tests.classic.rig import ClassicNode, old_images
from tests.fixtures.support import free_port, missing, until

MODEL = f"classic-{os.getpid()}"


class HumbleNode(ClassicNode):
    def command(self):
        """Root without its capabilities is bound by owners and modes, as any user is."""
        if os.geteuid() != 0:
            return super().command()
        return [shutil.which("setpriv") or missing("setpriv"), "--bounding-set=-all", *super().command()]


@pytest.fixture(scope="module")
def images(docker_client, base_image, wheelhouse):
    """Version 1 runs as root, as old images do, and version 2 as some user."""
    with old_images(docker_client, base_image, wheelhouse, MODEL, {"1": "", "2": "4321"}):
        yield


@pytest.fixture(scope="module")
def node(tmp_path_factory, images, docker_client):
    node = HumbleNode(tmp_path_factory.mktemp("classic"), MODEL)
    lags = "shepherd.sheep.runners.classic.container"  # A busy engine is late with a container's output.
    node.constants = [(f"{lags}._LAG", 0.3), (f"{lags}._LONGEST_LAG", 30)]
    (node.folder / "key").write_text("open-sesame\n")
    node.configure(
        sheep={
            "plain": {"type": "docker", "port": free_port(), "devices": ["/dev/nvidia91", "/dev/nvidia92"]},
            "keeper": {"type": "docker", "autoremove_containers": False},
            "blocked": {"type": "docker", "port": free_port()},
        },
        models={MODEL: {"secrets": {"KEY": str(node.folder / "key")}, "attempts": 1}},
    )
    if "nvidia" in docker_client.info()["Runtimes"]:  # It would refuse GPUs that do not exist.
        node.config["sheep"]["plain"]["devices"] = []
    try:
        yield node.configure().start()
    finally:
        node.close()
        for container in node.containers(docker_client):
            docker_client.api.remove_container(container["Id"], force=True)


def containers_of(node, client, sheep):
    return [found for found in node.containers(client) if found["Labels"]["shepherd.sheep"] == sheep]


def test_an_old_image_runs_unchanged(node, docker_client):
    job_id = node.finish("secret KEY", sheep_id="plain")
    about, sheep = node.about(job_id), node.config["sheep"]["plain"]
    assert (about["uid"], about["jobs"]) == (0, [job_id])
    assert about["NVIDIA_VISIBLE_DEVICES"] == ("91,92" if sheep["devices"] else "")
    assert node.get(f"/jobs/{job_id}/result").text == "OPEN-SESAME\n"
    assert {"it is [secret]", f"through with {job_id}"} <= set(node.job_log(job_id).splitlines())

    (container,) = containers_of(node, docker_client, "plain")
    published = {"IP": "127.0.0.1", "PrivatePort": 9999, "PublicPort": sheep["port"], "Type": "tcp"}
    assert container["Ports"] == [published]
    assert "open-sesame" not in str(docker_client.api.inspect_container(container["Id"]))
    again = node.finish("nest", sheep_id="plain")
    assert node.get(f"/jobs/{again}/result/deep/er/note.txt").text == "hidden"
    assert node.get(f"/jobs/{again}/result/link").status_code == 404
    assert job_id not in node.job_log(again)
    assert [found["Id"] for found in containers_of(node, docker_client, "plain")] == [container["Id"]]


def test_a_swap_removes_the_container_and_an_image_may_have_its_own_user(node, docker_client):
    node.finish("x", sheep_id="plain")
    job_id = node.finish("x" * 1_000_000, version="2", sheep_id="plain")
    assert node.about(job_id)["uid"] == 4321
    private = node.finish("nest", version="2", sheep_id="plain")
    assert node.get(f"/jobs/{private}/result/deep/er/note.txt").text == "hidden"
    (container,) = containers_of(node, docker_client, "plain")
    assert container["Labels"]["shepherd.model"] == f"{MODEL}:2"


def test_a_stopped_container_is_kept_on_request(node, docker_client):
    assert node.about(node.finish("x", sheep_id="keeper"))["NVIDIA_VISIBLE_DEVICES"] == ""
    status = node.ready(node.begin("crash", sheep_id="keeper"))
    assert "exited with code 3" in status["error_details"]["message"]
    node.finish("x", sheep_id="keeper")
    states = sorted(found["State"] for found in containers_of(node, docker_client, "keeper"))
    assert states == ["exited", "running"]


def test_a_foreign_container_on_the_port_is_reported_and_left_alone(node, docker_client, base_image):
    ports = {"9999/tcp": ("127.0.0.1", node.config["sheep"]["blocked"]["port"])}
    foreign = docker_client.containers.run(base_image, ["sleep", "600"], ports=ports, detach=True)
    try:
        node.post("/v1/sheep/plain/drain")
        status = node.ready(node.begin("x", version="2", sheep_id="blocked"))
        assert f"the container {foreign.name} has it" in status["error_details"]["message"]
        foreign.reload()
        assert foreign.status == "running"
        assert containers_of(node, docker_client, "blocked") == []
    finally:
        foreign.remove(force=True)


def test_a_stopped_node_leaves_only_the_containers_that_it_is_to_keep(node, docker_client):
    job_id = node.begin("nest-and-stay", version="2", sheep_id="keeper")
    until(lambda: "nested" in node.job_log(job_id))
    assert node.stop() == 0
    left = node.containers(docker_client)
    assert {(found["Labels"]["shepherd.sheep"], found["State"]) for found in left} == {("keeper", "exited")}
    assert not (node.data / "scratch").exists()


@pytest.mark.parametrize(
    ("gpus", "runtimes", "runtime", "requested"),
    [
        (("GPU-a", "GPU-b"), ["runc", "nvidia"], "nvidia", None),
        (("GPU-a", "GPU-b"), ["runc"], None, ["GPU-a", "GPU-b"]),
        ((), ["runc", "nvidia"], None, None),
    ],
)
def test_gpus_are_given_as_the_engine_can(gpus, runtimes, runtime, requested):
    spec = LaunchSpec(Target("m", "1"), "a", Path(), Path(), Path(), gpus, None, {}, (), 1)
    options = classic_options(spec, 9001, None, [], runtimes)
    assert (options["runtime"], options["environment"]["NVIDIA_VISIBLE_DEVICES"]) == (runtime, ",".join(gpus))
    assert (options["device_requests"] and options["device_requests"][0]["DeviceIDs"]) == requested
