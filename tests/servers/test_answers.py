"""What a job sends to its server, and what each answer makes of it: as a process, and in a container."""

import gzip
import hashlib
import os

import psutil
import pytest

from tests.fixtures.events import follow, next_of
from tests.fixtures.node import write_puppet
from tests.fixtures.servers import mimic
from tests.fixtures.support import free_port, until
from tests.servers.rig import Servers

MiB = 2**20
TOKEN = "the-callers-own"
as_process = pytest.mark.parametrize("node", ["bare"], indirect=True)


@pytest.fixture(scope="module", params=["bare", "docker"])
def node(request, tmp_path_factory):
    image = request.getfixturevalue("base_image") if request.param == "docker" else None
    nowhere = f"http://127.0.0.1:{free_port()}"
    node = Servers(
        tmp_path_factory.mktemp("node"), environment={"HTTP_PROXY": nowhere, "http_proxy": nowhere}
    )
    node.headers = {"Authorization": f"Bearer {TOKEN}"}
    write_puppet(node.models / "puppet/1", "1")
    parks = {"sleep": "/sleep?level=1", "wake": "/wake_up", "paths": ["/v1/*", "/s*"]}
    node.configure(
        pools={"servers": {"type": request.param, "parked": 3}, "python": {"type": "bare"}},
        models={
            "app:1": mimic(
                image, max_in_flight=4, pools=["servers"], attempts=2, served_name="real", **parks
            ),
            "plain:1": {
                key: value for key, value in mimic(image, {"LOAD_SECONDS": "0.5"}).items() if key != "ready"
            },
            "judged:1": mimic(image, failed_if={"status": "failed"}),
            "later:1": mimic(image, preprocess="puppet"),
        },
        auth={"tokens": [{"name": "ops", "token": TOKEN, "role": "admin"}]},
        limits={"output_size": "200MiB"},
    )
    yield node.start()
    node.close()


def post(node, model="app", query=None, **options):
    return node.request("POST", "/v1/predict", params={"model": model, **(query or {})}, **options)


def test_the_body_and_its_type_go_to_the_path_and_nothing_of_the_caller_does(node):
    node.call("app")
    data = os.urandom(1000)
    reply = post(
        node, data=data, headers={"Content-Type": "audio/wav; rate=8", "Cookie": "a=b", "X-Own": "1"}
    )
    seen = reply.json()
    assert (seen["method"], seen["path"], seen["sha256"]) == ("POST", "/do", hashlib.sha256(data).hexdigest())
    assert seen["headers"]["content-type"] == "audio/wav; rate=8"
    assert seen["headers"]["shepherd-job"] == reply.headers["Shepherd-Job"]
    assert not {"authorization", "cookie", "x-own"} & seen["headers"].keys()
    assert reply.headers["Content-Type"] == "application/json" and "Set-Cookie" not in reply.headers


@as_process
def test_a_gzip_body_goes_as_it_was_sent(node):
    data = gzip.compress(b"baa")
    seen = post(node, data=data, headers={"Content-Encoding": "gzip"}).json()
    assert (seen["headers"]["content-encoding"], seen["sha256"]) == ("gzip", hashlib.sha256(data).hexdigest())


def test_a_server_with_no_ready_path_is_ready_when_it_listens(node):
    job = node.end_of("plain")
    assert (job["state"], job["attempts"]) == ("done", 1)


@as_process
def test_a_multipart_body_stays_as_it_was_sent(node):
    files = [("page", ("a.png", b"first", "image/png")), ("page", ("b.png", b"second", "image/png"))]
    reply = post(node, files=files, data={"language": "cs"})
    assert reply.json()["body"].encode() == reply.request.body
    assert reply.json()["headers"]["content-type"] == reply.request.headers["Content-Type"]


@as_process
def test_a_form_that_is_sent_again_under_its_id_is_the_same_job(node):
    def send(content):
        return post(node, query={"id": "form"}, files={"page": content})

    assert send(b"x" * 700_000).json() == send(b"x" * 700_000).json()
    assert send(b"y" * 700_000).status_code == 409


@as_process
def test_a_caller_reaches_only_the_listed_paths(node):
    assert node.call("app", path="/v1/embeddings").json()["path"] == "/v1/embeddings"
    for path in ("/health", "/sleep", "/v1/../sleep", "/v1/..%2fsleep", "/v1/x?y=1", f"{node.url}/v1/x", ""):
        reply = node.call("app", path=path)
        assert (reply.status_code, reply.json()["code"]) == (400, "path_not_allowed"), path
    assert node.call("puppet", path="/do").json()["code"] == "path_not_allowed"


@as_process
@pytest.mark.parametrize("padding", [0, 700_000])
def test_a_gateway_request_names_the_model_as_the_server_does(node, padding):
    sent = b'{"n":1.0,"model":"app:1","messages":["%s"]}' % (b"x" * padding)
    seen = node.request("POST", "/v1/chat/completions", data=sent).json()
    renamed = hashlib.sha256(sent.replace(b"app:1", b"real")).hexdigest()
    assert (seen["path"], seen["sha256"]) == ("/v1/chat/completions", renamed)


@as_process
@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ({"status": 400, "reply": "too long"}, "input", "answered 400: too long"),
        ({"status": 500, "reply": "a\0bug"}, "model", "answered 500: a\\x00bug"),
        ({"do": "redirect"}, "model", "redirects are not followed"),
        ({"do": "garbage"}, "model", "not HTTP"),
        ({"size": 201 * MiB}, "model", "limits.output_size"),
    ],
)
def test_an_answer_that_is_no_result_fails_the_job_and_spares_the_server(node, body, kind, message):
    before = node.call("app").json()["pid"]
    for job in [node.end_of("app", body) for _ in range(4)]:
        assert (job["error"]["kind"], job["attempts"]) == (kind, 1) and message in job["error"]["message"]
    assert node.call("app").json()["pid"] == before


@as_process
def test_a_2xx_whose_body_tells_of_a_failure_fails_the_job(node):
    failed = node.end_of("judged", {"reply": '{"status": "failed", "error": "no luck"}'})
    assert failed["error"]["kind"] == "model" and "no luck" in failed["error"]["message"]
    assert node.end_of("judged", {"reply": '{"status": "failed"}', "padding": 3 * MiB})["state"] == "failed"
    for reply in ('{"output": {"status": "failed"}}', '["failed"]', "failed"):
        assert node.call("judged", {"reply": reply}).text == reply


def test_jobs_are_in_flight_together_up_to_the_limit_and_end_in_any_order(node):
    jobs = [node.keep_busy("app", f"flight-{number}") for number in range(4)]
    extra = node.send_job("app")
    node.open("app", "flight-3")
    assert [node.result(job)["together"] for job in (jobs[3], extra)] == [4, 4]
    for number in range(3):
        assert node.job(jobs[number])["state"] == "running"
        node.open("app", f"flight-{number}")
        assert node.wait(jobs[number])["state"] == "done"


def test_a_busy_answer_is_tried_again_free_of_charge_within_the_timeout(node):
    job = node.end_of("app", {"busy": 1})
    assert (job["state"], job["attempts"]) == ("done", 1)
    assert "busy (503)" in node.get(f"/v1/jobs/{job['id']}/logs").text
    assert node.end_of("app", {"busy": True}, timeout=0.3)["error"]["kind"] == "timeout"


@as_process
def test_a_smoke_test_goes_to_the_path_of_its_sample(node):
    sample = node.end_of("judged", path="/v1/embeddings")
    assert node.post("/v1/deployments", {"model": "judged", "version": "1", "smoke": sample["id"]}).ok
    smoke = node.get("/v1/jobs", model="judged").json()["jobs"][0]
    assert smoke["id"] != sample["id"] and node.result(smoke["id"])["path"] == "/v1/embeddings"


@as_process
def test_a_body_that_ends_with_its_connection_is_whole_only_if_the_server_lives(node):
    assert node.call("judged", {"do": "unframed"}).text == "so far"
    assert node.end_of("judged", {"do": "unframed", "then": "exit"})["error"]["kind"] == "crash"


def test_the_events_of_a_stream_are_emitted_as_they_come(node):
    job = node.send_job("app", {"pieces": 3, "gate": "stream"})
    events = follow(node, job)
    assert next_of(events, "output").data == {"piece": 0, "label": ""}
    node.open("app", "stream")
    result = node.get(f"/v1/jobs/{job}/result", wait=60)
    assert result.text.count("data: ") == 4 and result.headers["Content-Type"] == "text/event-stream"


def test_a_cancel_or_a_timeout_hangs_up_and_spares_the_others(node):
    cancelled, spared = node.keep_busy("app", "never"), node.keep_busy("app", "spared")
    node.post(f"/v1/jobs/{cancelled}/cancel")
    late = node.end_of("app", {"gate": "never"}, timeout=1)
    assert late["error"]["kind"] == "timeout"
    until(lambda: {cancelled, late["id"]} <= set(node.seen("app", "hangup")))
    node.open("app", "spared")
    assert node.wait(spared)["attempts"] == 1


def test_a_stale_connection_is_no_crash(node):
    for _ in range(5):
        job = node.end_of("app", {"do": "forget"})
        assert (job["state"], job["attempts"], len(job["history"])) == ("done", 1, 3)


def test_a_server_that_dies_is_replaced_and_only_the_guilty_job_is_charged(node):
    innocent = [node.keep_busy("app", "crash") for _ in range(2)]
    guilty = node.send_job("app", {"do": "exit"})
    until(lambda: len(node.job(guilty)["history"]) > 2)
    node.open("app", "crash")
    job = node.wait(guilty)
    assert (job["error"]["kind"], job["attempts"]) == ("crash", 2)
    assert "exited with code 3" in job["error"]["message"] and "told to exit" in job["error"]["traceback"]
    assert [(job["state"], job["attempts"]) for job in map(node.wait, innocent)] == [("done", 1)] * 2


@as_process
@pytest.mark.parametrize("body", [{"do": "drop"}, {"do": "drop", "pieces": 2}])
def test_a_connection_that_breaks_is_a_crash_and_half_an_answer_is_no_result(node, body):
    job = node.end_of("app", body)
    assert (job["error"]["kind"], job["attempts"], job["outputs"]) == ("crash", 2, [])


@as_process
def test_large_bodies_pass_both_ways_in_little_memory(node):
    node.call("app")
    process = psutil.Process(node.process.pid)

    def peak():
        with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))

    before, data = peak(), bytes(150 * MiB)
    assert post(node, data=data).json()["sha256"] == hashlib.sha256(data).hexdigest()
    assert node.call("app", {"size": 150 * MiB}).content == data
    assert peak() - before < 60 * MiB


@as_process
def test_a_chain_sends_one_output_as_the_body_and_several_as_a_form(node):
    first = node.send_job("app", {"reply": "cleaned", "type": "text/csv"})
    seen = node.request("POST", "/v1/predict", params={"model": "app", "after": first}).json()
    assert (seen["body"], seen["headers"]["content-type"]) == ("cleaned", "text/csv")

    seen = post(node, "later", {"params": '{"do": "copy"}'}, files={"a.txt": b"one", "b.txt": b"two"}).json()
    assert seen["headers"]["content-type"].startswith("multipart/form-data; boundary=")
    assert 'name="b.txt"; filename="b.txt"\r\nContent-Type: text/plain\r\n\r\ntwo\r\n' in seen["body"]
