"""A group whose items are tasks: each gets a container of its own."""

import signal

import pytest

from tests.fixtures.groups import counts, ended, group_of, results_of, submit_group
from tests.fixtures.support import until

REPEAT = """
if "gate" in params:
    gate(params["gate"])
if params.get("needs") and not Path("/gates", params["needs"]).exists():
    sys.exit(3)
(out / "job").write_text(os.environ["SHEPHERD_JOB"])
if params["times"]:
    result((job / "in/input").read_text() * params["times"])
"""


@pytest.fixture(scope="module")
def node(start):
    with start({"1": {}}) as node:
        yield node


def submit(node, items):
    return submit_group(node, items, params={"code": REPEAT, "times": 2})


def at_the_gate(node, group_id, name):
    """After quick tasks a sheep fetches the next item ahead, and gives it back once this one proves slow."""

    def running():
        return {
            job["name"]: job["id"]
            for job in node.get("/v1/jobs", group=group_id, state="running").json()["jobs"]
        }

    job_id = until(lambda: running().get(name))
    node.reach(job_id, "go")
    until(lambda: running().keys() == {name})
    return job_id


def test_each_item_gets_its_input_and_params_and_a_retry_runs_only_what_failed(node):
    group_id = submit(
        node,
        [
            {"input": "a"},
            {"input": "b", "params": {"needs": "mended"}},
            {"input": "c", "params": {"times": 0}},
        ],
    )
    assert ended(node, group_id)["counts"] == counts(done=2, failed=1)
    plain, failed, silent = results_of(node, group_id)
    assert plain["output"] == "aa" == node.get(plain["url"]).json()
    assert (failed["state"], failed["output"]) == ("failed", None)
    assert failed["error"]["message"] == node.job(failed["job"])["error"]["message"]
    assert silent["output"] is None
    assert node.outputs(node.get(silent["url"]).json()) == {"job": silent["job"].encode()}

    before = node.job(plain["job"])
    (node.gates / "mended").touch()
    node.post(f"/v1/groups/{group_id}/retry")
    assert ended(node, group_id)["counts"] == counts(done=3)
    assert [result["output"] for result in results_of(node, group_id)] == ["aa", "bb", None]
    assert node.job(plain["job"]) == before


def test_a_cancel_stops_the_running_task_and_starts_no_other(node, docker_client):
    group_id = submit(node, [{"input": "a", "params": {"gate": "go"}}, {"input": "b"}])
    at_the_gate(node, group_id, "1")
    node.post(f"/v1/groups/{group_id}/cancel")
    group = ended(node, group_id)
    assert (group["state"], group["counts"]) == ("cancelled", counts(cancelled=2))
    assert node.job(results_of(node, group_id)[1]["job"])["started_at"] is None
    until(lambda: not node.containers(docker_client))


def test_after_a_kill_in_mid_task_each_item_is_there_once(node):
    group_id = submit(node, [{"input": "a"}, {"input": "b", "params": {"gate": "go"}}, {"input": "c"}])
    job_id = at_the_gate(node, group_id, "2")
    assert group_of(node, group_id)["counts"] == counts(done=1, running=1, queued=1)
    node.stop(signal.SIGKILL)
    node.start().open(job_id, "go")
    assert ended(node, group_id)["counts"] == counts(done=3)
    assert [result["output"] for result in results_of(node, group_id)] == ["aa", "bb", "cc"]
