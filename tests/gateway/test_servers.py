"""What passes between a caller and an HTTP model's server, and what never does."""

import gzip
import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import psutil
import pytest
from urllib3 import encode_multipart_formdata

from shepherd.api.gateway.errors import ANTHROPIC, OPENAI_FORMS, OPENAI_JSON
from tests.fixtures.servers import mimic
from tests.fixtures.support import until
from tests.gateway.rig import (
    KEY,
    anthropic_client,
    asking,
    call,
    jobs,
    newest_when,
    openai_client,
    parrot_node,
    serving,
    started_job,
)

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    models = {
        "mimic:1": mimic(max_in_flight=8, attempts=1),
        "mimic:2": mimic(served_name="second", paths=["/v1/*", "/v2/*"]),
        "mimic:3": mimic(served_name="third", paths=["/v1/*", "/v2/*"], attempts=3),
        "mimic:narrow": mimic(paths=["/v1/embeddings"], sleep="/v1/rerank", wake="/wake_up"),
        "mimic:unsound": mimic(env={"LOAD": "exit"}),
        "mimic:late": mimic(served_name="late", preprocess="mimic:1"),
    }
    node = parrot_node(
        tmp_path_factory.mktemp("node"), models=models, pools={"cpu": {"type": "bare", "parked": 4}}
    )
    shutil.rmtree(node.models)
    node.model, node.cache = "mimic", node.data / "cache/mimic"
    with serving(node):
        yield node


def events_of(reply):
    return [line.decode() for line in reply.iter_lines() if line]


@pytest.mark.parametrize("path", [*OPENAI_JSON, *ANTHROPIC])
def test_a_server_gets_the_callers_bytes_and_none_of_its_secrets(node, path):
    body = '{ "n": 1.10, "model" : "mimic:1", "text": "žluť" }'
    headers = {"x-api-key": KEY, "Cookie": KEY, "X-Forwarded-For": KEY, "anthropic-version": "2023-06-01"}
    reply = node.request("POST", f"{path}?beta=true&path=/sleep", data=body.encode(), headers=headers)
    seen = reply.json()
    assert (seen["path"], seen["body"], seen["headers"]["content-type"]) == (path, body, "application/json")
    assert seen["headers"]["anthropic-version"] == "2023-06-01"
    assert "key" not in json.dumps(seen["headers"]) and "Set-Cookie" not in reply.headers
    assert node.job(reply.headers["Shepherd-Job"])["state"] == "done"


@pytest.mark.parametrize("padding", [0, 2**20])
def test_served_name_takes_the_place_of_the_model_and_of_nothing_else(node, padding):
    body = f'\ufeff{{"ž": {{"model": "mimic:2"}}, "model":"mimic:2", "pad": "{"x" * padding}"}}'
    seen = node.request(
        "POST", CHAT, data=gzip.compress(body.encode()), headers={"Content-Encoding": "gzip"}
    ).json()
    wanted = body[1:].replace('"model":"mimic:2"', '"model":"second"').encode()
    assert seen["sha256"] == hashlib.sha256(wanted).hexdigest() and "content-encoding" not in seen["headers"]


@pytest.mark.parametrize(("path", "size"), list(zip(OPENAI_FORMS, [64 * 2**20, 100, 0], strict=True)))
def test_a_form_stays_as_it_was_but_for_the_name_and_takes_little_memory(node, path, size):
    def form(model):
        return encode_multipart_formdata([("file", ("a.wav", audio)), ("model", model), ("x", "y")], "edge")

    audio, process, rises = os.urandom(size), psutil.Process(node.process.pid), []
    (body, content_type), before = form("mimic:2"), process.memory_info().rss
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(node.request, "POST", path, data=body, headers={"Content-Type": content_type})
        until(lambda: rises.append(process.memory_info().rss - before) or sending.done())
    seen = sending.result().json()
    assert (seen["path"], seen["headers"]["content-type"]) == (path, content_type)
    assert seen["sha256"] == hashlib.sha256(form("second")[0]).hexdigest()
    assert max(rises) < 32 * 2**20


def test_a_v2_path_has_the_served_name_and_no_version(node):
    tensors = {"Inference-Header-Content-Length": "2"}
    seen = node.request("POST", "/v2/models/mimic/versions/2/infer", data=b"{}\0\1", headers=tensors).json()
    assert (seen["path"], seen["size"]) == ("/v2/models/second/infer", 4)
    assert seen["headers"]["inference-header-content-length"] == "2"
    seen = node.get("/v2/models/mimic:2").json()
    assert (seen["method"], seen["path"]) == ("GET", "/v2/models/second")


def test_health_and_readiness_make_no_job_and_load_nothing(node):
    before = jobs(node), node.loads()
    for path in ("/v2", "/v2/health/live", "/v2/health/ready", "/v2/models/mimic/versions/3/ready"):
        assert node.get(path).status_code == 200
    assert node.get("/v2/models/mimic/versions/4/ready").status_code == 404
    assert (jobs(node), node.loads()) == before


def test_a_path_that_is_not_allowed_is_never_reached(node):
    before = jobs(node)
    for path in (CHAT, "/v1/rerank", "/v1/messages", "/v2/models/mimic:narrow/infer"):
        reply = node.post(path, {"model": "mimic:narrow"})
        assert (reply.status_code, "does not serve" in reply.text) == (400, True), path
    for name in ("mimic:2/../../sleep", "mimic%2F..%2Fx", "mimic:2%3Fa=b", "mimic/versions/..", "http://x/y"):
        with call(node, f"/v2/models/{name}/infer", {}) as connection:
            assert connection.recv(12)[9:] in (b"400", b"404"), name
    assert jobs(node) == before


def test_a_request_that_a_rollback_moves_gets_the_name_of_its_new_version(node):
    assert node.deploy("2").ok and node.deploy("3").ok
    with ThreadPoolExecutor() as pool, call(node, CHAT, {"model": "mimic:1", "gate": "moved"}):
        newest_when(node, "running")
        replies = [
            pool.submit(node.post, path, {"model": "mimic"}) for path in (CHAT, "/v2/models/mimic/infer")
        ]
        until(lambda: len(jobs(node, state="queued")) == 2)
        assert node.roll_back().ok
        node.tell("moved")
        chat, infer = (reply.result().json() for reply in replies)
    assert (json.loads(chat["body"]), infer["path"]) == ({"model": "second"}, "/v2/models/second/infer")


def test_pre_processing_sees_the_served_name_and_gives_the_body(node):
    seen = node.post(CHAT, {"model": "mimic:late", "reply": "prepared"})
    assert (seen.json()["path"], seen.json()["body"]) == (CHAT, "prepared")
    first = node.job(seen.headers["Shepherd-Job"])["after"]
    assert node.get(f"/v1/jobs/{first}/inputs/input").json()["model"] == "late"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [201, 404, 409, 500])
def test_a_servers_status_and_body_reach_the_caller(node, status, stream):
    asked = {"model": "mimic:1", "status": status, "reply": "its own words", "type": "text/x-own"}
    reply = node.post(CHAT, {**asked, "stream": stream})
    assert (reply.status_code, reply.text, reply.headers["Content-Type"]) == (
        status,
        "its own words",
        "text/x-own",
    )
    assert reply.headers.get("x-should-retry") == (None if status == 201 else "false")
    assert node.job(reply.headers["Shepherd-Job"])["state"] == ("done" if status == 201 else "failed")


def test_a_large_answer_is_whole_however_slowly_it_is_read(node):
    reply = node.request(
        "POST", "/v1/audio/speech", json={"model": "mimic:1", "size": 12 * 2**20}, stream=True
    )
    assert node.job(reply.headers["Shepherd-Job"])["state"] == "done"
    assert reply.content == bytes(12 * 2**20)


def test_events_come_as_they_are_sent_and_the_last_once_the_job_is_done(node):
    asked = {"model": "mimic:1", "stream": True, "pieces": 300, "gate": "rest"}
    reply = node.request("POST", CHAT, json=asked, stream=True)
    lines, job = filter(None, reply.iter_lines(1)), reply.headers["Shepherd-Job"]
    assert next(lines).startswith(b'data: {"piece": 0') and node.job(job)["state"] == "running"
    node.tell("rest")
    assert [json.loads(next(lines)[6:])["piece"] for _ in range(299)] == list(range(1, 300))
    assert (next(lines), node.job(job)["state"], list(lines)) == (b"data: [DONE]", "done", [])


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_hangs_up_has_the_server_hung_up_on(node, stream):
    earlier = {job["id"] for job in jobs(node)}
    with call(node, CHAT, {"model": "mimic:1", "stream": stream, "pieces": 2, "gate": "never"}):
        job = started_job(node, earlier)
    assert node.wait(job)["state"] == "cancelled"
    until(lambda: f"- hangup {job}" in node.events())


@pytest.mark.parametrize("do", ["exit", "drop"])
def test_a_stream_that_breaks_is_an_error_to_each_client_and_is_not_run_again(node, do):
    options = {"model": "mimic:3", "stream": True, "extra_body": {"pieces": 2, "do": do}}
    ours, theirs, before = openai_client(node), anthropic_client(node), len(node.starts())
    with pytest.raises(openai.APIError, match="not run again"):
        list(ours.chat.completions.create(messages=[], **options))
    with pytest.raises(openai.APIError, match="not run again"):
        list(ours.responses.create(input="", **options))
    with pytest.raises(anthropic.APIStatusError, match="not run again"):
        list(theirs.messages.create(messages=[], max_tokens=1, **options))
    assert len(node.starts()) == before + 3


def test_a_server_that_dies_before_it_answers_is_a_502(node):
    with pytest.raises(openai.InternalServerError) as raised:
        openai_client(node).chat.completions.create(**asking("", "mimic:1"), extra_body={"do": "exit"})
    assert (raised.value.status_code, raised.value.response.headers["x-should-retry"]) == (502, "false")


def test_a_server_that_cannot_load_is_an_error_with_the_end_of_its_log(node):
    with pytest.raises(openai.InternalServerError, match=r"(?s)could not be loaded.*loading the weights"):
        openai_client(node).chat.completions.create(**asking("", "mimic:unsound"))


def test_a_long_wait_gets_comments_and_a_server_that_stays_busy_has_the_last_word(node):
    """All at once, since each takes as long as it says."""
    with ThreadPoolExecutor() as pool:
        whole, streamed, patient = (
            pool.submit(node.request, "POST", CHAT, json={"model": "mimic:1", **fields}, stream=True)
            for fields in (
                {"busy": True},
                {"busy": True, "stream": True},
                {"stream": True, "gate": "late", "reply": "data: 1\n\n", "type": "text/event-stream"},
            )
        )
        reply = patient.result()
        node.tell("late")
        assert (reply.status_code, events_of(reply)[0]) == (200, ": waiting")
        assert node.job(reply.headers["Shepherd-Job"])["state"] == "done"
        reply = whole.result()
        assert (reply.status_code, reply.json(), reply.headers["Retry-After"]) == (
            503,
            {"error": "too busy"},
            "1",
        )
        assert "x-should-retry" not in reply.headers
        first, *_, last = events_of(streamed.result())
        assert first == ": waiting" and "too busy" in json.loads(last[6:])["error"]["message"]
