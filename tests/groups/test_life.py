"""Groups through kills, on several nodes, and on other kinds of model."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.test_webhooks import SECRET, receivers  # noqa: F401
from tests.fixtures.groups import counts, ended, group_of, results_of, send_group, submit_group
from tests.fixtures.node import storage_section
from tests.fixtures.servers import mimic
from tests.fixtures.support import until


def numbered(count, **gates):
    """`gates` gives the item at which each holds the run up."""
    items = [{"input": str(number)} for number in range(count)]
    for gate, number in gates.items():
        items[number]["params"] = {"gate": gate}
    return items


def assert_each_once(node, group_id, count):
    assert ended(node, group_id)["counts"] == counts(done=count)
    results = results_of(node, group_id)
    assert [(result["name"], result["output"]) for result in results] == [
        (str(n + 1), str(n)) for n in range(count)
    ]


def test_after_kills_each_item_is_there_once_and_the_end_is_told(serve, receivers):  # noqa: F811
    hooks = receivers[0]
    node = serve(webhooks={"allow": [hooks.url], "secret": SECRET})
    assert send_group(node, [{}], webhook="http://127.0.0.1:1/").json()["code"] == "webhook_not_allowed"
    group_id = submit_group(node, numbered(3000, first=700, second=2500), "text", webhook=hooks.url)
    for gate, done in (("first", 300), ("second", 2100)):
        until(lambda done=done: group_of(node, group_id)["counts"]["done"] >= done)
        assert group_of(node, group_id)["eta"] is not None
        node.stop(signal.SIGKILL)
        node.tell(gate)
        node.start()
    assert_each_once(node, group_id, 3000)
    (call,) = until(lambda: hooks.calls)
    assert (call["type"], call["data"]) == ("group.done", group_of(node, group_id))


def test_a_group_outlives_the_node_that_took_it_and_any_node_tells_of_its_end(serve, database_url, s3):
    shared = {"database": database_url, "storage": storage_section(s3), "lease": 4}
    front, first, second = (
        serve(node="front", pools={}, **shared),
        serve(node="a", **shared),
        serve(node="b", **shared),
    )
    group_id = submit_group(first, numbered(400, half=200), "text")
    until(lambda: group_of(front, group_id)["counts"]["done"] >= 100)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(ended, front, group_id)
        first.stop(signal.SIGKILL)
        second.tell("half")
        assert waiter.result()["state"] == "done"
    assert_each_once(front, group_id, 400)


def test_a_version_that_does_not_load_fails_a_whole_list_and_a_retry_mends_it(serve):
    node = serve(limits={"queued_jobs": 40})
    node.tell("load-1", "raise")
    group_id = submit_group(node, numbered(200), "text")
    assert ended(node, group_id)["counts"] == counts(failed=200)
    assert node.events().count("1 load") <= 3
    (cause,) = node.get(f"/v1/groups/{group_id}/failures").json()["causes"]
    assert (cause["kind"], cause["count"]) == ("load", 200)
    (node.cache / "load-1").unlink()
    node.post(f"/v1/groups/{group_id}/retry")
    assert_each_once(node, group_id, 200)


def test_items_go_to_an_http_model_at_the_groups_path(serve):
    node = serve(models={"web:1": mimic(max_in_flight=4)})
    assert send_group(node, [{}], model="web", path="/secret").json()["code"] == "path_not_allowed"
    group_id = submit_group(node, [{"input": {"n": n}} for n in range(9)], model="web", path="/v1/embed")
    assert ended(node, group_id)["counts"] == counts(done=9)
    results = results_of(node, group_id)
    assert [(r["output"]["path"], json.loads(r["output"]["body"])) for r in results] == [
        ("/v1/embed", {"n": n}) for n in range(9)
    ]


def test_a_group_and_its_jobs_go_after_retention(serve):
    node = serve(retention="1s")
    group_id = submit_group(node, [{}, {"params": {"gate": "go"}}])
    assert node.get("/v1/jobs").json()["jobs"]
    node.tell("go")
    until(lambda: not node.get("/v1/jobs").json()["jobs"])
    assert node.get(f"/v1/groups/{group_id}").status_code == 404


def test_a_groups_pool_and_timeout_hold_for_each_item(serve):
    node = serve(pools={"cpu": {"type": "bare"}, "far": {"type": "bare"}})
    group = submit_group(node, [{"params": {"gate": "never"}}] * 2, pool="far", timeout=0.2)
    assert ended(node, group)["counts"] == counts(failed=2)
    jobs = node.get("/v1/jobs", group=group).json()["jobs"]
    assert [(job["sheep"], job["error"]["kind"]) for job in jobs] == [("far-0", "timeout")] * 2
