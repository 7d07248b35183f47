"""Whatever a model does, it harms only its own jobs."""

import sqlite3
from contextlib import closing

import pytest

from tests.fixtures.node import on_both, on_docker, storage_section, write_puppet
from tests.fixtures.support import until

BATCHES = {"env": {"MAX_BATCH": "8"}}


def as_one_batch(node, *actions):
    """Queue the jobs while the sheep is drained, so that one claim takes them all."""
    node.post("/v1/sheep/cpu-0/drain")
    jobs = [node.submit(do=action) for action in actions]
    node.post("/v1/sheep/cpu-0/resume")
    return [node.wait(job) for job in jobs]


@on_both
def test_an_exception_fails_the_job_at_once_and_the_runner_stays(serve):
    node = serve()
    before = node.predict().json()["runner"]
    job = node.run(do="fail")
    assert (job["state"], job["attempts"], job["error"]["kind"]) == ("failed", 1, "model")
    assert job["error"]["message"] == "ValueError: no good"
    assert 'raise ValueError("no good")' in job["error"]["traceback"]
    assert node.predict().json()["runner"] == before


@on_both
@pytest.mark.parametrize(
    ("action", "cause", "last_words"), [("exit", "code 3", "last words"), ("segfault", "SIGSEGV", "segfault")]
)
def test_a_crash_is_tried_again_and_then_fails_alone(serve, action, cause, last_words):
    node = serve(model={"attempts": 2})
    for _ in range(5):  # Quick jobs widen the window, so the ones behind are at the runner when it dies.
        node.predict()
    held = node.hold()
    guilty, behind = node.submit(do=action), [node.submit() for _ in range(3)]
    node.tell("go")

    job = node.wait(guilty)
    assert (job["state"], job["attempts"], job["error"]["kind"]) == ("failed", 2, "crash")
    assert cause in job["error"]["message"]
    assert last_words in job["error"]["traceback"]
    assert [change["state"] for change in job["history"]] == ["queued", "running"] * 2 + ["failed"]
    assert [(job["state"], job["attempts"]) for job in map(node.wait, [held, *behind])] == [("done", 1)] * 4


def test_a_job_that_crashes_once_succeeds_on_its_second_attempt(serve):
    assert serve().predict(do="exit_once").json()["attempt"] == 2


def test_a_runner_killed_from_outside_costs_its_job_one_attempt(serve):
    node = serve()
    job = node.hold()
    (runner,) = [child for child in node.children() if child.cmdline()[-1].endswith("runner")]
    runner.kill()
    node.tell("go")
    assert node.result(job)["attempt"] == 2
    assert "SIGKILL" in node.job(job)["history"][2]["reason"]


def test_a_crash_in_a_batch_charges_only_the_guilty_job(serve):
    node = serve(model={**BATCHES, "attempts": 1})
    jobs = as_one_batch(node, None, "exit", None)
    assert [(job["state"], job["attempts"]) for job in jobs] == [("done", 1), ("failed", 1), ("done", 1)]
    assert node.result(jobs[2]["id"])["batch"] == [jobs[2]["id"]]


@pytest.mark.parametrize(("action", "failure"), [("reject", "input"), ("spoil_batch", "model")])
def test_a_bad_item_of_a_batch_fails_alone(serve, action, failure):
    node = serve(model=BATCHES)
    first, bad, last = as_one_batch(node, None, action, None)
    assert (first["state"], bad["error"]["kind"], last["state"]) == ("done", failure, "done")
    assert len(node.result(first["id"])["batch"]) == (3 if action == "reject" else 1)


def test_a_slow_batch_that_raises_is_taken_back_and_still_runs_singly(serve):
    node = serve(model={"env": {"MAX_BATCH": "8", "STUBBORN": "yes"}})
    assert [job["state"] for job in as_one_batch(node, None, "spoil_batch", None)] == [
        "done",
        "failed",
        "done",
    ]


def test_a_runner_that_hangs_between_jobs_is_replaced_free_of_charge(serve):
    node = serve(model={"timeout": 5})
    node.predict()
    next(child for child in node.children() if child.cmdline()[-1].endswith("runner")).suspend()
    assert node.predict().json()["attempt"] == 1


def test_a_runner_whose_folder_is_removed_is_replaced_free_of_charge(serve):
    node = serve()
    node.predict(do="vandalise")
    assert node.predict(data=b"x" * 700_000).json()["attempt"] == 1


@on_docker
def test_passing_the_memory_limit_fails_as_oom_and_says_the_limit(serve):
    node = serve(model={"memory": "200MiB"})
    node.tell("load-2", "hog")
    for job in (node.run("1", "hog"), node.run("2")):
        assert job["error"]["kind"] == "oom"
        assert "200MiB" in job["error"]["message"]
    assert node.predict().ok


def test_a_runner_that_has_gone_bad_is_replaced(serve):
    node = serve()
    before = node.predict().json()["runner"]
    assert [node.predict(do=do).status_code for do in ("poison", None, None)] == [424] * 3
    assert node.predict().json()["runner"] != before


@on_both
def test_a_job_that_hangs_times_out_and_the_queue_moves_on(serve):
    node = serve()
    hung, behind = node.submit(do="hang", timeout=0.3), node.submit()
    assert node.wait(hung)["error"]["kind"] == "timeout"
    assert node.wait(behind)["state"] == "done"
    assert node.loads() == 2


def test_a_model_that_heeds_a_timeout_keeps_its_runner(serve):
    node = serve(model={"timeout": 2})
    job = node.run(do="until_cancelled", timeout=3600)
    assert job["error"]["message"] == "The job did not finish within its timeout of 2 s."
    assert node.predict().ok
    assert node.loads() == 1


@on_both
def test_a_failed_load_fails_the_queue_together_and_mending_needs_no_restart(serve):
    node = serve()
    node.tell("load-1", "raise")
    node.post("/v1/sheep/cpu-0/drain")
    jobs = [node.submit() for _ in range(10)]
    node.post("/v1/sheep/cpu-0/resume")
    for job in map(node.wait, jobs):
        assert job["error"]["kind"] == "load"
        assert "RuntimeError: cannot load" in job["error"]["message"]
        assert "the weights are missing" in job["error"]["traceback"]
    assert node.loads() == 1

    node.tell("load-1", "")
    assert node.predict().json()["label"] == "1"


def test_a_failed_load_is_not_repeated_while_the_ledger_is_slow_to_fail_its_jobs(serve):
    node = serve()
    node.tell("load-1", "wait-and-raise")
    job = node.submit()
    until(lambda: "1 load" in node.events())
    with closing(sqlite3.connect(node.data / "ledger.db", timeout=60)) as ledger:
        ledger.execute("BEGIN IMMEDIATE")
        node.tell("loaded")
        until(lambda: "locked" in node.log().partition("cannot load")[2])
    assert node.wait(job)["error"]["kind"] == "load"
    assert node.loads() == 1


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.py", "def oops(:", "SyntaxError"),
        ("model.py", "import no_such_module", "no_such_module"),
        ("model.py", "x = 1", "must define one subclass"),
        ("requirements.txt", "not a requirement !!", "requirement"),
    ],
)
def test_a_broken_folder_fails_with_the_cause_until_it_is_mended(serve, file, content, cause):
    node = serve()
    path = node.models / "puppet/1" / file
    path.write_text(content)
    error = node.run()["error"]
    assert error["kind"] == "load"
    assert cause in error["message"]

    path.unlink()
    write_puppet(path.parent, "mended")
    assert until(lambda: node.predict().json().get("label")) == "mended"


@pytest.mark.parametrize(("how", "failure", "loads"), [("exit", "load", 1), ("killed", "crash", 3)])
def test_a_death_while_loading_is_tried_again_only_if_it_came_from_outside(serve, how, failure, loads):
    node = serve()
    node.tell("load-1", how)
    assert node.run()["error"]["kind"] == failure
    assert node.loads() == loads


@on_both
def test_a_silent_load_is_shown_waited_for_and_not_charged_to_the_job(serve):
    node = serve(pool={"sheep": 2}, model={"load_timeout": 600})
    node.tell("load-1", "wait")
    job = node.submit(timeout=2)
    until(lambda: "1 load" in node.events())
    assert node.job(job)["waiting"]["reason"] == "loading"
    assert ("loading", f"{node.model}:1") in [(sheep["state"], sheep["model"]) for sheep in node.sheep()]
    assert node.run("2", "until_cancelled", timeout=2.5)["error"]["kind"] == "timeout"  # So it is past 2 s.
    node.tell("loaded")
    assert node.wait(job)["state"] == "done"


def test_a_load_that_never_ends_fails_at_load_timeout(serve):
    node = serve(model={"load_timeout": 1})
    node.tell("load-1", "wait")
    error = node.run()["error"]
    assert (error["kind"], "load_timeout" in error["message"]) == ("load", True)
    until(lambda: node.sheep()[0]["state"] == "empty")


@on_both
def test_unreadable_output_and_exceptions_leave_the_job_readable(serve):
    node = serve()
    log = node.get(f"/v1/jobs/{node.run(do='babble')['id']}/logs")
    assert log.text == "first \ufffd\ufffd\0 line\nlast line\n"
    assert "Unprintable" in node.run(do="fail_unprintably")["error"]["message"]
    assert node.run(do="fail_with_nul")["error"]["message"] == r"ValueError: a\x00b\udc80"


def test_a_flood_of_output_keeps_its_start_and_its_end(serve):
    node = serve()
    job = node.run(do="babble", params={"megabytes": 40})
    log = node.get(f"/v1/jobs/{job['id']}/logs").content
    assert log.startswith(b"first ") and log.endswith(b"x\nlast line\n")
    assert b"bytes were left out" in log
    assert 15 * 2**20 < len(log) <= 16 * 2**20


@on_both
def test_a_multi_process_data_loader_works(serve):
    assert serve().predict(do="load_data").text == "2"


@on_both
def test_a_link_among_the_outputs_is_not_served(serve, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").write_text("the node's secret")
    node = serve()
    job = node.run(do="link", params={"to": str(tmp_path / "private/key")})
    assert [file["name"] for file in job["outputs"]] == ["honest.txt"]
    assert node.get(f"/v1/jobs/{job['id']}/outputs/secret").status_code == 404
    assert (tmp_path / "private/key").read_text() == "the node's secret"


@on_both
def test_a_model_cannot_alter_its_stored_inputs(serve):
    node, data = serve(), b"original" * 100_000
    job = node.run(do="scribble", data=data)
    assert node.get(f"/v1/jobs/{job['id']}/inputs/input").content == data


def test_outputs_nested_without_end_fail_their_job_and_are_removed(serve):
    node = serve()
    assert "nested more than 100 deep" in node.run(do="burrow")["error"]["message"]
    assert node.predict().ok
    until(lambda: len(list((node.data / "scratch").iterdir())) == 1)


def test_a_job_is_not_done_until_its_output_is_stored(serve, own_minio):
    node = serve(storage=storage_section(own_minio.settings()))
    job = node.hold(do="echo", data=b"precious")
    own_minio.stop()
    node.tell("go")
    until(lambda: "Waiting for an outage" in node.log())
    assert node.job(job)["state"] == "running"

    own_minio.start()
    assert (node.wait(job)["state"], node.job(job)["attempts"]) == ("done", 1)
    assert node.get(f"/v1/jobs/{job}/result").content == b"precious"
