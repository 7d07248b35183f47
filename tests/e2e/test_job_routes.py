"""Jobs over HTTP, as a caller sees them, with each kind of storage."""

import gzip
import hashlib
import json
import random
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import pytest

from tests.fixtures.node import Node, storage_section, write_puppet
from tests.fixtures.support import until

SIZES = [0, 100, 64 * 1024, 600 * 1024, 11 * 2**20]


@pytest.fixture(scope="module", params=["folder", "s3"])
def node(request, tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node")).configure(node="barn", limits={"input_size": "12MiB"})
    for version in ("1", "1.9", "1.10"):
        write_puppet(node.models / "puppet" / version, version)
    if request.param == "s3":
        minio = request.getfixturevalue("minio")
        s3 = minio.settings()
        node.configure(storage=storage_section(s3))
        node.stored_files = lambda: [
            o.object_name
            for o in minio.client.list_objects(s3.bucket, recursive=True)
            if ".mark" not in o.object_name
        ]
    node.start().run()
    yield node
    node.close()


def noise(size):
    return random.Random(size).randbytes(size)


def assert_problem(reply, status, code, words=""):
    assert reply.headers["Content-Type"].startswith("application/problem+json")
    assert (reply.status_code, reply.json()["status"], reply.json()["code"]) == (status, status, code)
    assert words in reply.json()["detail"]


def test_a_job_is_accepted_runs_and_tells_its_story(node):
    reply = node.request(
        "POST",
        "/v1/jobs",
        params={"model": "puppet:1", "params": '{"do": "echo"}', "priority": 5},
        data=b"hello",
        headers={"Content-Type": "text/plain"},
    )
    assert (reply.status_code, reply.headers["Location"]) == (202, f"/v1/jobs/{reply.json()['id']}")

    job = node.wait(reply.json()["id"])
    times = [job.pop(name) for name in ("created_at", "started_at", "finished_at")]
    assert times == sorted(times)
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", time) for time in times)
    assert re.fullmatch(r"sha256:[0-9a-f]{64}", job.pop("revision"))
    assert job.pop("sheep_seconds") > 0
    assert job == {
        "id": reply.json()["id"],
        "model": "puppet",
        "version": "1",
        "state": "done",
        "owner": None,
        "group": None,
        "name": None,
        "from": None,
        "to": None,
        "expires_at": None,
        "priority": 5,
        "params": {"do": "echo"},
        "after": None,
        "snapshot": None,
        "container": None,
        "attempts": 1,
        "node": "barn",
        "sheep": "cpu-0",
        "progress": None,
        "waiting": None,
        "waited": job["waited"],
        "inputs": [{"name": "input", "size": 5, "content_type": "text/plain"}],
        "outputs": [{"name": "output", "size": 5, "content_type": "application/octet-stream"}],
        "error": None,
        "history": [
            {"state": "queued", "at": times[0], "sheep": None, "reason": None},
            {"state": "running", "at": times[1], "sheep": "cpu-0", "reason": None},
            {"state": "done", "at": times[2], "sheep": "cpu-0", "reason": None},
        ],
    }


@pytest.mark.parametrize("size", SIZES)
def test_bytes_of_any_size_come_back_as_they_were_sent(node, size):
    data = noise(size)
    reply = node.predict(do="echo", data=data)
    assert (reply.status_code, reply.content, reply.headers["Shepherd-Model"]) == (200, data, "puppet:1")
    for path in ("result", "inputs/input", "outputs/output"):
        assert node.get(f"/v1/jobs/{reply.headers['Shepherd-Job']}/{path}").content == data


@pytest.mark.parametrize(
    "how",
    [
        ["--data-binary", "@-"],
        ["--data-binary", "@-", "-H", "Transfer-Encoding: chunked"],
        ["--data-binary", "@-", "-H", "Content-Encoding: gzip"],
        ["--data-binary", "@-", "-H", "Expect: 100-continue"],
        ["-F", "file=@-;filename=../photo.jpg"],
        ["-F", "input=<-"],
    ],
)
def test_the_model_gets_exactly_what_curl_sent(node, how):
    data = gzip.compress(b"a=1&b=%20\xff\r\n--" * 1000)
    url = f"{node.url}/v1/predict?model=puppet:1&params={quote(json.dumps({'do': 'echo'}))}"
    assert subprocess.run(["curl", "-sSf", *how, url], input=data, capture_output=True).stdout == data


def test_each_part_is_an_input_and_each_file_left_is_an_output(node):
    files = {"a.txt": b"small", "deep/er/žluť 100%.bin": noise(700_000), "empty": b"", "<b>?#.html": b"<p>"}
    parts = {name: ("ignored", data) for name, data in files.items()}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert node.predict(do="digests", files=parts).json() == digests

    job = node.run(do="copy", files=parts)
    assert {file["name"] for file in job["outputs"]} == {*files, "output"}
    for name, data in {**files, "output": b"copied"}.items():
        assert node.get(f"/v1/jobs/{job['id']}/outputs/{quote(name)}").content == data
    page = node.get(f"/v1/jobs/{job['id']}/outputs/{quote('<b>?#.html')}")
    assert page.headers["Content-Type"] == "text/html"
    assert page.headers["Content-Security-Policy"].startswith("sandbox")


@pytest.mark.parametrize("size", [100, 700_000])
def test_files_are_served_by_range(node, size):
    data = noise(size)
    path = f"/v1/jobs/{node.run(do='echo', data=data)['id']}/outputs/output"
    for wanted, part in {
        "10-19": data[10:20],
        "90-": data[90:],
        "-7": data[-7:],
        "5-9999999": data[5:],
    }.items():
        reply = node.request("GET", path, headers={"Range": f"bytes={wanted}"})
        assert (reply.status_code, reply.content) == (206, part)
    assert reply.headers["Content-Range"] == f"bytes 5-{size - 1}/{size}"
    assert_problem(node.request("GET", path, headers={"Range": f"bytes={size}-"}), 416, "bad_range")
    assert node.request("HEAD", path).headers["Content-Length"] == str(size)


def test_the_result_says_how_the_job_ended(node):
    assert node.predict(do="nothing").status_code == 204
    assert_problem(node.predict(do="reject"), 422, "bad_input", "that is not a picture")
    failed = node.predict(do="fail")
    assert_problem(failed, 424, "job_failed", "no good")
    assert failed.json()["job"]["id"] == failed.headers["Shepherd-Job"]
    assert node.send("/v1/jobs", wait=100).status_code == 200


def test_an_unfinished_job_has_a_live_log_and_no_result(node):
    job = node.hold(gate="unfinished")
    until(lambda: node.get(f"/v1/jobs/{job}/logs").text == "waiting for unfinished\n")
    pending = node.get(f"/v1/jobs/{job}/result", wait=0.05)
    assert (pending.status_code, pending.json()["state"]) == (202, "running")
    behind = node.predict(wait=0.05)
    assert behind.status_code == 202
    until(lambda: (node.job(behind.json()["id"])["waiting"] or {}).get("reason") == "busy")
    assert_problem(node.request("DELETE", f"/v1/jobs/{job}"), 409, "not_final")
    node.tell("unfinished")
    assert node.wait(behind.json()["id"])["state"] == "done"


def test_a_queued_job_can_be_cancelled_or_expire_and_then_be_retried(node):
    running = node.hold(gate="control")
    cancelled, expired = node.submit(), node.submit(expires=0.1)
    reply = node.post(f"/v1/jobs/{cancelled}/cancel")
    assert (reply.status_code, reply.json()["state"]) == (200, "cancelled")
    assert_problem(node.get(f"/v1/jobs/{cancelled}/result"), 409, "job_cancelled")
    assert node.wait(expired)["error"]["kind"] == "expired"
    assert_problem(node.post(f"/v1/jobs/{running}/retry"), 409, "not_retryable")

    reply = node.post(f"/v1/jobs/{cancelled}/retry")
    assert (reply.status_code, reply.json()["state"]) == (200, "queued")
    node.tell("control")
    assert node.wait(cancelled)["state"] == "done"
    assert_problem(node.post(f"/v1/jobs/{cancelled}/cancel"), 409, "already_final")
    for action in ("cancel", "retry"):
        assert_problem(node.post(f"/v1/jobs/nobody/{action}"), 404, "unknown_job")


def test_each_job_has_its_own_log(node):
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: node.run(do="say")["id"], range(24)))
    for job in jobs:
        assert node.get(f"/v1/jobs/{job}/logs").text == f"out {job}\nerr {job}\nchild {job}\n"
    assert node.get(f"/v1/jobs/{job}/logs", tail=2).text == f"err {job}\nchild {job}\n"
    assert f"out {job}" in node.get("/v1/sheep/cpu-0/logs").text
    lines = node.get("/v1/sheep/cpu-0/logs").text.splitlines(keepends=True)
    for tail, wanted in ((0, []), (2, lines[-2:]), (len(lines) + 1, lines)):
        assert node.get("/v1/sheep/cpu-0/logs", tail=tail).text == "".join(wanted)


@pytest.mark.parametrize("size", [10, 700_000])
def test_the_same_request_again_is_the_same_job_even_at_the_same_moment(node, size):
    files, options = len(node.stored_files()), {"id": f"mine-{size}", "data": noise(size), "do": "nothing"}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: node.send("/v1/jobs", **options), range(8)))
    assert sorted(reply.status_code for reply in replies) == [200] * 7 + [202]
    assert node.predict(**options).status_code == 204
    assert node.starts().count(options["id"]) == 1
    for other in ({"data": b"other"}, {"priority": 1}, {"version": "1.9"}, {"do": "echo"}, {"timeout": 5}):
        assert_problem(node.send("/v1/jobs", **{**options, **other}), 409, "id_in_use")
    until(lambda: len(node.stored_files()) <= files + 1)


def test_deleting_a_job_removes_its_files_and_frees_its_id(node):
    before = set(node.stored_files())
    node.run(do="echo", data=noise(100_000), id="doomed")
    assert len(set(node.stored_files()) - before) == 2
    assert node.request("DELETE", "/v1/jobs/doomed").status_code == 204
    assert set(node.stored_files()) <= before
    assert_problem(node.get("/v1/jobs/doomed"), 404, "unknown_job")
    assert node.predict(do="echo", data=b"new", id="doomed").content == b"new"


def test_jobs_are_listed_newest_first_in_pages(node):
    jobs = [node.run("1.10", do)["id"] for do in (None, "reject", None, None, None)]
    listed, cursor = [], None
    for _ in range(3):
        page = node.get("/v1/jobs", model="puppet:1.10", limit=2, cursor=cursor).json()
        listed, cursor = listed + [job["id"] for job in page["jobs"]], page["next"]
    assert (listed, cursor) == (jobs[::-1], None)
    assert node.get("/v1/jobs", model="puppet", state="failed").json()["jobs"][0]["id"] == jobs[1]


def test_the_node_describes_itself(node):
    assert node.get("/healthz").ok and node.get("/readyz").ok
    (model,) = node.get("/v1/models").json()["models"]
    assert model == {"name": "puppet", "versions": ["1", "1.9", "1.10"], "aliases": {}, "queued": 0}
    node.run()
    (sheep,) = node.sheep()
    expected = {
        "id": "cpu-0",
        "node": "barn",
        "pool": "cpu",
        "gpus": [],
        "state": "idle",
        "model": "puppet:1",
    }
    assert sheep.items() >= expected.items()


def test_parameters_are_plain_data(node):
    params = {"do": "params", "text": "'; DROP TABLE jobs; --\0<b>\u2028\udc80" + "x" * 10_000, "n": 2**70}
    assert node.run(params=params)["params"] == params
    del params["text"]
    assert node.predict(params=params).json() == params


@pytest.mark.parametrize(
    ("query", "status", "code", "words"),
    [
        ({"model": None}, 400, "malformed", "?model=NAME"),
        ({"model": "../puppet"}, 400, "malformed", "not a model name"),
        ({"model": "puppet\n"}, 400, "malformed", "not a model name"),
        ({"model": "puppet:.."}, 400, "malformed", "not a valid version"),
        ({"model": "x" * 10_000}, 400, "malformed", "not a model name"),
        ({"model": "poppet"}, 404, "unknown_model", "the models are puppet"),
        ({"model": "puppet:1.1"}, 404, "unknown_version", "it has 1, 1.9, 1.10"),
        ({"model": "puppet@beta"}, 404, "unknown_alias", "it has default"),
        ({"id": "a/b"}, 400, "malformed", "not a job id"),
        ({"id": "a\0"}, 400, "malformed", "not a job id"),
        ({"id": "x" * 10_000}, 400, "malformed", "not a job id"),
        ({"params": "[1]"}, 400, "malformed", "JSON object"),
        ({"params": '{"a": NaN}'}, 400, "malformed", "strict JSON"),
        ({"params": '{"a": 1e999}'}, 400, "malformed", "strict JSON"),
        ({"params": '{"a":' * 65 + "1" + "}" * 65}, 400, "malformed", "nested 64 deep"),
        ({"params": "[" * 20_000}, 400, "malformed", "nested 64 deep"),
        ({"params": "x" * 70_000}, 413, "too_large", "65536 bytes"),
        ({"priority": "1001"}, 400, "malformed", "from -1000 to 1000"),
        ({"timeout": "0"}, 400, "malformed", "more than 0"),
        ({"expires": "0"}, 400, "malformed", "more than 0"),
        ({"expires": "soon"}, 400, "malformed", "number of seconds"),
        ({"wait": "nan"}, 400, "malformed", "number of seconds"),
        ({"priorty": "1"}, 400, "malformed", "Did you mean `priority`?"),
        ({"priority": ["1", "2"]}, 400, "malformed", "more than once"),
        ({"pool": "gpu"}, 422, "unschedulable", "pinned to pool gpu"),
        ({"sheep": "cpu-7"}, 422, "unschedulable", "pinned to sheep cpu-7"),
    ],
)
def test_a_bad_request_gets_the_cause_and_makes_no_job(node, query, status, code, words):
    newest = node.get("/v1/jobs", limit=1).json()["jobs"][0]["id"]
    assert_problem(node.post("/v1/jobs", **{"model": "puppet:1", **query}), status, code, words)
    assert node.get("/v1/jobs", limit=1).json()["jobs"][0]["id"] == newest


@pytest.mark.parametrize(
    "names", [["../up"], ["a//b"], ["x" * 256], ["/abs"], ["a", "a/b"], ["a", "a", "a/file"], [""]]
)
def test_an_input_name_must_be_a_file_of_its_own_inside_the_job(node, names):
    reply = node.send("/v1/jobs", files=[(name, ("file", b"data")) for name in names])
    assert_problem(reply, 400, "malformed")


def test_several_files_in_one_field_arrive_as_a_folder(node):
    def send(*filenames, **options):
        files = [("one", ("x.jpg", b"x")), *(("data", (name, bytes(n))) for n, name in enumerate(filenames))]
        return node.send("/v1/jobs", do="digests", files=files, **options)

    job = send("a.jpg", "b.jpg", "a.jpg", id="pictures").json()
    sizes = {file["name"]: file["size"] for file in job["inputs"]}
    assert sizes == {"one": 1, "data/a.jpg": 0, "data/b.jpg": 1, "data/a-2.jpg": 2}
    assert node.result("pictures").keys() == sizes.keys()
    assert send("a.jpg", "b.jpg", "a.jpg", id="pictures").status_code == 200
    assert_problem(send("c.jpg", "b.jpg", "a.jpg", id="pictures"), 409, "id_in_use")
    assert_problem(send("../a.jpg", "b.jpg"), 400, "malformed", "relative path")
    assert_problem(send("a.jpg", "../b.jpg"), 400, "malformed", "relative path")
    assert_problem(send(None, None), 400, "malformed", "twice")


def test_other_mistakes_are_problems_too(node):
    job = node.run()["id"]
    assert_problem(node.get("/v2/jobs"), 404, "unknown_route")
    assert_problem(node.request("PUT", "/v1/jobs"), 405, "method_not_allowed")
    assert_problem(node.get(f"/v1/jobs/{job}/outputs/..%2F..%2Fledger.db"), 404, "unknown_file", "`output`")
    assert_problem(node.get("/v1/jobs", state="finished"), 400, "malformed", "queued, running")
    assert_problem(node.get("/v1/jobs", cursor="' OR 1"), 400, "malformed", "not a cursor")
    assert_problem(node.get("/v1/sheep/gpu-0/logs"), 404, "unknown_sheep", "cpu-0")


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=b", b"not a part"),
        ("multipart/form-data; boundary=b", b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\ncut o'),
    ],
)
def test_a_malformed_multipart_body_is_refused(node, content_type, body):
    reply = node.request("POST", "/v1/jobs?model=puppet:1", data=body, headers={"Content-Type": content_type})
    assert_problem(reply, 400, "malformed")


def test_input_past_the_limit_is_refused_and_leaves_nothing(node):
    before, data = set(node.stored_files()), noise(13 * 2**20)
    assert_problem(node.send("/v1/jobs", data=data), 413, "too_large", "12MiB")
    assert_problem(node.send("/v1/jobs", data=iter([data])), 413, "too_large", "12MiB")
    assert_problem(
        node.send("/v1/jobs", files={"a": data[: 7 * 2**20], "b": data[7 * 2**20 :]}), 413, "too_large"
    )
    until(lambda: set(node.stored_files()) <= before)


def connect(node):
    address = urlsplit(node.url)
    return socket.create_connection((address.hostname, address.port))


def test_an_upload_that_breaks_off_leaves_no_job_and_no_file(node):
    before = set(node.stored_files())
    part = (
        b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n'
        + noise(2**20).replace(b"%", b"")
        + b"\r\n"
    )
    with connect(node) as connection:
        connection.sendall(
            b"POST /v1/jobs?model=puppet:1&id=broken HTTP/1.1\r\nHost: localhost\r\n"
            b"Content-Length: 9000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n" + part % b"whole" + part % b"half"
        )
        until(lambda: set(node.stored_files()) - before)
    until(lambda: set(node.stored_files()) <= before)
    assert node.get("/v1/jobs/broken").status_code == 404


def test_a_prediction_carries_on_when_its_caller_hangs_up(node):
    query = f"model=puppet:1&id=orphan&params={quote(json.dumps({'gate': 'orphan'}))}"
    with connect(node) as connection:
        connection.sendall(f"POST /v1/predict?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        until(lambda: "orphan" in node.starts())
    node.tell("orphan")
    assert node.result("orphan")["label"] == "1"
