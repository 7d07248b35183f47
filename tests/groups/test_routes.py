"""Groups as a caller meets them, on one node with SQLite and on one with PostgreSQL."""

import hashlib

import pytest

from tests.fixtures.groups import as_lines, counts, ended, group_of, results_of, send_group, submit_group
from tests.fixtures.node import Node, storage_section, write_puppet
from tests.fixtures.support import until

TOKENS = {"admin": "admin", "ann": "submit", "bob": "submit", "eye": "read"}
QUEUE = 600


def bearer(name):
    return {"Authorization": f"Bearer token-of-{name}"}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def node(request, tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    for model, version in (("puppet", "1"), ("puppet", "2"), ("second", "1"), ("moved", "1"), ("moved", "2")):
        write_puppet(node.models / model / version, version)
    if request.param == "postgresql":
        s3 = request.getfixturevalue("minio").settings()
        node.configure(database=request.getfixturevalue("postgres").database(), storage=storage_section(s3))
    node.configure(
        pools={"cpu": {"type": "bare", "sheep": 2}},
        models={"second": {"preprocess": "puppet:1"}},
        limits={"queued_jobs": QUEUE},
        auth={"tokens": [{"name": n, "token": f"token-of-{n}", "role": role} for n, role in TOKENS.items()]},
    )
    node.headers = bearer("admin")
    try:
        yield node.start()
    finally:
        node.close()


def test_a_list_runs_and_its_results_come_in_its_order(node):
    items = [
        {"name": "text", "input": "čaj\u2028", "params": {"do": "text"}},
        {"input": {"a": [1, None]}, "params": {"do": "text"}},
        {"params": {"do": "params", "b": 2}},
        {"params": {"do": "reject"}},
        {"params": {"do": "nothing"}},
        {"input": "bytes", "params": {"do": "echo"}},
        {"name": "dir/other", "model": "puppet:2"},
    ]
    reply = send_group(node, items, params={"a": 1, "b": 1})
    assert (reply.status_code, reply.json()["total"]) == (202, 7)
    group = ended(node, reply.json()["id"])
    assert reply.headers["Location"] == f"/v1/groups/{group['id']}"
    assert (group["state"], group["counts"], group["eta"]) == ("done", counts(done=6, failed=1), None)
    assert (group["owner"], group["models"]) == ("admin", ["puppet:1", "puppet:2"])

    results = results_of(node, group["id"])
    assert [result["name"] for result in results] == ["text", "2", "3", "4", "5", "6", "dir/other"]
    outputs = [result["output"] for result in results]
    assert outputs[:6] == ["čaj\u2028", '{"a":[1,null]}', {"a": 1, "b": 2, "do": "params"}, None, None, None]
    assert outputs[6]["label"] == "2"
    assert results[3]["error"] == {"kind": "input", "message": "that is not a picture"}
    assert node.get(results[5]["url"]).content == b"bytes"
    assert results_of(node, group["id"], state="failed") == [results[3]]
    assert results_of(node, group["id"], state="cancelled") == []
    job = node.job(results[0]["job"])
    assert (job["group"], job["name"], job["owner"]) == (group["id"], "text", "admin")


def test_an_empty_list_is_done_at_once(node):
    group = send_group(node, b"\n").json()
    assert (group["state"], group["total"], results_of(node, group["id"])) == ("done", 0, [])


def test_a_large_input_arrives_whole_and_goes_with_its_group(node):
    before, text = set(node.stored_files()), "ž" * 300_000
    group_id = ended(node, submit_group(node, [{"input": text}], "digests"))["id"]
    assert results_of(node, group_id)[0]["output"] == {"input": hashlib.sha256(text.encode()).hexdigest()}
    assert node.request("DELETE", f"/v1/groups/{group_id}").status_code == 204
    assert set(node.stored_files()) == before


@pytest.mark.parametrize(
    ("line", "problem"),
    [(b"{oops", "not JSON"), (b'{"name": "7"}', "earlier item"), (b'{"model": "puppet:9"}', "no version")],
)
def test_a_bad_line_is_named_and_nothing_runs(node, line, problem):
    before, jobs = node.get("/v1/groups").json(), node.get("/v1/jobs", limit=1).json()
    reply = send_group(node, as_lines([{"input": "x" * 100}] * 3000) + line, id="bad")
    assert (reply.status_code, reply.json()["code"]) == (400, "bad_line")
    assert reply.json()["detail"].startswith("Line 3001: ")
    assert problem in reply.json()["detail"]
    assert (node.get("/v1/groups").json(), node.get("/v1/jobs", limit=1).json()) == (before, jobs)
    assert node.get("/v1/groups/bad").status_code == 404


def test_a_request_with_an_id_can_be_repeated_however_its_list_was_saved(node):
    assert send_group(node, b'{"input": "a"}\n{"input": "b"}\n', id="again").status_code == 202
    assert (
        send_group(node, b'\xef\xbb\xbf{"input": "a"}\r\n\r\n{"input": "b"}', id="again").status_code == 200
    )
    assert send_group(node, b'{"input": "a"}\n', id="again").json()["code"] == "id_in_use"
    assert ended(node, "again")["counts"] == counts(done=2)
    assert node.request("DELETE", "/v1/groups/again").status_code == 204
    assert send_group(node, b'{"input": "a"}\n', id="again").status_code == 202
    assert ended(node, "again")["counts"] == counts(done=1)


def test_a_list_longer_than_the_queue_leaves_room_and_can_be_cancelled_and_retried(node):
    total = QUEUE + 100
    group_id = submit_group(node, [{"input": str(n)} for n in range(total)], "text", {"gate": "long"})
    until(lambda: group_of(node, group_id)["counts"]["running"])
    assert sum(group_of(node, group_id)["counts"].values()) == total
    single = node.submit()
    assert node.request("DELETE", f"/v1/groups/{group_id}").json()["code"] == "not_final"

    group = node.post(f"/v1/groups/{group_id}/cancel").json()
    assert (group["state"], group["counts"]) == ("cancelled", counts(cancelled=total))
    results = results_of(node, group_id)
    assert [(r["name"], r["state"]) for r in results] == [(str(n + 1), "cancelled") for n in range(total)]
    assert results[0]["job"] is not None
    assert results[-1]["job"] is None
    assert node.post(f"/v1/groups/{group_id}/cancel").json()["code"] == "already_final"

    node.tell("long")
    assert node.post(f"/v1/groups/{group_id}/retry").json()["state"] == "running"
    assert ended(node, group_id)["counts"] == counts(done=total)
    assert [result["output"] for result in results_of(node, group_id)] == list(map(str, range(total)))
    assert node.wait(single)["state"] == "done"


def test_failures_are_told_by_cause_and_only_they_are_retried(node):
    node.tell("fail-2")
    items = [{}, {"model": "puppet:2"}, {"params": {"do": "reject"}}, {"model": "puppet:2"}]
    group_id = ended(node, submit_group(node, items))["id"]
    failures = node.get(f"/v1/groups/{group_id}/failures").json()
    assert [(cause["kind"], cause["count"]) for cause in failures["causes"]] == [("model", 2), ("input", 1)]
    assert [example["name"] for example in failures["causes"][0]["examples"]] == ["2", "4"]

    (node.cache / "fail-2").unlink()
    node.post(f"/v1/groups/{group_id}/retry")
    assert ended(node, group_id)["counts"] == counts(done=3, failed=1)
    assert node.starts().count(results_of(node, group_id)[0]["job"]) == 1


def test_items_are_added_one_by_one_until_the_group_is_closed(node):
    group_id = submit_group(node, do="text", open=1)

    def add(data, **query):
        return node.request("POST", "/v1/jobs", params={"group": group_id, **query}, data=data)

    first = add(b"one", name="a")
    assert (first.status_code, first.json()["group"], first.json()["name"]) == (202, group_id, "a")
    assert (again := add(b"one", name="a")).status_code == 200
    assert again.json()["id"] == first.json()["id"]
    assert add(b"other", name="a").json()["code"] == "name_in_use"
    assert add(b"two", id=f"{group_id}-2", wait=60).json()["state"] == "done"
    assert add(b"two", id=f"{group_id}-2", name="b").json()["code"] == "id_in_use"
    assert node.request("POST", f"/v1/predict?group={group_id}&model=puppet:2", data=b"three").text == "three"
    node.wait(first.json()["id"])
    group = group_of(node, group_id)
    assert (group["state"], group["open"], group["total"]) == ("running", True, None)

    group = node.post(f"/v1/groups/{group_id}/close").json()
    assert (group["state"], group["total"], group["counts"]) == ("done", 3, counts(done=3))
    assert [(r["name"], r["output"]) for r in results_of(node, group_id)] == [
        ("a", "one"),
        ("2", "two"),
        ("3", "three"),
    ]
    assert add(b"late").json()["code"] == "group_closed"
    assert add(b"one", name="a").status_code == 200


def test_each_item_is_preprocessed_and_counts_once(node):
    items = [{"input": word} for word in "abc"] + [{"params": {"do": "reject"}}]
    group_id = submit_group(node, items, "text", model="second:1")
    assert ended(node, group_id)["counts"] == counts(done=3, failed=1)
    results = results_of(node, group_id)
    assert [result["output"] for result in results] == ["a", "b", "c", None]
    assert results[3]["error"]["kind"] == "dependency"
    node.post(f"/v1/groups/{group_id}/retry")
    assert ended(node, group_id)["counts"] == counts(done=3, failed=1)
    step = node.job(results[3]["job"])["after"]
    assert node.starts().count(step) == 2
    node.request("DELETE", f"/v1/groups/{group_id}")
    assert [node.get(f"/v1/jobs/{each}").status_code for each in (step, results[0]["job"])] == [404, 404]


def test_an_alias_is_resolved_once(node):
    node.post("/v1/deployments", {"model": "moved", "version": "1"})
    group_id = submit_group(node, model="moved", open=1)
    assert node.post("/v1/deployments", {"model": "moved", "version": "2"}).status_code == 200
    assert node.request("POST", f"/v1/predict?group={group_id}&model=moved").json()["label"] == "1"
    assert node.request("POST", "/v1/predict?model=moved").json()["label"] == "2"


def test_jobs_are_listed_with_without_or_by_their_group(node):
    single = node.run()["id"]
    group_id = ended(node, submit_group(node, [{}, {"params": {"do": "fail"}}, {}]))["id"]

    def listed(field, **query):
        return [job[field] for job in node.get("/v1/jobs", **query).json()["jobs"]]

    assert listed("name", group=group_id) == ["3", "2", "1"]
    assert listed("name", group=group_id, state="failed") == ["2"]
    cursor = node.get("/v1/jobs", group=group_id, limit=2).json()["next"]
    assert listed("name", group=group_id, cursor=cursor) == ["1"]
    for filters in ({}, {"model": "puppet"}, {"state": "done"}):
        assert listed("group", limit=1, **filters) == [group_id]
        assert listed("id", limit=1, items=0, **filters) == [single]
    assert node.request("DELETE", f"/v1/jobs/{listed('id', group=group_id)[0]}").json()["code"] == "in_group"


def test_an_item_that_was_added_alone_is_deleted_alone_with_its_preprocessing(node):
    def delete(job_id):
        return node.request("DELETE", f"/v1/jobs/{job_id}").status_code

    group_id = submit_group(node, model="second:1", open=1)
    gone, failed, kept = (
        node.submit(do=do, model="second:1", group=group_id, name=name)
        for name, do in (("gone", "text"), ("failed", "reject"), ("kept", "text"))
    )
    assert [node.wait(job)["state"] for job in (gone, failed, kept)] == ["done", "failed", "done"]
    steps = [node.job(job)["after"] for job in (gone, failed, kept)]
    assert (delete(gone), delete(gone)) == (204, 404)
    assert group_of(node, group_id)["counts"] == counts(done=1, failed=1)
    node.post(f"/v1/groups/{group_id}/close")
    end = ended(node, group_id)
    assert (end["total"], delete(failed)) == (2, 204)
    assert node.post(f"/v1/groups/{group_id}/retry").json() == end | {"total": 1, "counts": counts(done=1)}
    assert [result["name"] for result in results_of(node, group_id)] == ["kept"]
    assert [node.get(f"/v1/jobs/{step}").status_code for step in steps] == [404, 404, 200]
    assert node.request("DELETE", f"/v1/groups/{group_id}").status_code == 204


def test_groups_are_listed_newest_first(node):
    first, second, third = submit_group(node), submit_group(node, open=1), submit_group(node)
    page = node.get("/v1/groups", limit=2).json()
    assert [group["id"] for group in page["groups"]] == [third, second]
    assert node.get("/v1/groups", cursor=page["next"]).json()["groups"][0]["id"] == first
    assert node.get("/v1/groups", state="running").json()["groups"][0]["id"] == second


def test_a_group_is_its_owners(node):
    def ask(who, method, path):
        return node.request(method, path, headers=bearer(who))

    group_id = ask("ann", "POST", "/v1/groups?model=puppet:1&open=1").json()["id"]
    path = f"/v1/groups/{group_id}"
    for route in (path, f"{path}/results", f"{path}/failures", f"/v1/jobs?group={group_id}"):
        assert [ask(who, "GET", route).status_code for who in ("ann", "bob", "eye")] == [200, 404, 200]
    for route in (f"{path}/close", f"{path}/cancel", f"{path}/retry", f"/v1/jobs?group={group_id}"):
        assert [ask(who, "POST", route).status_code for who in ("bob", "eye")] == [404, 403]
    assert ask("bob", "GET", "/v1/groups").json()["groups"] == []
    assert ask("admin", "POST", f"/v1/jobs?group={group_id}").json()["owner"] == "ann"
    assert ask("ann", "POST", f"{path}/cancel").status_code == 200


def test_what_has_not_finished_when_a_group_expires_is_cancelled(node):
    group = ended(node, submit_group(node, [{}] * 3, "until_cancelled", expires=0.2))
    assert (group["state"], group["counts"]) == ("cancelled", counts(cancelled=3))
    assert "expired" in group["error"]
