"""`after`, and the `preprocess` that stands for it."""

import hashlib
import signal

import pytest

from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import until

BIG = bytes(range(256)) * 4000
MODELS = {
    "puppet:2": {"preprocess": "puppet:1"},
    "puppet:3": {"preprocess": "puppet:2"},
    "puppet:4": {"preprocess": "missing"},
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    tokens = [{"name": name, "token": name, "role": "submit"} for name in ("ann", "bob")]
    node = Node(tmp_path_factory.mktemp("node")).configure(models=MODELS, auth={"tokens": tokens})
    for version in "1234":
        write_puppet(node.models / "puppet" / version, version)
    node.headers = {"Authorization": "Bearer ann"}
    yield node.start()
    node.close()


def delete(node, job):
    assert node.request("DELETE", f"/v1/jobs/{job}").status_code == 204


def test_a_job_takes_the_outputs_of_another_and_keeps_them_when_that_is_deleted(node):
    before = set(node.stored_files())
    first = node.hold(do="copy", files={"a/b": BIG}, gate="first")
    second = node.submit(do="digests", after=first, params={"gate": "second"})
    assert node.job(second)["waiting"] == {
        "reason": "dependency",
        "detail": f"it needs the outputs of job {first}",
        "position": None,
        "eta": None,
    }
    node.stop(signal.SIGKILL)
    node.tell("first")
    node.start().wait(first)
    delete(node, first)
    node.tell("second")
    digests = {"a/b": hashlib.sha256(BIG).hexdigest(), "input": hashlib.sha256(b"copied").hexdigest()}
    assert node.result(second) == digests
    assert node.get(f"/v1/jobs/{second}/inputs/a/b").content == BIG
    delete(node, second)
    assert set(node.stored_files()) == before


def test_only_a_job_that_the_caller_can_see_can_be_followed(node):
    first = node.run()["id"]
    for token, earlier in (("bob", first), ("ann", "nobody")):
        reply = node.request(
            "POST", f"/v1/jobs?model=puppet:1&after={earlier}", headers={"Authorization": f"Bearer {token}"}
        )
        assert (reply.status_code, reply.json()["code"]) == (404, "unknown_job")


def test_a_repeat_is_known_even_when_the_earlier_job_is_gone(node):
    first, other = node.run()["id"], node.run()["id"]
    node.run(id="twice", after=first)
    delete(node, first)
    assert [node.send("/v1/jobs", id="twice", after=job).status_code for job in (first, other)] == [200, 409]


def test_preprocessing_runs_first_once_and_goes_with_its_job(node):
    files, jobs = set(node.stored_files()), len(node.get("/v1/jobs").json()["jobs"])
    for _ in range(2):
        assert node.predict("3", do="echo", data=BIG, id="whole").content == BIG
    *steps, last = sorted(node.get("/v1/jobs", limit=3).json()["jobs"], key=lambda job: job["started_at"])
    assert [job["version"] for job in (*steps, last)] == ["1", "2", "3"]
    assert [job["after"] for job in (*steps, last)] == [None, steps[0]["id"], steps[1]["id"]]
    delete(node, "whole")
    assert (set(node.stored_files()), len(node.get("/v1/jobs").json()["jobs"])) == (files, jobs)


def test_a_failed_step_fails_the_job_and_a_retry_runs_it_again(node):
    node.tell("fail-1")
    job = node.run("3")
    (node.cache / "fail-1").unlink()
    assert (job["error"]["kind"], job["attempts"]) == ("dependency", 0)
    assert "the device is in a bad state" in job["error"]["message"]
    assert node.post(f"/v1/jobs/{job['id']}/retry").ok
    assert node.result(job["id"])["label"] == "3"


def test_a_cancel_stops_the_preprocessing_too(node):
    job = node.submit("2", do="until_cancelled")
    step = node.job(job)["after"]
    until(lambda: step in node.starts())
    assert node.post(f"/v1/jobs/{job}/cancel").json()["state"] == "cancelled"
    until(lambda: f"1 cancelled {step}" in node.events())


def test_a_step_that_cannot_run_is_refused_at_once(node):
    reply = node.send("/v1/jobs", "4")
    assert reply.status_code == 422
    assert "The `preprocess` of puppet:4 cannot run. There is no model `missing`" in reply.json()["detail"]
