"""An HTTP server loads, parks, changes and ends as any version does."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from docker.types import Mount

from tests.e2e.test_node_in_container import DATA, BoxedNode
from tests.fixtures.docker import locked
from tests.fixtures.node import is_alive, storage_section
from tests.fixtures.servers import MIMIC, mimic
from tests.fixtures.support import until
from tests.fixtures.traffic import traffic
from tests.servers.rig import Servers

PARKS = {"sleep": "/sleep?level=1", "wake": "/wake_up"}
ON_A_GPU = {"gpus": [0]}


@pytest.fixture(params=["bare", "docker"])
def kind(request):
    return request.param


@pytest.fixture
def image(request, kind):
    return request.getfixturevalue("base_image") if kind == "docker" else None


def labelled(label, image=None, **keys):
    return mimic(image, {"LABEL": label}, **keys)


def test_a_server_that_cannot_load_says_why_with_its_log(herd, kind, image, tmp_path):
    (tmp_path / "key").write_text("hunter2-hunter2\n")
    causes = {"exit": "exited with code 3 while loading", "garbage": "GET /health is not HTTP"}
    if kind == "bare":
        causes["never"] = "15 s (`load_timeout`). GET /health answers 503: still"
        causes["deaf"] = "Nothing answers"
    models = {
        f"{load}:1": mimic(image, {"LOAD": load}, load_timeout=15 if load in ("never", "deaf") else 90)
        for load in causes
    }
    models |= {
        "*": {"secrets": {"KEY": str(tmp_path / "key")}},
        "absent": mimic(image, command="no-such-server"),
    }
    node = herd(models, {"type": kind, "sheep": 3})
    jobs = {load: node.send_job(load) for load in causes}
    for load, cause in causes.items():
        error = node.wait(jobs[load])["error"]
        assert error["kind"] == "load" and cause in error["message"]
        assert "loading the weights [secret]" in error["traceback"]
    assert "no-such-server" in node.end_of("absent")["error"]["traceback"]


def test_those_who_wait_for_a_server_are_told_what_it_answers(herd):
    node = herd({"never:1": mimic(env={"LOAD": "never"})})
    job_id = node.send_job("never")
    until(lambda: "is loading never:1. GET /health answers 503" in node.job(job_id)["waiting"]["detail"])


def test_on_a_gpu_a_server_is_parked_only_if_it_can_sleep_and_only_between_jobs(herd):
    models = {"naps:1": mimic(max_in_flight=2, **PARKS), "wakeful:1": mimic()}
    node = herd(models | {"restless:1": mimic(env={"SLEEP": "500"}, **PARKS)}, ON_A_GPU)
    held = node.keep_busy("naps", "go")
    urgent = node.send_job("wakeful", priority=5)
    until(lambda: node.job(urgent)["waiting"])
    node.open("naps", "go")
    first = {"naps": node.result(held)["pid"], "wakeful": node.result(urgent)["pid"]}
    first["restless"] = node.call("restless").json()["pid"]
    again = {model: node.call(model).json()["pid"] == pid for model, pid in first.items()}
    assert again == {"naps": True, "wakeful": False, "restless": False}
    events = [event[0] for event in node.seen("naps")]
    assert events == ["load", "start", "/sleep?level=1", "/wake_up", "start", "/sleep?level=1"]


def test_an_unused_server_is_stopped_awake_or_parked(herd):
    node = herd({"*": {"idle_timeout": 1}, "a:1": mimic(**PARKS), "b:1": mimic()})
    servers = [node.call(model).json()["pid"] for model in "ab"]
    until(lambda: not any(map(psutil.pid_exists, servers)))
    assert node.call("a").status_code == 200


def test_a_busy_server_has_crashed_only_if_it_stays_unready_and_a_gateway_caller_is_told_in_time(herd):
    node = herd({"sick:1": mimic(), "full:1": mimic()}, {"sheep": 2})
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(node.post, "/v1/chat/completions", {"model": "full", "busy": True})
        job = node.end_of("sick", {"do": "sicken"})
        assert job["state"] == "done" and "no longer ready" in json.dumps(job["history"])
        reply = asked.result()
    assert (reply.status_code, reply.json(), reply.headers["Retry-After"]) == (
        503,
        {"error": "too busy"},
        "1",
    )
    assert (len(node.seen("sick", "load")), len(node.seen("full", "load"))) == (2, 1)


def test_queued_jobs_go_by_priority_and_outlast_a_killed_node_whose_server_does_not(
    herd, kind, image, request
):
    node = herd({"app:1": mimic(image)}, {"type": kind})
    held = node.keep_busy("app", "go")
    low, high = node.send_job("app"), node.send_job("app", priority=1)
    children = node.children()
    node.stop(signal.SIGKILL)
    until(lambda: not any(map(is_alive, children)))
    assert kind == "bare" or not node.containers(request.getfixturevalue("docker_client"))
    node.open("app", "go")
    node.start()
    assert [node.wait(job)["state"] for job in (held, low, high)] == ["done"] * 3
    assert node.seen("app", "start") == [held, high, held, low]


def test_versions_are_added_deployed_rolled_back_and_edited_with_no_failed_request(herd, kind, image):
    models = {"app": {"max_in_flight": 4}, "app:1": labelled("one", image)}
    node = herd(models, {"type": kind, "sheep": 2})
    node.model = "app"

    def reload(**entries):
        models.update({f"app:{version[1:]}": entry for version, entry in entries.items()})
        assert node.configure(models=models).post("/v1/reload").status_code == 200

    def label():
        return node.call("app").json()["label"]

    first = node.end_of("app")["revision"]
    with traffic(node, None) as flow:
        reload(v2=labelled("two", image), v3=mimic(image, {"LOAD": "exit"}))
        assert node.deploy("3").status_code >= 400 and label() == "one"
        assert node.deploy("2", weight=50).ok
        until(lambda: flow.labels() == {"one", "two"})
        assert node.deploy("2").ok and label() == "two"
        while node.aliases() != {"default": {"1": 100}}:
            assert node.roll_back().ok
        assert label() == "one"
        reload(v1=labelled("edited", image))
        until(lambda: label() == "edited")
    assert node.end_of("app")["revision"] not in (first, None)


def test_images_are_found_by_name_or_followed_by_an_entry(herd, docker_client, base_image):
    name, made = f"served-{os.getpid()}", []

    def build(label):
        source = docker_client.containers.create(base_image, ["python3", str(MIMIC), "0.0.0.0", "8000"])
        made.append(source.commit(name, "1", changes=[f"ENV LABEL={label}", "USER 4321"]))
        source.remove()

    plain = {key: value for key, value in mimic(base_image).items() if key not in ("image", "command")}
    try:
        build("old")
        node = herd({name: plain, "entry:1": {**plain, "image": f"{name}:1"}}, {"type": "docker"})
        before = [node.end_of(model) for model in (name, "entry")]
        assert [node.result(job["id"])["label"] for job in before] == ["old", "old"]
        build("new")
        until(lambda: node.call("entry").json()["label"] == "new")
        assert node.end_of("entry")["revision"] != before[1]["revision"]
        node.close()
    finally:
        for each in made:
            with locked("images"):
                each.remove(force=True, noprune=True)


def test_a_node_takes_jobs_for_an_entry_that_only_another_node_has(herd, database_url, s3):
    shared = {"database": database_url, "storage": storage_section(s3)}
    front = herd({}, node="front", **shared)
    barn = herd({"app:1": mimic(served_name="real", max_in_flight=2)}, node="barn", **shared)
    until(lambda: front.get("/v1/models").json()["models"])
    assert front.call("app", path="/v1/x").json()["path"] == "/v1/x"
    assert front.call("app", path="/health").json()["code"] == "path_not_allowed"
    assert '"real"' in front.post("/v1/embeddings", {"model": "app:1"}).json()["body"]
    job = front.send_job("app", {"gate": "never"})
    until(lambda: job in barn.seen("app", "start"))
    front.post(f"/v1/jobs/{job}/cancel")
    until(lambda: job in barn.seen("app", "hangup"))


def test_a_node_in_a_container_reaches_a_server_in_another(tmp_path, docker_client, base_image):
    name, mounts = f"boxed-server-{os.getpid()}", [Mount(DATA, None), Mount("/links", None)]
    start = ("serve", "--host", "0.0.0.0")
    node = BoxedNode(tmp_path / "etc", name, docker_client, base_image, mounts, {"TMPDIR": "/links"}, start)
    try:
        models = {f"{name}:1": labelled("boxed", base_image)}
        node.configure(auth="none", pools={"cpu": {"type": "docker"}}, models=models).start()
        assert node.predict().json()["label"] == "boxed"
        assert [runner["Ports"] for runner in node.runners()] == [[]]
    finally:
        node.close()


def test_check_starts_each_entry_that_it_safely_can(tmp_path, base_image):
    models = {
        "good:1": mimic(),
        "boxed:1": mimic(base_image),
        "broken:1": mimic(env={"LOAD": "exit"}),
        "absent:1": mimic(command="no-such-server"),
        "unpulled:1": mimic("127.0.0.1:1/unpulled"),
        "large:1": mimic(env={"LOAD": "exit"}, pools=["gpu"]),
    }
    pools = {"cpu": {"type": "bare"}, "docker": {"type": "docker"}, "gpu": {"type": "bare", **ON_A_GPU}}
    config = Servers(tmp_path).configure(pools=pools, models=models).folder / "config.yaml"
    command = [sys.executable, "-m", "shepherd", "check", "-c", config, "--json"]
    done = subprocess.run(command, capture_output=True, timeout=120)
    checks = json.loads(done.stdout)["checks"]
    found = {each["detail"].partition(":")[0]: each for each in checks[::-1] if each["part"] == "servers"}
    assert "absent:1 is not told where to listen" in done.stdout.decode()
    for name, verdict, words in [
        ("good", "ok", "gets ready on cpu-0"),
        ("boxed", "ok", "gets ready on docker-0"),
        ("broken", "failed", "no such weights"),
        ("absent", "failed", "no program `no-such-server`"),
        ("unpulled", "warning", "--start"),
        ("large", "ok", "--start"),
    ]:
        assert found[name]["verdict"] == verdict and words in found[name]["detail"]
    assert done.returncode == 1 and "models_dir" not in {each["part"] for each in checks}
    assert list(tmp_path.iterdir()) == [config]
