"""The presets, against the servers that they are for."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 8,
    "temperature": 0,
}


@pytest.mark.parametrize("kind", ["bare", "docker"])
def test_llama_cpp(herd, llama, kind, request):
    image = request.getfixturevalue("base_image") if kind == "docker" else None
    node = herd({"chat:1": llama(image=image)}, {"type": kind})
    assert "Paris" in node.call("chat", QUESTION).json()["choices"][0]["message"]["content"]

    *events, last = node.call("chat", {**QUESTION, "stream": True}).text.strip().split("\n\n")
    pieces = [
        json.loads(event.removeprefix("data: "))["choices"][0]["delta"].get("content") for event in events
    ]
    assert "Paris" in "".join(filter(None, pieces)) and last == "data: [DONE]"

    assert node.call("chat", {"content": "Hello"}, path="/tokenize").json()["tokens"]
    assert node.call("chat", path="/props").json()["code"] == "path_not_allowed"
    long = node.end_of("chat", {"messages": [{"role": "user", "content": "sheep " * 2000}]})
    assert long["error"]["kind"] == "input" and "context" in long["error"]["message"]
    assert node.loads() == 1


def test_cog_which_answers_200_to_a_failure_and_409_to_a_call_that_comes_too_soon(herd, cog):
    broken = {**cog, "env": {**cog["env"], "COG_PREDICT_TYPE_STUB": "absent.py:Predictor"}}
    node = herd({"shout:1": cog, "broken:1": broken})
    with ThreadPoolExecutor(4) as threads:
        jobs = list(threads.map(lambda n: node.end_of("shout", {"input": {"text": f"a{n}"}}), range(60)))
    assert [node.result(job["id"])["output"] for job in jobs] == [f"A{n}" for n in range(60)]
    assert {job["attempts"] for job in jobs} == {1}
    failed = node.end_of("shout", {"input": {"text": "fail"}})["error"]
    assert failed["kind"] == "model" and "told to fail" in failed["message"]
    assert node.end_of("broken")["error"]["kind"] == "load"


@pytest.mark.parametrize("server", ["triton", "mlserver"])
def test_the_servers_of_the_open_inference_protocol(herd, server, request):
    node = herd({"twice:7": request.getfixturevalue(server)})
    tensors = {"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]}]}
    assert node.call("twice", tensors).json()["outputs"][0]["data"] == [2, 4]
    tensors["inputs"][0]["datatype"] = "FP33"
    assert node.end_of("twice", tensors)["error"]["kind"] == "input"
    assert node.call("twice", path="/v2/repository/index").status_code == 400
