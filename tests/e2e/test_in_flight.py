"""Jobs in flight on a real node, as tasks and as threads."""

import shutil

import pytest

from shepherd.sheep.session import TO_STOP
from tests.fixtures.node import Node
from tests.fixtures.support import ROOT, until


@pytest.fixture(scope="module")
def flock(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("in-flight"), "juggler")
    for version in ("tasks", "threads"):
        shutil.copytree(ROOT / "tests/models/juggler", node.models / "juggler" / version)
    models = {"*": {"attempts": 2}, "juggler:threads": {"env": {"THREADS": 1}}}
    try:
        yield node.configure(pools={"cpu": {"type": "bare"}}, models=models).start()
    finally:
        node.close()


class Juggler:
    def __init__(self, node, version, test):
        self.node, self.version, self.test = node, version, test

    def start(self, gate, timeout=None, **params):
        """Submit a job that waits at the gate, and wait for it to get there."""
        job = self.node.submit(
            self.version, params={"gate": f"{self.test}-{gate}", **params}, timeout=timeout
        )
        until(lambda: f"start {job}" in self.node.events())
        if "say" in params:  # It speaks after its start, and ends its line in a write of its own.
            until(lambda: self.node.get(f"/v1/jobs/{job}/logs").text.endswith("\n"))
        return job

    def open(self, gate):
        self.node.tell(f"{self.test}-{gate}")


@pytest.fixture(params=["tasks", "threads"])
def juggler(request, flock):
    return Juggler(flock, request.param, request.node.name)


def test_jobs_end_in_any_order_each_with_its_own_log(flock, juggler):
    jobs = {word: juggler.start(word, say=word) for word in ("one", "two", "three")}
    for word in ("three", "one", "two"):
        assert flock.job(jobs[word])["state"] == "running"
        juggler.open(word)
        assert flock.wait(jobs[word])["state"] == "done"
        assert flock.get(f"/v1/jobs/{jobs[word]}/logs").text == f"{word}\n"
    assert "one\ntwo\nthree\n" in flock.get(f"/v1/sheep/{flock.sheep()[0]['id']}/logs").text


def test_a_timeout_and_a_cancel_touch_no_other_job(flock, juggler):
    spared, cancelled, late = juggler.start("go"), juggler.start("never"), juggler.start("never", timeout=1)
    loads = flock.loads()
    flock.post(f"/v1/jobs/{cancelled}/cancel")
    assert (flock.wait(cancelled)["state"], flock.wait(late)["error"]["kind"]) == ("cancelled", "timeout")
    until(lambda: {f"cancelled {cancelled}", f"cancelled {late}"} <= set(flock.events()))
    juggler.open("go")
    assert (flock.result(spared)["attempt"], flock.loads()) == (1, loads)


def test_only_the_job_that_crashes_alone_is_charged(flock, juggler):
    innocent = [juggler.start("go", seconds=0.3) for _ in range(3)]
    guilty = juggler.start("go", do="crash")
    juggler.open("go")
    job = flock.wait(guilty)
    assert (job["error"]["kind"], job["attempts"]) == ("crash", 2)
    assert [flock.result(job)["attempt"] for job in innocent] == [1, 1, 1]


def test_the_others_finish_before_a_deaf_job_is_killed(flock):
    juggler = Juggler(flock, "threads", "deaf")
    deaf, patient = juggler.start("never", deaf=True), juggler.start("go")
    flock.post(f"/v1/jobs/{deaf}/cancel")
    # By the node's own clock, this one times out no sooner than the deaf job has had its time to stop.
    assert flock.wait(juggler.start("never", timeout=TO_STOP))["error"]["kind"] == "timeout"
    juggler.open("go")
    runner = flock.result(patient)["runner"]
    assert flock.events().count(f"start {patient}") == 1
    assert flock.predict("threads").json()["runner"] != runner
