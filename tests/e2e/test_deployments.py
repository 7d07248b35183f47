"""Versions change under load, with no failed request, even on a single sheep."""

import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from shepherd.cli import main
from tests.fixtures.docker import locked
from tests.fixtures.node import on_both, on_docker, write_puppet
from tests.fixtures.support import until
from tests.fixtures.traffic import traffic

QUICK_TURNS = {"max_wait": 0.2}


def history(node):
    deployments = node.get("/v1/deployments", model=node.model).json()["deployments"]
    return [(deployment["version"], deployment["state"]) for deployment in deployments]


def test_first_use_fixes_the_default_until_a_deployment_moves_it(serve):
    node = serve()
    assert node.predict(None).headers["Shepherd-Model"] == "puppet:3"
    write_puppet(node.models / "puppet/latest", "latest")
    assert node.predict("@default").json()["label"] == "3"
    assert node.roll_back().json()["code"] == "nothing_to_roll_back"
    assert node.deploy("1").ok and node.aliases() == {"default": {"1": 100}}
    assert node.roll_back().json()["versions"] == {"3": 100}


@on_both
def test_deploying_and_rolling_back_under_load_fails_no_request(serve):
    node = serve(scheduler=QUICK_TURNS)
    node.deploy("1")
    with traffic(node, None) as flow:
        for change, expected in [(lambda: node.deploy("2"), "2"), (node.roll_back, "1")]:
            flow.wait_for(10)
            assert change().status_code == 200
            assert node.predict(None).json()["label"] == expected
        flow.wait_for(10)
    assert flow.labels() == {"1", "2"}
    assert all(
        reply.headers["Shepherd-Model"] == f"{node.model}:{reply.json()['label']}" for reply in flow.replies
    )
    assert history(node) == [("2", "rolled_back"), ("1", "live")]


@on_both
def test_a_broken_version_is_refused_and_the_old_one_keeps_serving(serve):
    node = serve()
    node.deploy("1")
    node.tell("load-2", "raise")
    node.tell("fail-3")
    sample = node.run("1", "echo", data=b"sample")["id"]
    with traffic(node, None) as flow:
        flow.wait_for(5)
        unloadable, failing = node.deploy("2"), node.deploy("3", smoke=sample)
        flow.wait_for(5)
    assert (unloadable.status_code, failing.status_code) == (422, 422)
    assert "the weights are missing" in unloadable.json()["log"]
    assert "bad state" in failing.json()["log"]
    assert flow.labels() == {"1"}
    assert history(node) == [("3", "failed"), ("2", "failed"), ("1", "live")]


def test_a_smoke_test_runs_the_earlier_jobs_inputs_on_the_new_version(serve):
    node = serve()
    sample = node.run("1", "copy", files={"small": b"a", "large": b"b" * 700_000})
    assert node.deploy("2", smoke=sample["id"], alias="beta").status_code == 200
    smoke = node.get("/v1/jobs").json()["jobs"][0]
    assert (smoke["version"], smoke["inputs"], smoke["outputs"]) == ("2", sample["inputs"], sample["outputs"])
    assert node.predict("@beta").json()["label"] == "2"


def test_a_slow_deployment_answers_202_and_a_later_one_takes_its_place(serve):
    node = serve(pool={"sheep": 2})
    node.tell("load-2", "wait")
    slow = node.deploy("2", wait=0.05)
    assert (slow.status_code, slow.json()["state"]) == (202, "loading")
    assert node.deploy("1").status_code == 200
    node.tell("loaded")
    node.predict("2")
    assert (history(node), node.aliases()) == ([("1", "live"), ("2", "failed")], {"default": {"1": 100}})


def test_a_rollback_moves_only_the_queued_jobs_that_came_by_the_alias(serve):
    node = serve()
    for version in "123":
        node.deploy(version)
    assert history(node) == [("3", "live"), ("2", "superseded"), ("1", "superseded")]
    node.post("/v1/sheep/cpu-0/drain")
    by_alias, by_version = node.submit(None), node.submit("3")
    assert [node.roll_back().status_code for _ in range(3)] == [200, 200, 409]
    node.post("/v1/sheep/cpu-0/resume")
    assert [node.result(job)["label"] for job in (by_alias, by_version)] == ["1", "3"]


def test_a_deployment_that_was_repeated_is_rolled_back_in_one_step(serve):
    node = serve()
    for version in "1122":
        node.deploy(version)
    assert node.roll_back().json()["versions"] == {"1": 100}
    assert node.roll_back().status_code == 409


def test_a_canary_shares_the_traffic_and_outlasts_a_restart(serve):
    node = serve()
    assert node.deploy("2", weight=50).json()["code"] == "no_stable_version"
    node.deploy("1")
    node.deploy("2", weight=40)
    node.stop(signal.SIGKILL)
    node.start()
    assert node.aliases() == {"default": {"1": 60, "2": 40}}
    assert {node.predict(None).json()["label"] for _ in range(50)} == {"1", "2"}
    assert {node.predict(None, "reject").status_code for _ in range(80)} == {422}
    assert history(node) == [("2", "live"), ("1", "live")]


@pytest.mark.parametrize("trouble", ["fail-2", "load-2"])
def test_a_canary_that_fails_withdraws_itself(serve, trouble):
    node = serve(pool={"parked": 0})
    node.deploy("1")
    node.deploy("2", weight=10)
    node.deploy("2", weight=90)
    node.post("/v1/sheep/cpu-0/drain")
    node.tell(trouble, "raise")
    jobs = [node.submit(None) for _ in range(50)]
    node.post("/v1/sheep/cpu-0/resume")
    until(lambda: node.aliases() == {"default": {"1": 100}})
    assert history(node) == [("2", "withdrawn"), ("2", "withdrawn"), ("1", "live")]
    assert sum(node.wait(job)["state"] == "failed" for job in jobs) >= 20
    assert node.predict(None).json()["label"] == "1"


def test_a_mistaken_deployment_gets_the_cause(serve):
    node = serve()
    write_puppet(node.models / "puppet/1.10", "1.10")
    for reply, status, words in [
        (node.deploy("9"), 404, "no version `9`"),
        (node.deploy("1", smoke="nope"), 404, "no job `nope`"),
        (node.deploy("1", weight=0), 400, "from 1 to 100"),
        (node.deploy("1", wieght=5), 400, "no field `wieght`"),
        (node.deploy(None), 400, "`version`"),
        (node.deploy(["1"]), 400, "must be text"),
        (node.request("POST", "/v1/deployments", data=b"{nope"), 400, "not JSON"),
        (node.roll_back(model="other"), 404, "no model `other`"),
    ]:
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    unquoted = node.request("POST", "/v1/deployments", data=b'{"model": "puppet", "version": 1.10}')
    assert unquoted.json()["version"] == "1.10"


@on_both
def test_a_deployment_loads_afresh_and_only_a_good_one_replaces_the_runner(serve):
    node = serve(scheduler=QUICK_TURNS)
    node.deploy("1")
    sample = node.run("1")["id"]
    old = node.result(sample)["runner"]
    with traffic(node, None) as flow:
        node.tell("load-1", "raise")
        assert [node.deploy("1", smoke=smoke).status_code for smoke in (sample, None)] == [422, 422]
        node.tell("load-1")
        assert node.deploy("1", smoke=node.run("1", "fail")["id"]).status_code == 422
        flow.wait_for(5)
        assert {reply.json()["runner"] for reply in flow.replies} == {old}

        assert node.deploy("1", smoke=sample).status_code == 200
        tried = next(job for job in node.get("/v1/jobs", limit=1000).json()["jobs"] if job["priority"])
        assert node.predict(None).json()["runner"] == node.result(tried["id"])["runner"] != old
        flow.wait_for(5)
    assert "#" not in tried["revision"]
    loads = node.loads()
    assert node.deploy("1").ok and node.predict(None).ok
    until(lambda: node.sheep()[0]["parked"] == [])
    assert node.loads() == loads + 1


def test_a_rollback_after_a_canary_has_withdrawn_itself_can_be_made_safe(serve):
    def rollback(*words):
        return CliRunner().invoke(main, ["rollback", *words, "--url", node.url])

    node = serve()
    for version, weight in (("1", 100), ("2", 100), ("3", 99)):
        node.deploy(version, weight=weight)
    assert "Warning" not in rollback("puppet", "--dry-run").output
    node.tell("fail-3")
    until(lambda: node.predict(None) is not None and node.aliases() == {"default": {"2": 100}})

    assert node.roll_back(version="3").json()["code"] == "other_version"
    refused, tried = rollback("puppet:3"), rollback("puppet", "--dry-run")
    assert (refused.exit_code, "would undo puppet:2, and not puppet:3" in refused.stderr) == (1, True)
    assert "To go to puppet:3, deploy it" in refused.stderr
    assert "the canary puppet:3 has withdrawn itself" in tried.stderr
    assert tried.stdout == "Would undo puppet:2. puppet@default would run version 1.\n"
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs):
        terminal.write(b"n\n")
        command = [sys.executable, "-m", "shepherd", "rollback", "puppet", "--url", node.url]
        assert (
            subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, timeout=120).returncode == 1
        )
        screen = bytearray()
        until(lambda: screen.extend(terminal.read(4096)) or b"Aborted" in screen)
    assert b"has withdrawn itself" in screen and b"Go on?" in screen
    assert node.aliases() == {"default": {"2": 100}}
    assert rollback("puppet:2").output == "Undid puppet:2. puppet@default now runs version 1.\n"


@on_docker
def test_a_deployed_image_that_has_been_pruned_asks_for_a_deployment(
    serve, build_model, docker_client, tmp_path
):
    node = serve(pool={"parked": 0})
    other, node.model = node.model, f"pruned-{node.model}"  # Its images outlast this test.
    tag = build_model(write_puppet(tmp_path / "puppet/4", "old"), node.model, "4")
    digest = node.deploy("4").json()["digest"]
    assert node.post("/v1/predict", {}, model=f"{other}:1").ok
    build_model(write_puppet(tmp_path / "puppet/4", "new"), node.model, "4")
    with locked("images"):
        docker_client.api.remove_image(digest, noprune=True)
    assert f"`shepherd deploy {node.model}:VERSION`" in node.run(None)["error"]["message"]
    assert node.deploy(tag.partition(":")[2]).ok and node.predict(None).json()["label"] == "new"


@pytest.mark.parametrize("smoke", [False, True], ids=["load", "smoke"])
def test_a_deployment_under_load_costs_one_load_and_the_place_of_an_idle_model(serve, smoke):
    node = serve(pool={"parked": 2}, scheduler=QUICK_TURNS)
    for name in ("slow", "slower"):  # So they are worth more than either version of the puppet.
        source = write_puppet(node.models / name / "1", "1") / "model.py"
        source.write_text(source.read_text() + "\nimport time; time.sleep(2)\n")
        assert node.post("/v1/predict", {}, model=f"{name}:1").ok
    assert node.deploy("1").ok
    sample = node.run()["id"] if smoke else None
    with traffic(node, None) as flow:
        flow.wait_for(5)
        assert node.deploy("2", smoke=sample).json()["state"] == "live"
        until(lambda: flow.replies[-1].json()["label"] == "2")
        assert node.roll_back().ok
        until(lambda: flow.replies[-1].json()["label"] == "1")
    assert [event for event in node.events() if event.endswith("load")] == ["1 load", "2 load"]


def test_a_removed_model_keeps_its_alias_but_is_offered_to_no_client(serve):
    node = serve()
    write_puppet(node.models / "other/1", "1")
    assert node.deploy("1").ok
    shutil.rmtree(node.models / "puppet")
    listed = node.get("/v1/models").json()
    assert [model["name"] for model in listed["models"]] == ["other", "puppet"]
    assert [model["id"] for model in listed["data"]] == ["other"]
