"""A task's container: what it is given, what is taken from it, and how its ends are told apart."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from shepherd.sheep.runners.task.usage import Meter
from tests.fixtures.support import until
from tests.tasks.rig import SECRET, graph, writing_graphs

MiB = 2**20
HYPERDOCK = """
import json, os
params = json.load(open("/hyperdock/params.json"))
open("/hyperdock/out/where", "w").write(os.getcwd())
json.dump(params["a"] + params["b"], open("/hyperdock/loss.json", "w"))
"""


@pytest.fixture(scope="module")
def node(start, variant):
    versions = {
        "plain": {},
        "furnished": {"env": {"COLOUR": "black"}, "secrets": {"TOKEN": "secret"}, "shm_size": "32MiB"},
        "small": {"memory": "48MiB"},
        "archived": {"archive": "/run", "secrets": {"TOKEN": "secret"}},
        "misarchived": {"archive": "/made"},
        "fuse": {"capabilities": ["SYS_ADMIN"], "devices": ["/dev/null:/dev/lent"], "runtime": "runc"},
        "no-runtime": {"runtime": "absent"},
        "no-device": {"devices": ["/dev/absent"]},
        "no-user": {},
        "hyperdock": {"workdir": "/hyperdock", "command": None},
    }
    with start(versions, allow_privileged=True, limits={"output_size": "8MiB"}) as node:
        variant("hyperdock", Cmd=["python3", "-c", HYPERDOCK], WorkingDir="/usr", User="1234")
        variant("no-user", User="absent")
        yield node


def test_a_task_gets_its_files_and_leaves_its_outputs_in_a_container_that_is_then_gone(node, docker_client):
    code = """
        gate("go")
        (out / "deep").mkdir()
        (out / "deep/copy").write_bytes((job / "in/a/large").read_bytes())
        (out / "link").symlink_to("/etc/hostname")
        (out / "folder").symlink_to("/etc")
        os.mkfifo(out / "pipe")
        ballast = b"x" * 64 * 2**20
        while time.process_time() < 0.3:
            pass
        print("trained")
        print("warned", file=sys.stderr)
        result({"text": Path("in/small").read_text(), "user": os.getuid()})
    """
    job_id = node.begin(code, files={"small": b"wool", "a/large": b"x" * MiB})
    node.reach(job_id, "go")  # A task that ends before the node has found its cgroup is not measured.
    node.open(job_id, "go")
    job = node.wait(job_id)
    assert job["state"] == "done", job
    assert node.outputs(job) == {"deep/copy": b"x" * MiB, "output": b'{"text": "wool", "user": 0}'}
    assert node.get(f"/v1/jobs/{job['id']}/result").headers["Content-Type"] == "application/json"
    assert sorted(node.logs(job["id"]).splitlines()) == ["at go", "trained", "warned"]
    assert (job["container"]["exit_code"], job["container"]["oom_killed"]) == (0, False)
    assert 64 * MiB <= job["container"]["peak_memory"] < 200 * MiB
    assert 0.25 <= job["container"]["cpu_seconds"] < 2
    assert node.get(f"/v1/jobs/{job['id']}/graphs").json() == []
    assert node.containers(docker_client) == []
    until(lambda: not node.litter())


def test_secrets_are_files_that_are_read_anew_and_shown_nowhere(node, docker_client):
    code = """
        token = Path("/run/secrets/TOKEN").read_text()
        print("the token is", token.strip())
        gate("go")
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
        shm = os.statvfs("/dev/shm")
        result([
            token[::-1], os.environ["COLOUR"], os.access("/gates", os.W_OK), shm.f_blocks * shm.f_frsize,
            status["NoNewPrivs"], int(status["CapEff"], 16) >> 21 & 1,
        ])
    """
    job = node.begin(code, "furnished")
    node.reach(job, "go")
    (container,) = node.containers(docker_client)
    assert SECRET not in json.dumps(docker_client.api.inspect_container(container["Id"]))
    node.open(job, "go")
    assert node.result(job) == [f"{SECRET}\n"[::-1], "black", False, 32 * MiB, "1", 0]
    assert node.logs(job) == "the token is [secret]\nat go\n"

    node.secret.write_text("rotated-value")
    job = node.do('sys.exit(Path("/run/secrets/TOKEN").read_text().upper() + " rotated-value")', "furnished")
    assert job["error"]["traceback"] == node.logs(job["id"]) == "ROTATED-VALUE [secret]\n"


def test_allowed_capabilities_and_devices_reach_the_container(node):
    code = """
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
        result([int(status["CapEff"], 16) >> 21 & 1, Path("/dev/lent").is_char_device()])
    """
    assert node.result(node.begin(code, "fuse")) == [1, True]


@pytest.mark.parametrize("version", ["no-runtime", "no-device", "no-user"])
def test_what_docker_refuses_fails_the_job_with_the_cause(node, version):
    error = node.do("", version)["error"]
    assert (error["kind"], "absent" in error["message"]) == ("load", True)


def test_an_image_for_hyperdock_runs_unchanged_and_another_task_takes_its_outputs(node):
    job = node.run("hyperdock", params={"a": 1, "b": 2})
    assert node.outputs(job) == {"output": b"3", "where": b"/usr"}
    code = 'result({file.name: file.read_text() for file in (job / "in").iterdir()})'
    assert node.result(node.begin(code, after=job["id"])) == {"input": "3", "where": "/usr"}


def test_a_non_zero_exit_fails_the_job_at_once_and_keeps_what_it_left(node):
    assert node.do("")["state"] == "done"
    loads = node.loads()
    for _ in range(3):  # Enough failures in a row to have a model's runner replaced.
        job = node.do('(out / "half").write_text("way"); print("diverged"); sys.exit(3)')
    assert (job["state"], job["attempts"], job["container"]["exit_code"]) == ("failed", 1, 3)
    assert job["error"] == {
        "kind": "model",
        "message": "The task exited with code 3.",
        "traceback": "diverged\n",
    }
    assert (node.outputs(job), node.logs(job["id"])) == ({"half": b"way"}, "diverged\n")
    assert node.post(f"/v1/jobs/{job['id']}/retry").json()["outputs"] == []
    assert node.outputs(node.wait(job["id"])) == {"half": b"way"}
    assert node.loads() == loads


def test_running_out_of_memory_names_the_limit(node):
    job = node.do('(out / "early").touch(); ballast = b"x" * 2**28', "small")
    assert (job["error"]["kind"], job["container"]["oom_killed"], job["attempts"]) == ("oom", True, 1)
    assert "48" in job["error"]["message"]
    assert node.outputs(job) == {"early": b""}


def test_a_timeout_lets_the_task_save_and_then_kills_it(node, docker_client):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: (out / "checkpoint").write_text("saved"))
        gate("never")
    """
    job = node.do(code, timeout=6)
    assert (job["error"]["kind"], job["container"]["exit_code"]) == ("timeout", 137)
    assert node.outputs(job) == {"checkpoint": b"saved"}
    assert node.containers(docker_client) == []


def test_a_cancelled_task_keeps_its_outputs_and_graphs(node, docker_client):
    code = f"""
        def save(*_):
            (out / "checkpoint").write_text("saved")
            print("saving")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        {writing_graphs(graph([1]))}
        gate("never")
    """
    job = node.begin(code)
    node.reach(job, "never")
    assert node.post(f"/v1/jobs/{job}/cancel").json()["state"] == "cancelled"
    until(lambda: node.job(job)["outputs"])
    assert (node.job(job)["state"], node.outputs(node.job(job))) == ("cancelled", {"checkpoint": b"saved"})
    assert node.logs(job) == "at never\nsaving\n"
    assert node.job(job)["container"]["exit_code"] == 0
    assert node.get(f"/v1/jobs/{job}/graphs").json() == [graph([1])]
    assert node.containers(docker_client) == []


@pytest.mark.parametrize("how", ["kill", "stop", "remove"])
def test_a_container_that_is_ended_from_outside_means_another_attempt(node, docker_client, how):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        (out / os.environ["SHEPHERD_ATTEMPT"]).touch()
        if os.environ["SHEPHERD_ATTEMPT"] == "1":
            gate("never")
    """
    job = node.begin(code)
    node.reach(job, "never")
    first_run = node.get(f"/v1/jobs/{job}/out").json()["run"]
    container = docker_client.containers.get(node.containers(docker_client)[0]["Id"])
    container.remove(force=True) if how == "remove" else getattr(container, how)()
    job = node.wait(job)
    assert (job["state"], job["attempts"], node.outputs(job)) == ("done", 2, {"2": b""})
    assert node.get(f"/v1/jobs/{job['id']}/out").json()["run"] != first_run


def test_the_cgroup_gives_the_usage_also_on_a_python_without_pidfd_open(node, docker_client, monkeypatch):
    monkeypatch.delattr("os.pidfd_open", raising=False)
    monkeypatch.setattr(Meter, "watch_engine", lambda *_: pytest.fail("It fell back on the engine."))
    job = node.begin('gate("go"); ballast = b"x" * 2**26; gate("end")')
    node.reach(job, "go")
    meter = Meter(node.containers(docker_client)[0]["Id"])
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(meter.run, docker_client)
        try:
            until(lambda: meter.usage.peak_memory or watching.done())
            node.open(job, "go")
            until(lambda: watching.done() or meter.usage.peak_memory >= 64 * MiB)
            assert not watching.done(), watching.exception()
        finally:
            node.open(job, "go")
            node.open(job, "end")
    assert node.wait(job)["state"] == "done"


def test_the_engine_gives_the_usage_to_a_node_that_cannot_see_the_cgroup(node, docker_client):
    job = node.begin('ballast = b"x" * 2**26; gate("go")')
    node.reach(job, "go")
    meter = Meter(node.containers(docker_client)[0]["Id"])
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(meter.watch_engine, docker_client)
        until(lambda: meter.usage.peak_memory or watching.done())
        node.open(job, "go")
        watching.result()
    exact = node.wait(job)["container"]
    assert 64 * MiB <= meter.usage.peak_memory <= exact["peak_memory"] + 8 * MiB
    assert 0 < meter.usage.cpu_seconds <= exact["cpu_seconds"] + 0.1


def test_a_flood_of_output_arrives_whole(node):
    job = node.do('sys.stdout.write("".join(f"{n}\\n" for n in range(30_000)) + "no newline")')
    assert node.logs(job["id"]) == "".join(f"{n}\n" for n in range(30_000)) + "no newline"


def test_an_archive_holds_its_path_and_no_secret(node):
    job = node.do('Path("/run/weights").write_bytes(b"w" * 2**21)', "archived")
    with tarfile.open(fileobj=io.BytesIO(node.outputs(job)["archive.tar"])) as tar:
        assert tar.extractfile("run/weights").read() == b"w" * 2 * MiB
        assert [name for name in tar.getnames() if "secrets" in name] == ["run/secrets"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [("", "no such path"), ('Path("/made").write_bytes(bytes(2**23))', "limits.output_size")],
)
def test_an_archive_that_cannot_be_made_fails_the_job_and_keeps_its_outputs(node, code, cause):
    job = node.do(f"result(0.5); {code}", "misarchived")
    assert (job["state"], job["container"]["exit_code"]) == ("failed", 0)
    assert "/made could not be archived" in job["error"]["message"]
    assert cause in job["error"]["message"]
    assert node.outputs(job) == {"output": b"0.5"}
