"""A model's whole life, by the commands in docs/tutorial.md: on Docker, two registries and MinIO."""

import json
import re
import shlex
import signal
from contextlib import closing, suppress

import docker
import pytest
import yaml
from click.testing import CliRunner

from shepherd.cli import main as shepherd
from tests.fixtures.docker import locked, registry_section
from tests.fixtures.node import Node, storage_section
from tests.fixtures.support import ROOT, until
from tests.fixtures.tensorboard import watching

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "")


class Reader:
    """Goes through the page's commands in order, and lets none be skipped."""

    def __init__(self, swaps):
        self.lines = blocks("sh").splitlines()
        self._swaps = swaps

    def take(self, beginning):
        """The next command's arguments, and what its comment says that it prints."""
        line = self.lines.pop(0)
        assert line.startswith(beginning), line
        for written, here in self._swaps.items():
            line = line.replace(written, here)
        return shlex.split(line, comments=True)[1:], line.partition("  # ")[2]

    def run(self, beginning, *more):
        arguments, shown = self.take(beginning)
        done = CliRunner().invoke(shepherd, [*arguments, *map(str, more)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        assert shown in done.stdout
        return done.stdout


def remove_images(client, *hosts):
    with locked("images"):
        for name in ("tickets", "tickets-train", "tickets-tidy"):
            for repository in (name, *(f"{host}/{name}" for host in hosts)):
                for image in client.api.images(repository, quiet=True):
                    with suppress(docker.errors.APIError):
                        client.api.remove_image(image, force=True)


def test_a_model_is_trained_snapshotted_mirrored_and_served_without_its_registry(
    request, tmp_path, monkeypatch, docker_client, base_image, wheelhouse, registries, minio, s3
):
    main, fallback = registries
    request.addfinalizer(lambda: remove_images(docker_client, main.host, fallback.host))
    node = Node(tmp_path / "node", "tickets").configure(**yaml.safe_load(blocks("yaml")))
    node.constants = [("shepherd.images.PAIRED_LOOKUP_TIMEOUT", 30)]
    node.configure(registry=registry_section(main, fallback), storage=storage_section(s3))
    page = Reader({"shepherd.yaml": str(node.folder / "config.yaml"), "127.0.0.1:5001": main.host})
    monkeypatch.chdir(ROOT)

    page.take("docker run -d --name main-registry")
    page.take("docker run -d --name fallback-registry")
    page.take("shepherd serve")
    with closing(node):
        monkeypatch.setenv("SHEPHERD_URL", node.start().url)
        for _ in range(2):
            with locked("images"):
                page.run("shepherd build", "--base", base_image, "--wheelhouse", wheelhouse)

        assert page.run("shepherd submit tickets-train") == "run1\n"
        route = page.take("curl")[0][0].removeprefix("http://127.0.0.1:5000")

        def curve():
            assert (job := node.job("run1"))["state"] != "failed", job
            graphs = node.get(route).json()
            return graphs[0]["series"][1]["y"] if graphs else []

        early = until(curve)
        later = until(lambda: len(now := curve()) > len(early) and now)
        assert len(later) < 30 and later[: len(early)] == early

        with watching(tmp_path / "board", *page.take("shepherd tensorboard")[0], end=signal.SIGINT) as board:
            assert json.loads(page.run("shepherd result"))["accuracy"] > 0.8
            losses = curve()
            assert len(losses) == 30 and losses[-1] < losses[0] / 1.5
            assert [value for _, value in board.await_scalars("logs/valid", 30)] == pytest.approx(losses)

        (tidied,) = node.get("/v1/jobs", model="tickets-tidy").json()["jobs"]
        assert node.result(tidied["id"]) == {"train": 60, "valid": 15, "dropped": 4}
        stored = [each.object_name for each in minio.client.list_objects(s3.bucket, recursive=True)]
        data = (ROOT / "shepherd/examples/tickets-tidy/tickets.csv").read_bytes()
        assert data in (minio.client.get_object(s3.bucket, name).data for name in stored)

        snapshot = docker_client.images.get("tickets:1")
        digest = page.run("shepherd mirror").split()[1]
        assert snapshot.attrs["RepoDigests"] == [f"{main.host}/tickets@{digest}"]
        page.take("docker stop main-registry")
        main.stop()
        with locked("images"):
            for name in page.take("docker image rm")[0][2:]:
                docker_client.api.remove_image(name)
        with pytest.raises(docker.errors.ImageNotFound):
            docker_client.images.get(snapshot.id)

        page.run("shepherd deploy")
        assert docker_client.images.get(f"{fallback.host}/tickets@{digest}").id == snapshot.id
        teams = [json.loads(page.run("shepherd submit tickets "))["team"] for _ in range(3)]
        assert teams == ["billing", "delivery", "account"]
        assert page.lines == []
        assert node.get("/readyz").status_code == 200
        assert node.send("/v1/jobs", "2").status_code == 503

        fallback.stop()
        assert node.predict("1", data=b"Where is my parcel?").json()["team"] == "delivery"
