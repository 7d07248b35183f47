"""With `type: [bare, docker]`, one sheep runs both folders and images."""

import os
import shutil

import pytest

from tests.classic.rig import ClassicNode, old_images
from tests.fixtures.node import on_docker, storage_section, write_puppet
from tests.fixtures.servers import mimic
from tests.fixtures.support import until

pytestmark = on_docker
BOTH = {"type": ["bare", "docker"]}


def label(node, version):
    return node.result(node.submit(version))["label"]


def test_a_folder_and_an_image_take_turns_and_both_park(serve, docker_client):
    node = serve(pool=BOTH)
    write_puppet(node.models / node.model / "4", "folder")
    assert [label(node, version) for version in "1414"] == ["1", "folder"] * 2
    [sheep] = node.sheep()
    assert (sheep["parked"], sheep["loads"]) == ([f"{node.model}:1"], 2)
    assert len(node.containers(docker_client)) == 1
    versions = {model["name"]: model["versions"] for model in node.get("/v1/models").json()["models"]}
    assert versions[node.model] == ["1", "2", "3", "4"]


def test_a_folder_wins_a_tie_for_as_long_as_it_is_there(serve, docker_client):
    node = serve(pool=BOTH)
    assert label(node, "1") == "1"
    folder = write_puppet(node.models / node.model / "1", "folder")
    until(lambda: label(node, "1") == "folder")
    assert node.containers(docker_client) == []
    shutil.rmtree(folder)
    until(lambda: label(node, "1") == "1")


def test_a_reload_adds_a_type_and_keeps_the_runners_that_still_fit(serve):
    node = serve()
    write_puppet(node.models / node.model / "4", "folder")
    assert (label(node, "1"), node.send("/v1/jobs", "4").status_code) == ("1", 404)
    assert node.configure(pools={"cpu": BOTH}).post("/v1/reload").ok
    assert ([label(node, version) for version in "41"], node.loads()) == (["folder", "1"], 2)
    assert node.configure(pools={"cpu": {"type": "bare"}}).post("/v1/reload").ok
    assert (label(node, "4"), node.sheep()[0]["parked"], node.loads()) == ("folder", [], 2)


@pytest.mark.parametrize("through_a_front_end", [False, True])
def test_servers_of_both_kinds_and_tasks_run_on_it(request, serve, base_image, through_a_front_end):
    task = {"mode": "task", "command": ["sh", "-c", "echo from the image"]}
    name = request.getfixturevalue("puppet_images")
    models = {"process:1": mimic(), "container:1": mimic(base_image), f"{name}:2": task}
    shared = {}
    if through_a_front_end:
        storage = storage_section(request.getfixturevalue("s3"))
        shared = {"database": request.getfixturevalue("database_url"), "storage": storage}
    node = asked = serve(pool=BOTH, models=models, node="barn", **shared)
    write_puppet(node.models / name / "2", "not a task")
    write_puppet(node.models / name / "4", "folder")
    if through_a_front_end:
        asked = serve(pools={}, node="front", **shared)
    until(lambda: asked.predict("4").ok)
    for server in ("process:1", "container:1"):
        reply = asked.post("/v1/predict", {}, model=server)
        assert reply.ok, reply.text
    job = node.run("2")
    assert (job["state"], node.get(f"/v1/jobs/{job['id']}/logs").text) == ("done", "from the image\n")


def test_classic_folders_and_images_run_on_it(serve, tmp_path, docker_client, base_image, wheelhouse):
    old, image = ClassicNode(tmp_path / "old"), f"mixed-classic-{os.getpid()}"
    with old_images(docker_client, base_image, wheelhouse, image, {"1": ""}):
        pool = {**BOTH, "models_dir": str(old.models)}
        node = serve(pool=pool, models={image: {"mode": "classic"}}, environment=old.environment)
        for model, containers in (("shout", 0), (image, 1), ("shout", 0)):
            node.model = model
            assert node.predict(data=b"baa").content == b"BAA"
            assert len(node.containers(docker_client)) == containers
