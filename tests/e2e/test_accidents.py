"""Operators' accidents: a folder that is away, a copied data root, a renamed container."""

import shutil
import signal
import subprocess

import pytest
from click.testing import CliRunner

from shepherd.cli import main
from tests.fixtures.node import Node, on_docker, write_puppet
from tests.fixtures.support import until


def refusal_to_start(node):
    ended = subprocess.run(node.command(), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2, ended.stderr
    return ended.stderr


def test_jobs_wait_while_the_models_folder_is_away_through_a_restart_too(serve):
    node = serve(scheduler={"max_wait": 0.1})
    node.run("1")
    node.post("/v1/sheep/cpu-0/drain")
    queued = [node.submit(version) for version in "12"]
    away = node.models.rename(node.folder / "away")

    def assert_outage(cause):
        until(lambda: node.send("/v1/jobs", "3").status_code == 503)
        for reply in (node.send("/v1/jobs", "3"), node.send("/v1/jobs", None), node.get("/readyz")):
            assert (reply.status_code, cause in reply.text) == (503, True), reply.text

    assert_outage("is away: No such file")
    node.post("/v1/sheep/cpu-0/resume")
    until(lambda: node.job(queued[1])["waiting"]["reason"] == "outage")
    node.stop()
    node.models.mkdir()  # As a mount point is, with nothing mounted.
    node.start()
    assert_outage("an empty folder is in its place")
    assert node.get(f"/v1/jobs/{queued[1]}", wait=6).json()["state"] == "queued"

    away.replace(node.models)
    assert node.get("/readyz").status_code == 200
    assert node.run("3")["state"] == "done"
    assert [node.wait(job)["state"] for job in queued] == ["done", "done"]


def test_a_models_folder_that_never_was_or_has_been_emptied_is_no_outage(tmp_path):
    node = Node(tmp_path).configure(pools={"cpu": {"type": "bare"}}).start()
    try:
        assert (node.get("/readyz").status_code, node.predict().status_code) == (200, 404)
        write_puppet(node.models / "puppet/1", "1")
        assert node.predict().status_code == 200
        shutil.rmtree(node.models / "puppet")
        assert (node.get("/readyz").status_code, node.predict("2").status_code) == (200, 404)
    finally:
        node.close()


@on_docker
def test_a_copy_of_the_data_root_leaves_the_originals_runners_alone(serve, tmp_path, docker_client):
    node = serve()
    running = node.hold()
    for name in ("recorded", "of a release that kept no record"):
        copy = Node(tmp_path / name).configure(pools=node.config["pools"])
        copy.data.mkdir()
        shutil.copy(node.data / "node-id", copy.data)
        if name == "recorded":
            shutil.copy(node.data / "node-inode", copy.data)
        copy.start().close()
    node.tell("go")
    assert node.result(running)["attempt"] == 1


@on_docker
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_renamed_container_is_not_left_behind(serve, docker_client, how):
    node = serve()
    node.run()
    (container,) = node.containers(docker_client)
    docker_client.api.rename(container["Id"], f"renamed-{container['Id'][:12]}")
    assert node.run()["attempts"] == 1
    node.stop(how)
    until(lambda: not node.containers(docker_client))


def test_a_node_does_not_empty_a_folder_that_is_someone_elses(tmp_path):
    node = Node(tmp_path).configure(data_root=str(tmp_path))
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch/thesis.tex").touch()
    for _ in range(2):
        assert "scratch is not Shepherd's" in refusal_to_start(node)
    assert (tmp_path / "scratch/thesis.tex").exists()


def test_an_absolute_input_name_is_refused(serve):
    node = serve()
    for name in ("/abs", "//abs", "\\abs"):
        reply = node.send("/v1/jobs", files={name: b"x"})
        assert (reply.status_code, "relative path" in reply.text) == (400, True)


@pytest.mark.parametrize(
    "command", ["submit m . --each -o", "result job -o", "run . -o", "init", "submit m", "serve -c"]
)
def test_no_command_takes_a_url_for_a_path(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = "gs://results/out/" if command.startswith("submit") else "s3://results/out/"
    ended = CliRunner().invoke(main, [*command.split(), url])
    assert (ended.exit_code, "is a URL" in ended.output) == (2, True), ended.output
    assert not any(tmp_path.iterdir())
