"""The official clients, through the gateway, to real servers and the shipped model."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import tritonclient.http as triton_http
import yaml
from tritonclient.utils import InferenceServerException

from shepherd import examples
from tests.examples.embedding import embed_directly, fetch_weights
from tests.fixtures.node import PATIENCE, Node
from tests.fixtures.servers import LLAMA, chat_weights
from tests.fixtures.support import ROOT, until
from tests.gateway.rig import (
    AUTH,
    KEY,
    anthropic_client,
    asking,
    create_batch,
    finished,
    jobs,
    lines_of,
    openai_client,
    request_line,
    serving,
    text_of,
)

PAGE = (ROOT / "docs/gateway.md").read_text()
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def chats(llama, tmp_path_factory):
    """The manual's config, with one more version, and with short turns: these callers never pause."""
    config = re.search(r"(?s)```yaml\n(.*?)```", PAGE)[1]
    config += re.search(r'.*"chat:1".*\n', config)[0].replace(":1", ":2") + "scheduler: {max_wait: 2s}\n"
    assert len(config.splitlines()) <= 10
    small = {"LLAMA_ARG_THREADS": "1", "LLAMA_ARG_CTX_SIZE": "1024", "LLAMA_ARG_N_PREDICT": "16"}
    environment = {"PATH": f"{LLAMA}/bin:{os.environ['PATH']}", "LLAMA_OFFLINE": "1", **small}
    node = Node(tmp_path_factory.mktemp("chats"), "chat", environment)
    with serving(node.configure(**yaml.safe_load(re.sub(r"/srv/\w+\.gguf", str(chat_weights()), config)))):
        assert node.deploy("1").ok
        yield node


def test_three_chat_models_share_a_sheep_through_a_deployment_and_a_rollback(chats):
    answered, enough = Counter(), threading.Event()

    def keep_asking(model):
        with openai_client(chats, max_retries=0) as client:
            while not enough.is_set():
                stream = client.chat.completions.create(**asking(QUESTION, model, stream=True, max_tokens=4))
                chunks = list(stream)
                assert text_of(chunks) and chunks[-1].choices[0].finish_reason
                answered[stream.response.headers["Shepherd-Model"]] += 1

    def each_answers(*versions):
        before = answered.copy()
        until(
            lambda: (answered - before).keys() >= set(versions) or any(each.done() for each in callers), 240
        )

    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(keep_asking, model) for model in ("chat", "code", "tiny") * 2]
        try:
            each_answers("chat:1", "code:1", "tiny:1")
            assert chats.deploy("2").ok
            each_answers("chat:2", "code:1", "tiny:1")
            assert chats.roll_back().ok
            each_answers("chat:1")
        finally:
            enough.set()
    assert [caller.result() for caller in callers] == [None] * 6
    assert (len(chats.sheep()), chats.aliases()) == (1, {"default": {"1": 100}})
    assert Counter(f"{job['model']}:{job['version']}" for job in jobs(chats, state="done")) == answered
    assert jobs(chats, state="failed") + jobs(chats, state="cancelled") == []


def test_the_manuals_first_program_prints_an_answer(chats):
    program = re.search(r"(?s)```python\n(.*?)```", PAGE)[1].replace("http://127.0.0.1:5000", chats.url)
    assert chats.url in program
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE)
    assert ran.returncode == 0 and len(ran.stdout.split()) > 3, ran.stderr


@pytest.mark.filterwarnings("ignore:deprecated")
def test_llama_answers_each_of_openais_routes_and_its_own_errors_come_through(chats):
    client, options = openai_client(chats), {"model": "chat", "temperature": 0}
    completion = client.chat.completions.create(**asking(QUESTION, **options))
    assert "Paris" in completion.choices[0].message.content and completion.usage.prompt_tokens
    assert "Paris" in client.completions.create(prompt="The capital of France is", **options).choices[0].text
    *_, last = client.responses.create(input=QUESTION, stream=True, **options)
    assert last.type == "response.completed" and "Paris" in last.response.output_text
    with pytest.raises(openai.BadRequestError, match="context size"):
        client.chat.completions.create(**asking("sheep " * 2000, stream=True, **options))


def test_llama_answers_anthropics_client(chats):
    client, asked = anthropic_client(chats), asking(QUESTION, "chat")
    options = {**asked, "max_tokens": 16, "extra_body": {"temperature": 0}}
    assert "Paris" in client.messages.create(**options).content[0].text
    with client.messages.stream(**options) as stream:
        assert "Paris" in "".join(stream.text_stream) and stream.get_final_message().stop_reason
    assert client.messages.count_tokens(**asked).input_tokens > 5


def test_llama_answers_a_batch_over_two_models_through_a_kill(chats):
    asked = [asking(QUESTION, model, temperature=0) for model in ("chat", "code") * 10]
    lines = [request_line(f"q{n}", body) for n, body in enumerate(asked)]
    client = openai_client(chats)
    batch = create_batch(client, [*lines, request_line("long", asking("sheep " * 2000, "code"))])
    until(lambda: client.batches.retrieve(batch.id).request_counts.completed >= len(lines) // 2, 240)
    chats.stop(signal.SIGKILL)

    client = openai_client(chats.start())
    assert client.batches.retrieve(batch.id).status == "in_progress"
    batch = finished(client, batch)
    assert batch.request_counts.to_dict() == {"total": 21, "completed": 20, "failed": 1}
    answers = {line["custom_id"]: line["response"] for line in lines_of(client, batch.output_file_id)}
    assert list(answers) == [line["custom_id"] for line in lines]
    assert all("Paris" in each["body"]["choices"][0]["message"]["content"] for each in answers.values())
    assert [chats.job(each["request_id"])["model"] for each in answers.values()] == ["chat", "code"] * 10
    assert batch.usage.total_tokens == sum(each["body"]["usage"]["total_tokens"] for each in answers.values())
    [refused] = (line["response"] for line in lines_of(client, batch.error_file_id))
    assert refused["status_code"] == 400 and "context size" in refused["body"]["error"]["message"]


def test_the_manuals_batch_prints_its_answers(chats, capsys):
    exec(
        re.findall(r"(?s)```python\n(.*?)```", PAGE.partition("## Batches")[2])[0],
        {"client": openai_client(chats)},
    )
    assert capsys.readouterr().out.count('"status_code": 200') == 2


@pytest.mark.parametrize("server", ["triton", "mlserver"])
def test_tritons_client_reaches_a_server_under_another_name_and_version(request, tmp_path, server):
    node = Node(tmp_path).configure(auth=AUTH, models={"team/twice:7": request.getfixturevalue(server)})
    key, binary, vector = (
        {"headers": {"x-api-key": KEY}},
        server == "triton",
        np.arange(300_000, dtype=np.float32),
    )
    tensor = triton_http.InferInput("x", vector.shape, "FP32").set_data_from_numpy(vector, binary_data=binary)
    outputs = [triton_http.InferRequestedOutput("y", binary_data=binary)]
    with serving(node), triton_http.InferenceServerClient(node.url[7:], network_timeout=PATIENCE) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.get_server_metadata(**key)["name"] == "shepherd"
        assert client.is_model_ready("team/twice", "7", **key) and not client.is_model_ready("nobody", **key)
        assert client.get_model_metadata("team/twice", **key)["name"] == "double"
        for version, compression in (("", None), ("7", "gzip"), ("7", "deflate")):
            result = client.infer(
                "team/twice", [tensor], version, outputs, request_compression_algorithm=compression, **key
            )
            np.testing.assert_array_equal(result.as_numpy("y").ravel(), vector * 2)
        with pytest.raises(InferenceServerException, match=r"\[404\].*no version `8`"):
            client.infer("team/twice", [tensor], "8", **key)
        with pytest.raises(InferenceServerException, match=r"\[401\].*token"):
            client.infer("team/twice", [tensor])


def test_the_shipped_embedding_model_answers_unchanged(tmp_path):
    node, sentences = Node(tmp_path), ["The sheep are in the meadow.", "Příliš žluťoučký kůň.", "Hi"] * 20
    # Its requirements are among the tests' own, which spares an install.
    shutil.copytree(examples.FOLDER / "embed", node.models / "embed", ignore=shutil.ignore_patterns("*.txt"))
    with serving(node.configure(models={"embed": {"env": {"EMBED_WEIGHTS": str(fetch_weights())}}})):
        reply = openai_client(node).embeddings.create(model="embed", input=sentences)
    np.testing.assert_allclose([each.embedding for each in reply.data], embed_directly(sentences), atol=1e-4)
