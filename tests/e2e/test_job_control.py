"""Cancel, retry, expiry, retention and the limits on what a job may leave."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.fixtures.node import on_both, write_puppet
from tests.fixtures.support import until


def cancel(node, job):
    return node.post(f"/v1/jobs/{job}/cancel")


def test_a_queued_job_is_cancelled_and_never_runs(serve):
    node = serve()
    running, job = node.hold(), node.submit("2")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(node.get, f"/v1/jobs/{job}/result", wait=100)
        assert cancel(node, job).json()["state"] == "cancelled"
        assert (waiter.result().status_code, waiter.result().json()["code"]) == (409, "job_cancelled")
    node.tell("go")
    last = node.run()["id"]
    assert (node.starts(), node.get("/v1/models").json()["models"][0]["queued"]) == ([running, last], 0)
    assert cancel(node, job).status_code == cancel(node, running).status_code == 409


def test_a_job_is_cancelled_while_its_version_loads(serve):
    node = serve()
    node.tell("load-1", "wait")
    job = node.submit()
    until(lambda: "1 load" in node.events())
    assert cancel(node, job).json()["state"] == "cancelled"
    node.tell("loaded")
    assert [node.run()["id"]] == node.starts()


def test_a_job_in_the_window_is_taken_back_and_those_around_it_are_not_charged(serve):
    node = serve()
    for _ in range(10):
        node.predict()
    node.hold()
    jobs = [node.submit() for _ in range(3)]
    assert cancel(node, jobs[1]).ok
    until(lambda: node.job(jobs[2])["state"] == "queued")
    node.tell("go")
    assert [(job["state"], job["attempts"]) for job in map(node.wait, jobs[::2])] == [("done", 1)] * 2
    assert jobs[1] not in node.starts()


@on_both
def test_a_running_job_is_told_to_stop_keeps_its_log_and_its_runner_stays(serve):
    node = serve()
    node.tell("go")
    job = node.hold(do="until_cancelled")
    until(lambda: node.get(f"/v1/jobs/{job}/logs").text == "waiting for go\n")
    assert cancel(node, job).json()["state"] == "cancelled"
    assert node.predict().ok
    assert (f"1 cancelled {job}" in node.events(), node.loads()) == (True, 1)
    node.stop()
    assert node.start().get(f"/v1/jobs/{job}/logs").text == "waiting for go\n"


def test_a_model_that_ignores_a_cancel_is_killed(serve):
    node = serve()
    job = node.hold()
    assert cancel(node, job).ok
    assert node.predict().ok
    assert (node.loads(), node.job(job)["state"]) == (2, "cancelled")


def test_cancelling_one_job_of_a_batch_leaves_the_others_their_run(serve):
    node = serve(model={"env": {"MAX_BATCH": "8"}})
    node.post("/v1/sheep/cpu-0/drain")
    jobs = [node.submit(params={"gate": "go"}) for _ in range(3)]
    node.post("/v1/sheep/cpu-0/resume")
    until(node.starts)
    cancel(node, jobs[1])
    node.tell("go")
    assert [node.wait(job)["state"] for job in jobs] == ["done", "cancelled", "done"]
    assert node.starts() == jobs


def test_a_cancel_that_races_the_finish_tells_the_truth(serve):
    node = serve(storage={"inline_below": 0})
    node.predict(do="nothing")

    def race(number):
        job = node.submit(do="echo", data=b"x", params={"seconds": number % 10 / 1000})
        return job, cancel(node, job).status_code

    with ThreadPoolExecutor(3) as pool:
        replies = dict(pool.map(race, range(120)))
    node.run(do="nothing")
    assert {job: {"cancelled": 200, "done": 409}[node.job(job)["state"]] for job in replies} == replies
    outputs = list(replies.values()).count(409)
    until(lambda: len([path for path in node.stored_files() if "outputs" in path.parts]) == outputs)


def test_a_retry_runs_the_same_inputs_on_the_present_revision(serve):
    node = serve()
    node.tell("fail-1")
    failed = node.run(do="echo", data=b"again" * 200_000)
    (node.cache / "fail-1").unlink()
    write_puppet(node.models / "puppet/1", "mended")
    reply = node.post(f"/v1/jobs/{failed['id']}/retry")
    assert (reply.status_code, reply.json()["state"], reply.json()["error"]) == (200, "queued", None)

    job = node.wait(failed["id"])
    assert (job["state"], job["attempts"]) == ("done", 1)
    assert job["revision"] != failed["revision"]
    assert [change["state"] for change in job["history"]] == [
        *("queued", "running", "failed"),
        *("queued", "running", "done"),
    ]
    assert node.get(f"/v1/jobs/{job['id']}/result").content == b"again" * 200_000
    assert node.post(f"/v1/jobs/{job['id']}/retry").status_code == 409


def test_a_retry_after_a_failed_load_gets_a_load_of_its_own(serve):
    node = serve()
    node.tell("load-1", "raise-once")
    job = node.run()
    assert job["error"]["kind"] == "load"
    node.post(f"/v1/jobs/{job['id']}/retry")
    assert node.wait(job["id"])["state"] == "done"


def test_cancelling_a_smoke_test_fails_its_deployment(serve):
    node = serve()
    sample = node.run()["id"]
    node.tell("load-2", "wait")
    with ThreadPoolExecutor() as pool:
        deployment = pool.submit(node.deploy, "2", smoke=sample)
        (smoke,) = until(lambda: node.get("/v1/jobs", model="puppet:2").json()["jobs"])
        cancel(node, smoke["id"])
    assert (deployment.result().status_code, node.aliases()) == (422, {})


def test_a_cancelled_job_can_be_retried_while_its_first_run_is_still_ending(serve):
    node = serve()
    job = node.hold()
    assert node.post(f"/v1/jobs/{job}/retry").status_code == 409
    cancel(node, job)
    node.post(f"/v1/jobs/{job}/retry")
    node.tell("go")
    assert node.result(job)["attempt"] == 1
    assert node.starts() == [job, job]


def test_a_job_expires_only_if_it_has_not_started(serve):
    node = serve()
    node.predict()
    running = node.hold(expires=6)
    late = node.run("2", expires=6)
    assert (late["error"]["kind"], late["attempts"]) == ("expired", 0)
    node.tell("go")
    assert node.wait(running)["state"] == "done"


@pytest.mark.parametrize("action", ["echo", "copy"])
def test_outputs_past_the_limit_fail_their_job_and_are_not_kept(serve, action):
    node = serve(limits={"output_size": "1KiB"})
    job = node.run(do=action, data=b"x" * 2000)
    assert (job["error"]["kind"], job["outputs"]) == ("model", [])
    assert "`limits.output_size` is 1KiB" in job["error"]["message"]
    assert node.predict(do=action, data=b"x" * 1000).ok


def test_waiters_past_the_limit_are_told_to_come_back(serve):
    node = serve(limits={"waiters": 2})
    job = node.hold()
    with ThreadPoolExecutor() as pool:

        def wait():
            return until(lambda: node.get(f"/v1/jobs/{job}/result", wait=100).status_code == 200)

        waiters = [pool.submit(wait) for _ in range(2)]
        until(lambda: node.get(f"/v1/jobs/{job}", wait=0.01).status_code == 429)
        assert node.predict().json()["code"] == "too_many_waiters"
        assert node.job(job)["state"] == "running"
        node.tell("go")
    assert [waiter.result() for waiter in waiters] == [True, True]


def test_retention_removes_finished_jobs_and_their_files_and_the_ledger_stops_growing(serve):
    node = serve(retention=0.2, pool={"sheep": 2})
    running = node.hold(sheep="cpu-1")

    def pages_after_a_round():
        for size in [60_000] * 40 + [700_000]:
            assert node.predict(do="echo", data=b"x" * size, sheep="cpu-0").ok
        until(lambda: [job["id"] for job in node.get("/v1/jobs").json()["jobs"]] == [running])
        until(lambda: not node.stored_files())
        with closing(sqlite3.connect(node.data / "ledger.db")) as ledger:
            return ledger.execute("PRAGMA page_count").fetchone()[0]

    one_round = 40 * 2 * 60_000 / 4096
    assert [pages_after_a_round() for _ in range(4)][-1] < 1.2 * one_round
    node.tell("go")
