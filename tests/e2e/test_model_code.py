"""Model code as people write it, on a real node."""

import gzip
import json
import re
import time

import pytest

from shepherd.catalog.recent import FRESH
from tests.fixtures.node import Node, on_both
from tests.fixtures.support import until
from tests.runner.rig import write_model

POISONED = """
dead = False
def work(self, job):
    while not (self.cache / job.params["gate"]).exists():
        time.sleep(0.005)
    if job.text() == "poison":
        self.dead = True
    time.sleep(0.05)
    if self.dead:
        raise RuntimeError("CUDA error: device-side assert triggered")
    return job.attempt
"""
MODELS = {
    "singly": POISONED + "predict = work",
    "in-flight": POISONED + "predict = work\nmax_in_flight = 4",
    "batches": POISONED + "max_batch = 4\ndef predict_batch(self, jobs): return list(map(self.work, jobs))",
    "json": "def predict(self, job): return {'json': job.json(), 'sent': len(job.bytes())}",
    "text": "def predict(self, job): return job.text()",
    "after-json": "def predict(self, job): return job.json()['json']",
    "writes": """
        def load(self):
            Path("made").mkdir(exist_ok=True)
            Path(f"made/m{os.getpid()}.py").touch()
            Path("made/same.py").write_text(f"PID = {os.getpid()}")
            while not (self.cache / "loaded").exists():
                time.sleep(0.005)
        def predict(self, job):
            Path(f"made/{job.id}.py").touch()
            return os.getpid()
    """,
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("code"), "m")
    for version, body in MODELS.items():
        write_model(node.models / "m" / version, body)
    node.configure(pools={"cpu": {"type": "bare"}}, limits={"input_size": "4MiB"})
    try:
        yield node.configure(models={"m:after-json": {"preprocess": "m:json"}}).start()
    finally:
        node.close()


@pytest.mark.parametrize("version", ["singly", "in-flight", "batches"])
def test_a_sticky_cuda_error_fails_only_the_guilty_job(node, version):
    texts = ["fine", "fine", "poison", "fine", "fine"]
    jobs = [node.submit(version, data=text, params={"gate": version}) for text in texts]
    node.tell(version)
    guilty = node.wait(jobs.pop(2))
    assert (guilty["error"]["kind"], guilty["attempts"]) == ("model", 1)
    assert "device-side assert" in guilty["error"]["message"]
    assert [node.result(job) for job in jobs] == [1] * 4


@on_both
def test_a_forked_child_is_heard_and_has_ordinary_input_and_signals(serve):
    node = serve()
    job = node.run(do="delegate")["id"]
    assert node.result(job) == [0, -15]
    assert node.get(f"/v1/jobs/{job}/outputs/stdin").content == b""
    events = node.get(f"/v1/jobs/{job}/events").text
    assert re.findall(r"^data: (\d+)$", events, re.MULTILINE) == list(map(str, range(200)))


def zipped(node, data, version="json"):
    return node.request(
        "POST", f"/v1/predict?model=m:{version}", data=data, headers={"Content-Encoding": "gzip"}
    )


@pytest.mark.parametrize("level", [0, 9], ids=["in-a-file", "in-the-message"])
def test_a_gzip_body_is_stored_as_sent_and_inflated_for_the_model(node, level):
    value = {"text": "baa " * 500_000}
    data = gzip.compress(json.dumps(value).encode(), level)
    reply = zipped(node, data)
    assert reply.json() == {"json": value, "sent": len(data)}
    assert node.get(f"/v1/jobs/{reply.headers['Shepherd-Job']}/inputs/input").content == data
    assert zipped(node, data).json()["json"] == value  # A warm version takes a shorter way.
    assert zipped(node, data, "text").text == json.dumps(value)
    assert zipped(node, data, "after-json").json() == value


def test_a_gzip_body_that_is_too_large_or_damaged_is_the_callers_fault(node):
    for data, cause in (
        (gzip.compress(bytes(2**22 + 1)), "limits.input_size"),
        (gzip.compress(b"1")[:-3], "cut off"),
    ):
        reply = zipped(node, data)
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)
    assert zipped(node, b"[1]").json()["json"] == [1]


def test_python_files_that_a_model_writes_are_no_edit(node):
    def submit_after_a_look():
        time.sleep(FRESH)  # For that long the node goes by its last look at the folder.
        return node.submit("writes")

    folder, loads = node.models / "m/writes", node.loads()
    jobs = [node.submit("writes")]
    until((folder / "made/same.py").exists)
    jobs.append(submit_after_a_look())
    node.tell("loaded")
    (first,) = set(map(node.result, jobs))
    assert (node.result(submit_after_a_look()), node.loads()) == (first, loads + 1)

    (folder / "model.py").write_text((folder / "model.py").read_text() + "# edited\n")
    second = node.result(submit_after_a_look())
    assert second != first
    assert (node.result(submit_after_a_look()), node.loads()) == (second, loads + 2)
