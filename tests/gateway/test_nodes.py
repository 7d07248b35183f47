"""A request lasts only as long as its caller, whichever node is lost; and its prompt not much longer."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest

from tests.fixtures.node import storage_section
from tests.fixtures.support import until
from tests.gateway.rig import asking, call, jobs, openai_client, parrot_node, serving, text_of

CHAT = "/v1/chat/completions"


@pytest.fixture
def join(tmp_path, database_url, s3):
    with ExitStack() as stack:

        def start(name, **sections):
            shared = {"database": database_url, "storage": storage_section(s3)}
            return stack.enter_context(serving(parrot_node(tmp_path / name, node=name, **shared, **sections)))

        yield start


def states(node):
    return [job["state"] for job in reversed(jobs(node))]


def test_a_killed_nodes_requests_are_cancelled_when_it_is_back_and_prompts_are_deleted_early(tmp_path):
    with serving(parrot_node(tmp_path)) as node, call(node, CHAT, asking("gate:never")):
        until(lambda: states(node) == ["running"] and node.starts())
        with call(node, "/v1/embeddings", {"model": "parrot:2", "input": ["a", "b" * 100_000]}):
            until(lambda: len(states(node)) == 3)
            ordinary = node.submit(data=b"ordinary")
            node.stop(signal.SIGKILL)
        node.start().wait(ordinary)
        assert (states(node), len(node.starts())) == (["cancelled"] * 3 + ["done"], 2)

        assert node.stored_files()
        node.stop()
        node.configure(gateway={"retention": "1s"}).start()
        until(lambda: states(node) == ["done"] and not node.stored_files(), timeout=30)


def test_a_node_that_stops_tells_its_callers_to_come_back(tmp_path):
    with serving(parrot_node(tmp_path)) as node, ThreadPoolExecutor() as pool:
        stream = openai_client(node).chat.completions.create(**asking("one gate:never", stream=True))
        queued = [
            pool.submit(node.post, path, asking("two", input="two")) for path in (CHAT, "/v1/embeddings")
        ]
        until(lambda: len(states(node)) == 3)
        assert node.stop() == 0
        with pytest.raises(openai.APIError, match=r"stopping|not run again"):
            list(stream)
        for reply in (each.result() for each in queued):
            assert (reply.status_code, reply.json()["error"]["code"]) == (503, "stopping")
            assert "x-should-retry" not in reply.headers
        assert states(node.start())[1:] == ["cancelled"] * 2 and len(node.starts()) == 1


def test_the_requests_of_a_node_whose_lease_lapses_are_cancelled_where_they_run(join):
    front, barn = join("front", pools={}, lease=4), join("barn", lease=4)
    until(front.sheep)
    with openai_client(front) as client:
        assert len(client.embeddings.create(model="parrot:1", input=["a"] * 40).data) == 40
    with call(front, CHAT, asking("gate:never")), call(front, CHAT, asking("gate:never", stream=True)):
        until(lambda: sorted(states(barn)[40:]) == ["queued", "running"])
        front.stop(signal.SIGKILL)
    until(lambda: states(barn)[40:] == ["cancelled"] * 2)
    assert barn.run(data=b"the sheep is free")["state"] == "done"


def test_the_loss_of_the_runners_node_ends_only_the_streams_that_had_begun(join):
    front, barn = join("front", pools={}), join("barn", pools={"cpu": {"type": "bare", "sheep": 2}})
    until(front.sheep)
    with openai_client(front, max_retries=0) as client, ThreadPoolExecutor() as pool:
        begun = client.chat.completions.create(**asking("one gate:go two", stream=True))
        assert text_of([next(begun)]) == "one "
        silent = pool.submit(client.chat.completions.create, **asking("gate:go two", "parrot:2", stream=True))
        until(lambda: len(barn.starts()) == 2)
        barn.stop(signal.SIGKILL)
        barn.tell("go")
        barn.start()
        with pytest.raises(openai.APIError, match=r"not run again|was lost"):
            list(begun)
        assert text_of(silent.result()) == "two "
    assert (states(front), len(barn.starts())) == (["failed", "done"], 3)


RAISES_IN_COMPANY = """
import time
from shepherd.runner import Model

class Pairs(Model):
    max_batch = 2

    def load(self):
        while not (self.cache / "go").exists():
            time.sleep(0.01)

    def predict_batch(self, jobs):
        for job in jobs:
            job.emit(f"one of {len(jobs)}")
        if len(jobs) > 1:
            raise ValueError("no good")
        return ["alone"]
"""


def test_when_a_batch_raises_a_job_that_has_emitted_runs_again_unless_its_caller_streams(tmp_path):
    node = parrot_node(tmp_path)
    (node.models / "parrot/1/model.py").write_text(RAISES_IN_COMPANY)
    with serving(node), openai_client(node) as client, ThreadPoolExecutor() as pool:
        create = client.chat.completions.create
        whole = pool.submit(create, **asking(""))
        streamed = pool.submit(lambda: list(create(**asking("", stream=True))))
        until(lambda: states(node) == ["queued"] * 2 and node.cache.exists())
        node.tell("go")
        assert whole.result().choices[0].message.content == "alone"
        with pytest.raises(openai.APIError, match="not run again"):
            streamed.result()
        assert sorted((job["state"], job["attempts"]) for job in jobs(node)) == [("done", 1), ("failed", 1)]
