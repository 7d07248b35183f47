"""Python models answer OpenAI's client, with no code for the protocol."""

import gzip
import hashlib
import json
import os

import anthropic
import openai
import pytest

from tests.fixtures.support import until
from tests.gateway.rig import (
    anthropic_client,
    asking,
    call,
    jobs,
    openai_client,
    parrot_node,
    serving,
    started_job,
    text_of,
)

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    models = {"*": {"attempts": 2}, "tidied": {"preprocess": "tidy:1"}}
    node = parrot_node(tmp_path_factory.mktemp("node"), limits={"input_size": "8MiB"}, models=models)
    for name, result in (("tidy", "job.text().replace('rude', 'kind')"), ("tidied", "job.text()")):
        (folder := node.models / name / "1").mkdir(parents=True)
        (folder / "model.py").write_text(
            "from shepherd.runner import Model\n"
            f"class It(Model):\n    def predict(self, job):\n        return job.json() and {result}\n"
        )
    with serving(node):
        yield node


@pytest.fixture
def client(node):
    with openai_client(node) as client:
        yield client


@pytest.mark.parametrize(
    "script", ["Příliš žluťoučký", "emit Příliš žluťoučký ", 'return "Příliš žluťoučký "']
)
def test_text_that_is_yielded_or_returned_is_a_completion_or_a_stream(node, client, script):
    reply = client.chat.completions.with_raw_response.create(**asking(script))
    completion = openai.types.chat.ChatCompletion.model_validate(reply.http_response.json())
    assert (completion.choices[0].message.content, completion.model) == ("Příliš žluťoučký ", "parrot:1")
    job = node.job(reply.headers["Shepherd-Job"])
    assert (job["state"], job["owner"]) == ("done", "app")

    with client.chat.completions.stream(**asking(script, stream_options={"include_usage": True})) as stream:
        completion = stream.get_final_completion()
    (choice,) = completion.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        "Příliš žluťoučký ",
        "stop",
    )
    assert completion.usage is not None


def test_a_piece_comes_while_the_job_runs_and_the_end_only_once_it_is_done(node):
    reply = node.request("POST", CHAT, json=asking("one gate:second two", stream=True), stream=True)
    lines, job = filter(None, reply.iter_lines(1)), reply.headers["Shepherd-Job"]
    assert b'"one "' in next(lines) and node.job(job)["state"] == "running"
    node.tell("second")
    assert b'"two "' in next(lines) and b'"stop"' in next(lines)
    assert (node.job(job)["state"], list(lines)) == ("done", [b"data: [DONE]"])


def test_a_dict_is_sent_as_it_is_and_can_be_streamed(node, client):
    tool = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {"role": "assistant", "content": "mine", "tool_calls": [tool]}
    own = {"id": "x", "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    assert node.post(CHAT, asking(f"return {json.dumps(own)}")).json() == own
    (chunk,) = client.chat.completions.create(**asking(f"return {json.dumps(own)}", stream=True))
    assert (text_of([chunk]), chunk.choices[0].delta.tool_calls[0].index) == ("mine", 0)


def test_a_model_that_yields_nothing_has_said_nothing(client):
    assert client.chat.completions.create(**asking("")).choices[0].message.content == ""
    assert text_of(client.chat.completions.create(**asking("", stream=True))) == ""


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("script", "status", "code"),
    [("reject", 400, "bad_input"), ("fail", 500, "job_failed"), ("return 7", 500, "bad_answer")],
)
def test_a_failure_is_an_error_that_the_client_does_not_retry(node, client, script, status, code, stream):
    with pytest.raises(openai.APIStatusError) as raised:
        client.chat.completions.create(**asking(script, stream=stream))
    reply = raised.value.response
    assert (reply.status_code, raised.value.code, reply.headers["x-should-retry"]) == (status, code, "false")
    assert reply.request.headers["x-stainless-retry-count"] == "0"
    assert reply.headers["Shepherd-Job"] == jobs(node)[0]["id"]


def test_a_failure_in_mid_stream_is_an_error_event(client):
    stream = client.chat.completions.create(**asking("one fail", stream=True))
    assert text_of([next(stream)]) == "one "
    with pytest.raises(openai.APIError, match="no good"):
        list(stream)


def test_a_crash_is_hidden_from_a_caller_who_has_been_sent_nothing(client):
    assert (
        client.chat.completions.create(**asking("one crash-once")).choices[0].message.content
        == "one crash-once "
    )
    assert text_of(client.chat.completions.create(**asking("crash-once", stream=True))) == "crash-once "


def test_a_job_whose_answer_has_begun_is_not_run_again(node, client):
    stream = client.chat.completions.create(**asking("one gate:crash crash-once two", stream=True))
    assert text_of([next(stream)]) == "one "
    node.tell("crash")
    with pytest.raises(openai.APIError, match="not run again"):
        list(stream)
    job = node.job(stream.response.headers["Shepherd-Job"])
    assert [change["state"] for change in job["history"]] == ["queued", "running", "failed"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, asking("gate:never")),
        (CHAT, asking("one gate:never", stream=True)),
        ("/v1/embeddings", {"model": "parrot:1", "input": "gate:never"}),
        ("/v1/embeddings", {"model": "parrot:1", "input": ["gate:never"] * 40}),
    ],
)
def test_a_caller_who_hangs_up_cancels_its_jobs(node, path, fields):
    earlier = {job["id"] for job in jobs(node)}
    with call(node, path, fields):
        job_id = started_job(node, earlier)
    assert node.wait(job_id)["state"] == "cancelled"
    until(lambda: not jobs(node, state="queued") + jobs(node, state="running"))


def test_a_reader_who_falls_far_behind_gets_an_error_and_its_job_is_cancelled(node):
    earlier = {job["id"] for job in jobs(node)}
    with call(node, CHAT, asking("flood", stream=True)) as connection:
        assert node.wait(started_job(node, earlier))["state"] == "cancelled"
        received = connection.makefile("rb").read(64 << 20)  # A flood that went on would fill the memory.
    assert b"too_slow" in received[-500:] and b"[DONE]" not in received


@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_each_string_is_a_job_and_its_vector_has_its_place(node, client, encoding):
    texts = ["a" * length for length in range(1, 41)]
    before = len(node.starts())
    reply = client.embeddings.create(model="parrot:1", input=texts, encoding_format=encoding)
    assert [(each.index, each.embedding) for each in reply.data] == [(n, [n + 1, 0.5, 1]) for n in range(40)]
    assert len(node.starts()) - before == 40
    assert client.embeddings.create(model="parrot:1", input="žluť").data[0].embedding == [4, 0.5, 1]


def test_a_string_that_is_refused_is_named_and_the_rest_are_cancelled(node, client):
    with pytest.raises(openai.BadRequestError, match=r"input\[1\].*no good"):
        client.embeddings.create(model="parrot:1", input=["fine", "reject", "gate:never", "fine"])
    until(lambda: not jobs(node, state="queued") + jobs(node, state="running"))


def test_the_strings_of_a_request_share_one_version_through_a_canary_and_a_rollback(node, client):
    assert node.deploy("1").ok and node.deploy("2", weight=50).ok
    for _ in range(6):
        reply = client.embeddings.create(model="parrot", input=["a"] * 8)
        assert {f"parrot:{each.embedding[2]:g}" for each in reply.data} == {reply.model}
    assert node.deploy("2").ok
    before = len(node.starts())
    with call(
        node, "/v1/embeddings", {"model": "parrot", "input": ["a", "gate:moved"] + ["a"] * 300}
    ) as waiting:
        until(lambda: len(node.starts()) == before + 2)
        assert node.roll_back().ok
        node.tell("moved")
        reply = json.loads(waiting.makefile("rb").read().partition(b"\r\n\r\n")[2])
    assert len({each["embedding"][2] for each in reply["data"]}) == 1


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"input": [1, 2]}, "token"),
        ({"input": [[1, 2]]}, "token"),
        ({"input": []}, "1 to 2048"),
        ({"input": ["a"] * 2049}, "1 to 2048"),
        ({}, "`input` must"),
        ({"input": "\ud800"}, "Unicode"),
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ({"input": "a", "dimensions": 2}, "gives 3 dimensions"),
    ],
)
def test_embeddings_that_cannot_be_made_are_refused(node, fields, says):
    reply = node.post("/v1/embeddings", {"model": "parrot:1", **fields})
    assert reply.status_code == 400 and says in reply.json()["error"]["message"]


def test_a_transcription_gets_the_file_as_input_and_the_fields_as_params(client):
    audio = os.urandom(3 * 2**20)
    options = {"model": "parrot:1", "file": ("a.wav", audio), "language": "cs"}
    said = client.audio.transcriptions.create(**options, timestamp_granularities=["word", "segment"]).text
    digest, params = said.split(" ", 1)
    assert digest == hashlib.sha256(audio).hexdigest()
    assert json.loads(params) == {"language": "cs", "timestamp_granularities": ["word", "segment"]}
    assert client.audio.transcriptions.create(**options, response_format="text").startswith(digest)
    delta, done = client.audio.transcriptions.create(**options, stream=True)
    assert (delta.delta, done.type) == (done.text, "transcript.text.done") and done.text.startswith(digest)


def test_the_model_may_come_after_the_file(node):
    form = [("file", ("a.wav", b"\r\n--sound")), ("model", (None, "parrot:1")), ("language", (None, "cs"))]
    reply = node.request("POST", "/v1/audio/transcriptions", files=form)
    assert reply.json()["text"].startswith(hashlib.sha256(b"\r\n--sound").hexdigest())
    missing = node.request("POST", "/v1/audio/transcriptions", files=form[1:])
    assert missing.status_code == 400 and "no `file`" in missing.text


def test_a_body_may_be_compressed_or_have_a_byte_order_mark_and_stays_within_the_limit(node):
    body, zipped = json.dumps(asking("hello", padding=" " * 2**20)).encode(), {"Content-Encoding": "gzip"}
    for options in ({"data": gzip.compress(body), "headers": zipped}, {"data": b"\xef\xbb\xbf" + body}):
        assert node.request("POST", CHAT, **options).json()["choices"][0]["message"]["content"] == "hello "
    for data, status in (
        (gzip.compress(body + b" " * 2**23), 413),
        (gzip.compress(body)[:-9], 400),
        (body[:99], 400),
    ):
        reply = node.request("POST", CHAT, data=data, headers=zipped)
        assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_pre_processing_comes_first_and_its_refusal_is_the_callers(node, client):
    assert "kind" in client.chat.completions.create(**asking("rude", "tidied")).choices[0].message.content
    with pytest.raises(openai.BadRequestError, match="not JSON"):
        client.embeddings.create(model="tidied", input="plain")


def test_errors_have_the_shape_of_their_protocol(node, client):
    with pytest.raises(openai.NotFoundError, match="no model `nobody`") as raised:
        client.chat.completions.create(**asking("hello", "nobody"))
    assert raised.value.body.keys() == {"message", "type", "param", "code"}
    with pytest.raises(openai.AuthenticationError) as raised:
        openai_client(node, "wrong").models.list()
    assert "not one of" in raised.value.body["message"]
    with pytest.raises(anthropic.BadRequestError) as raised:
        anthropic_client(node).messages.create(**asking("hello"), max_tokens=5)
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == (
        "error",
        "invalid_request_error",
    )
    for path, status in (
        ("/v2/models/parrot/infer", 400),
        ("/v2/models/nobody/infer", 404),
        ("/v2/repository/index", 404),
    ):
        reply = node.post(path, {})
        assert (reply.status_code, type(reply.json()["error"])) == (status, str)
    assert node.post(CHAT, {"model": "Qwen/Qwen3-8B"}).status_code == 404
    for body in ({}, {"model": 7}, []):
        assert node.post(CHAT, body).json()["error"]["code"] == "malformed"


def test_a_client_with_the_other_ones_base_url_is_told_so(node, client):
    with pytest.raises(openai.NotFoundError, match="ends in `/v1`"):
        client.with_options(base_url=node.url).chat.completions.create(**asking("hello"))
    other = anthropic_client(node).with_options(base_url=f"{node.url}/v1")
    with pytest.raises(anthropic.NotFoundError, match="without `/v1`"):
        other.messages.create(**asking("hello"), max_tokens=5)


def test_both_clients_list_and_find_models_with_a_submit_token(node, client):
    names = ["parrot", "tidied", "tidy"]
    assert [model.id for model in client.models.list()] == names
    assert [model.id for model in anthropic_client(node).models.list(limit=20)] == names
    assert [model["name"] for model in node.get("/v1/models").json()["models"]] == names
    assert [client.models.retrieve(name).id for name in ("tidy", "parrot:2")] == ["tidy", "parrot:2"]
    assert node.get("/v1/models").json()["models"][2]["aliases"] == {}
    for name in ("team/nobody", "parrot:3", "parrot@nothing"):
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve(name)
