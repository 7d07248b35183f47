"""A task's container becomes a version."""

import asyncio
import contextlib
import json
import os
from dataclasses import asdict
from functools import partial

import docker
import pytest

from shepherd.errors import Unavailable
from shepherd.images.snapshot import describe, load_whole
from shepherd.sheep.runners.task.artifacts import retry_a_while
from tests.fixtures.support import until
from tests.images.shelf import Shelf
from tests.tasks.conftest import NAME
from tests.tasks.rig import SECRET, TaskNode

TRAINED = f"trained-{os.getpid()}"
MODEL = """
import os
from pathlib import Path
from shepherd.runner import Model

class Trained(Model):
    def predict(self, job):
        folders = [os.listdir("/run/secrets"), os.listdir("/job")]
        return [Path("weights").read_text(), os.environ.get("RATE"), *folders]
"""


@pytest.fixture(scope="module")
def node(build_model, docker_client, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "model.py").write_text(MODEL)
    build_model(folder, f"un{TRAINED}", "1", push=True)
    node = TaskNode(tmp_path_factory.mktemp("node"), f"un{TRAINED}")
    login = {key: value for key, value in asdict(registry.settings).items() if value}
    node.prepare({"1": {"env": {"RATE": "a-private-rate"}, "secrets": {"TOKEN": "secret"}}}, registry=login)
    with contextlib.closing(node):
        yield node.start()
    for image in docker_client.api.images(filters={"reference": TRAINED}):
        docker_client.api.remove_image(image["Id"], force=True)


def test_a_trained_image_is_pushed_with_nothing_of_its_run_and_is_then_served(node, docker_client):
    job = node.do('Path("weights").write_text("learnt")', "1", snapshot=f"{TRAINED}:1")
    assert job["state"] == "done", job

    original, snapshot = (docker_client.api.inspect_image(f"{name}:1") for name in (node.model, TRAINED))
    for setting in ("Entrypoint", "Cmd", "Env", "Labels", "WorkingDir", "User"):
        assert (snapshot["Config"].get(setting) or None) == (original["Config"].get(setting) or None)
    node_id = (node.data / "node-id").read_text().strip()
    described = json.dumps([snapshot, docker_client.api.history(snapshot["Id"])])
    assert [word for word in (SECRET, "a-private-rate", node_id, job["id"]) if word in described] == []
    assert docker_client.api.images(all=True, filters={"label": f"shepherd.node={node_id}"}) == []

    docker_client.api.remove_image(snapshot["Id"], force=True)  # So that it has to come from the registry.
    assert node.post("/v1/deployments", {"model": TRAINED, "version": "1"}).status_code == 200
    assert node.request("POST", f"/v1/predict?model={TRAINED}").json() == ["learnt", None, [], []]


def test_a_task_that_fails_makes_no_version(node, docker_client):
    assert node.do("sys.exit(1)", "1", snapshot=f"{TRAINED}:failed")["state"] == "failed"
    with pytest.raises(docker.errors.NotFound):
        docker_client.api.inspect_image(f"{TRAINED}:failed")


def test_a_push_outlasts_an_outage_of_the_registry(node, registry):
    job = node.begin('gate("go")', "1", snapshot=f"{TRAINED}:2")
    node.reach(job, "go")
    registry.stop()
    try:
        node.open(job, "go")
        until(lambda: "Trying again" in node.logs(job))
    finally:
        registry.start()
    assert (node.wait(job)["state"], node.job(job)["attempts"]) == ("done", 1)
    assert "2" in Shelf(registry).tags(TRAINED)


def test_a_push_that_is_refused_is_reported_and_loses_nothing(node, registry, docker_client):
    job = node.begin('result(0.25); gate("go")', "1", snapshot=f"{TRAINED}:3")
    node.reach(job, "go")
    with registry.refusing():
        node.open(job, "go")
        job = node.wait(job)
    assert (job["state"], job["attempts"], node.outputs(job)) == ("failed", 1, {"output": b"0.25"})
    assert f"{TRAINED}:3 could not be pushed" in job["error"]["message"]
    assert "Trying again" not in node.logs(job["id"])
    assert docker_client.api.inspect_image(f"{TRAINED}:3")


async def test_an_outage_that_lasts_is_reported_in_the_end():
    async def push():
        raise Unavailable("It is down.")

    with pytest.raises(Unavailable, match="It is down"):
        await retry_a_while(push, partial(asyncio.sleep, 0), (notes := []).append, tries=3, pause=0)
    assert notes == [f"It is down. Trying again, {count} more times at most." for count in (2, 1)]


def test_an_engine_that_wants_every_layer_gets_the_same_image(docker_client, tmp_path):
    layer = docker.utils.tar(str(tmp_path)).read()
    docker_client.api.import_image_from_data(layer, NAME, "tiny", changes=["ENV RATE=1"])
    committed = docker_client.api.inspect_image(f"{NAME}:tiny")
    original = {**committed, "Config": {"Cmd": [NAME]}}
    loaded = docker_client.images.get(
        load_whole(docker_client, describe(committed, original), committed["Id"])
    )
    for image in (loaded.id, committed["Id"]):
        docker_client.api.remove_image(image)
    assert loaded.attrs["RootFS"] == committed["RootFS"]
    assert (loaded.attrs["Config"]["Cmd"], loaded.attrs["Config"].get("Env")) == ([NAME], None)
