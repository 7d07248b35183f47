"""Classic clients, bare classic runners and real buckets."""

import gzip
import json
import socket
from datetime import datetime

import pytest

from tests.classic.rig import Bucket, ClassicNode, new_id
from tests.fixtures.node import storage_section, write_puppet
from tests.fixtures.support import free_port, until


@pytest.fixture(scope="module")
def node(tmp_path_factory, minio):
    node = ClassicNode(tmp_path_factory.mktemp("classic"))
    write_puppet(node.models / "puppet/1", "1")
    (node.folder / "key").write_text("open-sesame\n")
    files = {"stdout_file": str(node.folder / "logs/out"), "stderr_file": str(node.folder / "logs/err")}
    node.configure(
        storage={**storage_section(minio.settings()), "url": minio.address},
        sheep={
            "first_sheep": node.bare(port=free_port(), devices=["/dev/nvidia91", "/dev/nvidiactl"], **files),
            "gpu.2": node.bare(),
            "third": node.bare(port=free_port()),
        },
        models={
            "shout": {"attempts": 1, "secrets": {"KEY": str(node.folder / "key")}},
            "shout:1.10": {"preprocess": "shout:1"},
        },
    )
    try:
        yield node.start()
    finally:
        node.close()


def test_a_payload_becomes_a_result_and_a_bucket(node, minio):
    status = node.ready(job_id := node.begin("příliš", sheep_id="first_sheep"))
    moments = [status[key] for key in ("enqueued_at", "processing_started_at", "finished_at")]
    assert sorted(moments, key=lambda text: datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f")) == moments
    assert (status["status"], status["error_details"], len(status)) == ("done", None, 6)
    assert status["model"] == {"name": "shout", "version": "1"}

    bucket, shouted = Bucket(minio, job_id), "příliš".encode().upper()
    assert bucket.names() == {"inputs/input", "outputs/output", "outputs/about.json", "job_status.json"}
    assert bucket.status() == status == node.get(f"/jobs/{job_id}/status").json()
    assert bucket.get("outputs/output") == shouted == node.get(f"/jobs/{job_id}/result").content
    assert bucket.get("inputs/input") == "příliš".encode() == node.get(f"/jobs/{job_id}/input").content
    assert node.get(f"/jobs/{job_id}/result/about.json").headers["Content-Type"] == "application/json"
    for role in ("result", "input"):
        absent = node.get(f"/jobs/{job_id}/{role}/absent")
        assert (absent.status_code, list(absent.json())) == (404, ["message"])


def test_a_bare_runner_is_started_as_the_old_tool_did(node):
    job_id = node.finish("secret KEY", sheep_id="first_sheep")
    about = node.about(job_id)
    assert (about["config"], about["folder"]) == ("shout/1/config.yaml", str(node.models))
    assert about["port"] == node.config["sheep"]["first_sheep"]["port"]
    assert (about["CUDA_VISIBLE_DEVICES"], about["jobs"]) == ("91", [job_id])
    assert node.get(f"/jobs/{job_id}/result").text == "OPEN-SESAME"
    printed = {f"working on {job_id}", "it is [secret]", f"through with {job_id}"}
    assert set(node.job_log(job_id).splitlines()) == printed
    assert (node.folder / "logs/out").read_text().endswith(f"working on {job_id}\nit is [secret]\n")
    assert (node.folder / "logs/err").read_text().endswith(f"through with {job_id}\n")
    assert "the classic routes are open" in node.log()


def test_a_filled_bucket_is_the_input_and_a_finished_job_runs_again(node, minio):
    bucket = Bucket(minio, job_id := new_id())
    minio.client.make_bucket(job_id)
    for key, data in {
        "inputs/a/b c.txt": b"one",
        "inputs/empty": b"",
        "inputs/dir/": b"",
        "own": b"x",
    }.items():
        bucket.put(key, data)
    assert node.start_job(job_id, "payload").status_code == 409
    first = node.ready(node.begin("", job_id))
    assert (bucket.get("outputs/a/b c.txt"), bucket.get("outputs/empty")) == (b"ONE", b"")
    assert node.get(f"/jobs/{job_id}/input/a/b c.txt").content == b"one"
    earlier_files = Bucket(minio, node.config["storage"]["bucket"]).names()

    minio.client.remove_object(job_id, "inputs/a/b c.txt")
    bucket.put("inputs/input", b"two")
    assert node.start_job(job_id, "payload").status_code == 409
    second = node.ready(node.begin(None, job_id))
    assert second["enqueued_at"] > first["finished_at"]
    assert (bucket.status(), bucket.get("outputs/output"), bucket.get("own")) == (second, b"TWO", b"x")
    assert "outputs/a/b c.txt" not in bucket.names()
    assert earlier_files - Bucket(minio, node.config["storage"]["bucket"]).names()


def test_an_unfinished_job_shows_everywhere(node, minio, tmp_path):
    running = node.begin(f"await {tmp_path}/go", sheep_id="gpu.2")
    until(lambda: Bucket(minio, running).status()["status"] == "processing")
    queued = node.begin("later", version="1.10", sheep_id="gpu.2")
    assert Bucket(minio, queued).status() == node.get(f"/jobs/{queued}/status").json()
    assert Bucket(minio, queued).status()["status"] == "queued"
    reply = node.get(f"/jobs/{running}/result")
    assert (reply.status_code, reply.json()) == (202, {"ready": False})
    flock = node.get("/status").json()["sheep"]
    assert flock["gpu.2"] == {
        "running": True,
        "model": {"name": "shout", "version": "1"},
        "request": running,
    }
    assert list(flock) == ["first_sheep", "gpu.2", "third"]

    assert node.start_job(running).status_code == 200
    assert node.start_job(running, version="1.10").status_code == 409
    assert node.post(f"/v1/jobs/{queued}/cancel").status_code == 200
    cancelled = node.ready(queued)
    assert (cancelled["status"], cancelled["error_details"]["message"]) == (
        "failed",
        "The job was cancelled.",
    )
    assert Bucket(minio, queued).status() == cancelled
    (tmp_path / "go").touch()
    assert node.ready(running)["status"] == "done"
    assert node.job_log(running).count("working on") == 1
    assert node.get("/status").json()["sheep"]["gpu.2"]["request"] is None


def test_an_error_is_passed_on_and_partial_outputs_are_not(node, minio):
    status = node.ready(job_id := node.begin("raise no such thing"))
    assert status["error_details"] == {
        "message": "no such thing",
        "exception_type": "KeyError",
        "exception_traceback": "File model.py, line 7\n",
    }
    reply = node.get(f"/jobs/{job_id}/result")
    assert (reply.status_code, reply.json()) == (500, {"message": "no such thing"})
    bucket = Bucket(minio, job_id)
    assert (bucket.names(), bucket.status()) == ({"inputs/input", "job_status.json"}, status)


@pytest.mark.parametrize(
    ("payload", "name", "said"),
    [
        ("x", "absent", "There is no model `absent`"),
        ("x", "broken", "No module named emloop"),
        ("crash", "shout", "exited with code 3"),
    ],
)
def test_a_job_that_cannot_run_is_accepted_and_fails(node, minio, payload, name, said):
    status = node.ready(job_id := node.begin(payload, name=name, sheep_id="gpu.2"))
    assert status["status"] == "failed"
    assert said in str(status["error_details"])
    assert Bucket(minio, job_id).status() == status
    Bucket(minio, job_id).put("inputs/input", b"mended")
    node.finish(job_id=job_id, sheep_id="gpu.2")


def test_a_cancel_stops_a_runner_that_is_at_work(node, tmp_path):
    job_id = node.begin(f"await {tmp_path}/never", sheep_id="gpu.2")
    until(lambda: "working on" in node.job_log(job_id))
    node.post(f"/v1/jobs/{job_id}/cancel")
    node.ready(job_id)
    assert node.get(f"/jobs/{job_id}/result").status_code == 500
    node.finish("next", sheep_id="gpu.2")


def test_a_port_that_is_taken_is_reported(node):
    port = node.config["sheep"]["third"]["port"]
    node.post("/v1/sheep/third/drain")
    until(lambda: not node.get("/status").json()["sheep"]["third"]["running"])
    with until(lambda: listening(port)):
        node.post("/v1/sheep/third/resume")
        status = node.ready(node.begin("x", version="1.10", sheep_id="third"))
    assert f"cannot have port {port}" in status["error_details"]["message"]


def listening(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None


def test_classic_and_native_are_one_core(node):
    assert node.get(f"/jobs/{node.finish('x', name='puppet')}/result").json()["label"] == "1"
    assert node.predict(data=b"native", id="native-job").content == b"NATIVE"
    assert node.get("/jobs/native-job/status").json()["status"] == "done"
    assert node.start_job("native-job").status_code == 409


def test_a_version_is_text_and_inputs_outlast_preprocessing(node):
    job_id = new_id()
    body = f'{{"job_id": "{job_id}", "model": {{"name": "shout", "version": 1.10}}, "payload": "a"}}'
    assert node.request("POST", "/start-job", data=body).status_code == 200
    assert node.ready(job_id)["model"]["version"] == "1.10"
    assert node.get(f"/jobs/{job_id}/input").content == b"a"


def test_a_payload_may_take_tens_of_megabytes(node, minio):
    payload = "sheep " * 4_000_000
    job_id = node.finish(payload)
    assert Bucket(minio, job_id).get("outputs/output") == payload.upper().encode()


@pytest.mark.parametrize("route", ["status", "wait_ready", "result", "result/a", "input", "input/a"])
@pytest.mark.parametrize("job_id", ["absent", "no such id!"])
def test_an_unknown_job_is_400(node, route, job_id):
    reply = node.get(f"/jobs/{job_id}/{route}")
    assert (reply.status_code, reply.json()) == (400, {"message": f"Data for job `{job_id}` does not exist"})
    assert reply.headers["Content-Type"].startswith("application/json")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"job_id": None}, "`job_id` is required"),
        ({"job_id": "../up"}, "not a job id"),
        ({"job_id": "No_Bucket"}, "names the job's bucket"),
        ({"model": "shout"}, "`model` must be an object"),
        ({"model": {"name": "shout"}}, "`version` is required"),
        ({"model": {"name": "../shout", "version": "1"}}, "not a model name"),
        ({"sheep_id": "wolf"}, "no sheep `wolf`"),
        ({"payload": {"a": 1}}, "`payload` must be text"),
        ({"payload": "\ud800"}, "not a character"),
        ({"payload": ""}, "Data for job `refused` does not exist"),
    ],
)
def test_a_bad_request_is_400_and_leaves_nothing(node, minio, fields, said):
    good = {"job_id": "refused", "model": {"name": "shout", "version": "1"}, "payload": "x"}
    reply = node.post("/start-job", good | fields)
    assert reply.status_code == 400
    assert said in reply.json()["message"]
    assert not minio.client.bucket_exists("refused")


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b"{"])
def test_a_body_that_is_no_object_is_400(node, body):
    reply = node.request("POST", "/start-job", data=body)
    assert (reply.status_code, list(reply.json())) == (400, ["message"])


@pytest.mark.parametrize("payload", ["x", None])
def test_shepherds_own_bucket_is_never_a_jobs(node, payload):
    reply = node.start_job(node.config["storage"]["bucket"], payload)
    assert reply.status_code == 400
    assert "Shepherd's own bucket" in reply.json()["message"]


def test_any_page_may_use_the_classic_routes_and_no_others(node):
    page = {"Origin": "http://page.test"}
    asking = {
        **page,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    preflight = node.request("OPTIONS", "/start-job", headers=asking)
    assert (preflight.status_code, preflight.headers["Access-Control-Allow-Headers"]) == (200, "content-type")
    paths = {"/status": 200, f"/jobs/{node.finish('x')}/result": 200, "/jobs/absent/status": 400}
    paths[f"/jobs/{node.run()['id']}/result"] = 400
    for path, status in paths.items():
        reply = node.request("GET", path, headers=page)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, "*")
    for method in ("GET", "OPTIONS"):
        reply = node.request(method, "/v1/jobs", headers=asking)
        assert (reply.status_code, reply.headers.get("Access-Control-Allow-Origin")) == (403, None)


def test_a_gzip_request_is_inflated(node):
    job_id = new_id()
    body = json.dumps(
        {"job_id": job_id, "model": {"name": "shout", "version": "1"}, "payload": "zip"}
    ).encode()
    for data, status in ((gzip.compress(body)[:-9], 400), (gzip.compress(body), 200)):
        assert (
            node.request("POST", "/start-job", data=data, headers={"Content-Encoding": "gzip"}).status_code
            == status
        )
    node.ready(job_id)
    assert node.get(f"/jobs/{job_id}/result").content == b"ZIP"
