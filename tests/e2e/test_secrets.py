"""What a runner is given, and what it is kept from."""

import json
import os
from contextlib import suppress
from pathlib import Path

import pytest

from tests.fixtures.node import Node, on_both, on_docker
from tests.fixtures.support import until
from tests.runner.rig import write_model

SECRET = "hf_0nlyTheM0delKnows"
KEEPER = """
AT_IMPORT = os.environ.get("KEY")

def load(self):
    print("loading with", os.environ.get("KEY"))
    if (self.cache / "refuse").exists():
        raise RuntimeError(f"{self.AT_IMPORT} was refused")

def predict(self, job):
    return getattr(self, job.params["do"])(job)

def tell(self, job):
    return {
        "backwards": self.AT_IMPORT[::-1],
        "at_start": Path("/proc/self/environ").read_text() + Path("/proc/self/cmdline").read_text(),
    }

def blab(self, job):
    for letter in f"key={self.AT_IMPORT}; hf_":
        print(letter, end="", flush=True)
        time.sleep(0.002)
    raise ValueError(f"bad key {self.AT_IMPORT}")

def crash(self, job):
    print("dying with", self.AT_IMPORT)
    os._exit(3)

def look(self, job):
    (job.outputs / job.id).touch()
    (self.cache / f"{job.id}-is-here").touch()
    while not (self.cache / job.params.get("gate", "")).exists():
        time.sleep(0.005)
    return {
        "status": dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()),
        "visible": [path for path in job.params.get("paths", []) if os.path.exists(path)],
        "files": [path.name for path in Path("/run/shepherd").rglob("*") if path.is_file()],
        "environment": dict(os.environ),
    }
"""


@pytest.fixture(scope="module")
def keeper_image(build_model, tmp_path_factory):
    model = f"keeper-{os.getpid()}"
    build_model(write_model(tmp_path_factory.mktemp("images") / model / "1", KEEPER), model, "1")
    return model


@pytest.fixture
def node(request, tmp_path, kind):
    name = request.getfixturevalue("keeper_image") if kind == "docker" else "keeper"
    node = Node(tmp_path, name, {"OPS_TOKEN": "the-admins-token"})
    node.headers = {"Authorization": "Bearer the-admins-token"}
    write_model(node.models / name / "1", KEEPER)
    (tmp_path / "key").write_text(f"{SECRET}\n")
    yield node.configure(
        pools={"cpu": {"type": kind, "sheep": 2}},
        models={name: {"secrets": {"KEY": "key"}, "attempts": 1}},
        auth={"tokens": [{"name": "ops", "token": "$OPS_TOKEN", "role": "admin"}]},
    ).start()
    node.close()


def assert_nowhere(node):
    paths = ["/v1/jobs", "/v1/sheep/cpu-0/logs", "/v1/sheep/cpu-1/logs"]
    paths += [f"/v1/jobs/{job['id']}/logs" for job in node.get("/v1/jobs").json()["jobs"]]
    assert [path for path in paths if SECRET in node.get(path).text] == []
    assert SECRET not in node.log()
    for path in (Path(folder, name) for folder, _, names in os.walk(node.data) for name in names):
        with suppress(FileNotFoundError):  # The folder of a runner that has ended is being removed.
            assert not (path.is_file() and SECRET.encode() in path.read_bytes()), path


@on_both
def test_a_secret_reaches_the_model_and_shows_nowhere_else(node, kind, request):
    told = node.predict(do="tell").json()
    assert told["backwards"] == SECRET[::-1]
    assert SECRET not in told["at_start"] and "the-admins-token" not in told["at_start"]
    if kind == "docker":
        client = request.getfixturevalue("docker_client")
        (container,) = node.containers(client)
        assert SECRET not in json.dumps(client.api.inspect_container(container["Id"]))
        assert SECRET.encode() not in client.api.logs(container["Id"])

    blabbed = node.run(do="blab")
    assert blabbed["error"]["message"] == "ValueError: bad key [secret]"
    assert node.get(f"/v1/jobs/{blabbed['id']}/logs").text == "key=[secret]; hf_"
    assert "dying with [secret]" in node.run(do="crash")["error"]["traceback"]
    assert_nowhere(node)


def test_a_failed_load_does_not_show_the_secret(node):
    node.tell("refuse")
    assert "[secret] was refused" in node.run(do="tell")["error"]["message"]
    assert_nowhere(node)


def test_the_file_is_read_at_each_launch(node):
    node.run(do="crash")
    (node.folder / "key").write_bytes(b"changed\n\r\n")
    assert node.predict(do="tell").json()["backwards"] == "changed\n"[::-1]


def test_a_missing_file_fails_the_load_and_is_named(node):
    (node.folder / "key").unlink()
    error = node.run(do="tell")["error"]
    assert error["kind"] == "load"
    assert f"KEY cannot be read from {node.folder / 'key'}: No such file" in error["message"]


@on_docker
def test_a_container_has_no_privileges_and_sees_only_its_own_jobs(node):
    other = node.submit(do="look", params={"gate": "go"}, sheep="cpu-0", data=bytes(2**20))
    until(lambda: (node.cache / f"{other}-is-here").exists())
    paths = [str(path) for path in (node.data, node.folder / "key", Path("/var/run/docker.sock"))]
    seen = node.predict(do="look", params={"paths": paths}, sheep="cpu-1", id="mine").json()
    node.tell("go")

    assert {int(seen["status"][name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert seen["status"]["Uid"].split()[0] == str(os.getuid())
    assert seen["visible"] == []
    assert [name for name in seen["files"] if not name.endswith("-is-here")] == ["mine"]
    assert "OPS_TOKEN" not in seen["environment"]
