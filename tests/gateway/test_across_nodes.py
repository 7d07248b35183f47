"""A caller on one node streams from a runner on another. They meet only in a real PostgreSQL."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest

from shepherd.client import Client
from tests.fixtures.node import storage_section
from tests.fixtures.servers import mimic
from tests.fixtures.support import until
from tests.gateway.rig import KEY, asking, openai_client, parrot_node, serving
from tests.servers.rig import Servers


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, postgres, minio):
    shared = {"database": postgres.database(), "storage": storage_section(minio.settings())}
    shared["models"] = {"server:1": mimic(max_in_flight=16)}
    barn = parrot_node(tmp_path_factory.mktemp("barn"), node="barn", **shared)
    front = parrot_node(tmp_path_factory.mktemp("front"), node="front", pools={}, **shared)
    with ExitStack() as stack:
        yield [stack.enter_context(serving(node)) for node in (barn, front)]


def open_gate(barn, name):
    (Servers.folder_of(barn, "server") / name).touch()


def chat(front, **fields):
    body = {"model": "server:1", "stream": True, **fields}
    reply = front.request("POST", "/v1/chat/completions", json=body, stream=True)
    assert reply.status_code == 200, reply.text
    return reply.headers["Shepherd-Job"], reply.iter_content(None)


def test_a_servers_bytes_arrive_while_it_runs_and_exactly_as_they_are_stored(nodes):
    barn, front = nodes

    def caller(number):
        job, pieces = chat(front, pieces=50, pause=0.002, gate=f"gate-{number}")
        first = next(pieces)
        assert (json.loads(first[5:])["piece"], front.job(job)["node"]) == (0, "barn")
        open_gate(barn, f"gate-{number}")
        whole = first + b"".join(pieces)
        assert (front.job(job)["state"], whole.count(b"data:")) == ("done", 51)
        assert whole == front.get(f"/v1/jobs/{job}/result").content

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(caller, range(32)))


def test_the_client_gets_a_servers_events_as_values(nodes):
    barn, front = nodes
    with Client(front.url, KEY) as client:
        pieces = client.stream("server:1", json.dumps({"pieces": 3, "gate": "values"}))
        assert next(pieces)["piece"] == 0
        open_gate(barn, "values")
        assert [piece["piece"] for piece in pieces] == [1, 2]
        assert [piece["piece"] for piece in pieces.job.pieces()] == [0, 1, 2]
    assert 'first_token_seconds_count{model="server"} 0.0' not in barn.get("/metrics").text


def test_a_hangup_reaches_the_server_on_the_other_node(nodes):
    barn, front = nodes
    body = {"model": "server:1", "stream": True, "pieces": 2, "gate": "never"}
    with front.request("POST", "/v1/chat/completions", json=body, stream=True) as reply:
        job = reply.headers["Shepherd-Job"]
    assert front.wait(job)["state"] == "cancelled"
    until(lambda: f"hangup {job}" in (Servers.folder_of(barn, "server") / "events").read_text())


def test_a_python_models_words_arrive_and_the_loss_of_its_node_is_an_error(nodes):
    barn, front = nodes
    chunks = openai_client(front).chat.completions.create(**asking("one gate:never two", stream=True))
    assert next(chunks).choices[0].delta.content == "one "
    barn.stop(signal.SIGKILL)
    with pytest.raises(openai.APIError, match="lost"):
        list(chunks)
    barn.start()
