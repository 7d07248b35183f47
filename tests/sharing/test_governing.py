"""Seeing who uses a node, stopping their work, and freeing its disk."""

import json
import os
import signal
from contextlib import suppress

import pytest
from docker.errors import NotFound

from tests.fixtures.docker import locked
from tests.fixtures.groups import ended, group_of, submit_group
from tests.fixtures.node import write_puppet
from tests.fixtures.support import until
from tests.sharing.conftest import as_token


def usage(node, **query):
    reply = node.get("/v1/usage", **query)
    assert reply.status_code == 200, reply.text
    return reply.json()["usage"]


def ids(node, **query):
    return [job["id"] for job in node.get("/v1/jobs", **query).json()["jobs"]]


def prune(node, **body):
    reply = node.post("/v1/prunings", body)
    assert reply.status_code == 200, reply.text
    return {(each["kind"], each["name"]): each for each in reply.json()["freed"]}


def test_usage_is_exact_after_a_kill_and_outlasts_retention(serve):
    node = serve()
    jobs = [node.predict(params={"seconds": 0.02}).headers["Shepherd-Job"] for _ in range(5)]
    node.stop(signal.SIGKILL)
    node.start()
    seconds = sum(node.job(job)["sheep_seconds"] for job in jobs)
    assert node.configure(models={"puppet:1": {"retention": "1ms"}}).post("/v1/reload").ok
    until(lambda: not ids(node))
    tokens = {"input_tokens": 0, "output_tokens": 0}
    exact = pytest.approx(seconds, abs=1e-5)
    assert usage(node) == [{"owner": None, "model": "puppet", "jobs": 5, "sheep_seconds": exact, **tokens}]
    assert seconds >= 0.1


def test_a_submit_token_sees_only_its_own_usage_and_jobs(node, ann, bob):
    mine, theirs = ann.run(), bob.run()
    assert {row["owner"] for row in usage(node, by="owner")} >= {"ann", "bob"}
    assert {row["owner"] for row in usage(ann)} == {"ann"} and usage(ann, owner="bob") == []
    assert ids(node, owner="bob", limit=1) == [theirs["id"]] and ids(ann, owner="bob") == []
    assert ids(node, since=mine["created_at"]) == [theirs["id"], mine["id"]]
    assert ids(node, since=mine["created_at"], until=theirs["created_at"]) == [mine["id"]]
    assert usage(node, since="2001-01-01", until="2001-01-02T00:00:00+02:00") == []


@pytest.mark.parametrize(
    "query", ["by=team", "since=7d", "since=2026-02-01&until=2026-01-01", "owner=%00", "model=A", "until=0"]
)
def test_a_question_that_makes_no_sense_is_refused(node, query):
    assert node.get(f"/v1/usage?{query}").status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_the_tokens_that_a_server_reports_are_counted(node, ann, stream):
    def counted():
        rows = usage(ann, model="chat")
        return [sum(row[name] for row in rows) for name in ("input_tokens", "output_tokens")]

    said = json.dumps({"usage": {"prompt_tokens": 7, "completion_tokens": 3}})
    answer = (
        {"reply": f"data: {said}\n\ndata: [DONE]\n\n", "type": "text/event-stream"}
        if stream
        else {"reply": said}
    )
    read, written = counted()
    body = {"model": "chat", "stream": stream, "status": 200, "padding": 100_000, **answer}
    assert ann.post("/v1/chat/completions", body).ok
    assert counted() == [read + 7, written + 3]


def test_a_real_servers_tokens_are_counted_also_in_a_stream_that_does_not_ask_for_them(serve, llama):
    node = serve(models={"chat:1": llama()})
    body = {
        "model": "chat",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 5,
        "temperature": 0,
    }
    said = node.post("/v1/chat/completions", body).json()["usage"]
    assert node.post("/v1/chat/completions", {**body, "stream": True}).ok
    (row,) = usage(node)
    assert (row["input_tokens"], row["output_tokens"]) == (
        2 * said["prompt_tokens"],
        2 * said["completion_tokens"],
    )
    assert row["output_tokens"] > 0


def test_a_python_models_own_counts_are_taken_behind_the_gateway(serve):
    node = serve()
    (folder := node.models / "counter" / "1").mkdir(parents=True)
    (folder / "model.py").write_text(
        "from shepherd.runner import Model\n\n"
        "class Counter(Model):\n"
        "    def predict(self, job):\n"
        "        return {'choices': [], 'usage': {'prompt_tokens': 7, 'completion_tokens': 3}}\n"
    )
    assert node.post("/v1/chat/completions", {"model": "counter", "messages": []}).ok
    assert [(row["input_tokens"], row["output_tokens"]) for row in usage(node)] == [(7, 3)]


def test_an_owners_jobs_and_groups_are_cancelled_and_no_others(node, ann, bob):
    held, queued, group = bob.hold(gate="never"), bob.submit("2"), submit_group(bob, [{}] * 3000)
    other, spared = (
        as_token(node, "bob", "secret").submit(params={"gate": "never"}),
        ann.submit(params={"gate": "never"}),
    )
    assert ann.post("/v1/cancellations", {"owner": "bob"}).json() == {"jobs": 0, "groups": 0}
    assert node.post("/v1/cancellations", {}).status_code == 400
    assert bob.post("/v1/cancellations", {"model": "puppet:2"}).json() == {"jobs": 1, "groups": 0}
    assert node.post("/v1/cancellations", {"owner": "bob", "model": "puppet"}).json() == {
        "jobs": 1,
        "groups": 1,
    }
    assert (
        {node.job(job)["state"] for job in (held, queued)}
        == {group_of(node, group)["state"]}
        == {"cancelled"}
    )
    assert {node.job(job)["state"] for job in (other, spared)} <= {"queued", "running"}


def test_a_model_has_its_own_retention_and_a_group_the_longest_of_its_models(node):
    brief = as_token(node, "ops", "brief")
    kept, mixed = node.run()["id"], submit_group(brief, [{}, {"model": "puppet:1"}])
    ended(node, mixed)
    job, group = brief.submit(), submit_group(brief, [{}])
    until(
        lambda: node.get(f"/v1/jobs/{job}").status_code == node.get(f"/v1/groups/{group}").status_code == 404
    )
    assert node.job(kept)["state"] == "done" and len(ids(node, group=mixed)) == 2


def test_a_canary_is_shown_beside_its_stable_version(node):
    assert node.deploy("1", alias="trial").ok and node.deploy("2", alias="trial", weight=50).ok
    ran = []
    while len(set(ran)) < 2:
        ran.append(node.run("@trial")["version"])
    (found,) = node.get("/v1/canaries").json()["canaries"]
    for side, version in (("stable", "1"), ("canary", "2")):
        figures = found[side]
        assert (figures["version"], figures["jobs"], figures["failed"]) == (version, ran.count(version), 0)
        assert figures["run"]["p50"] >= 0


def test_old_jobs_are_pruned_only_when_asked_and_unfinished_ones_never(node):
    own = as_token(node, "ops", "team/own")
    job, group, other = own.run(data=b"x" * 100_000)["id"], submit_group(own, [{}]), node.run()["id"]
    ended(node, group)
    node.post("/v1/sheep/cpu-0/drain")
    queued, stored = own.submit(), len(node.stored_files())
    sizes = {(each["kind"], each["name"]): each["bytes"] for each in node.get("/v1/disk").json()["entries"]}
    assert sizes["jobs", "team/own"] >= 100_000 and sizes["ledger", ""] > 0
    assert prune(node, model="team/own") == prune(node, older_than=3600) == {}
    planned = prune(node, model="team/own", older_than=0, dry_run=True)
    assert planned.keys() == {("jobs", "team/own"), ("group", group)} and node.job(job)["state"] == "done"
    assert prune(node, model="team/own", older_than=0) == planned
    assert ids(node, model="team/own") == [queued] and node.job(other)["state"] == "done"
    assert len(node.stored_files()) == stored - 1


def test_an_environment_and_a_cache_go_only_once_nothing_can_need_them(serve):
    node = serve(pool={"parked": 0})
    gone = write_puppet(node.models / "gone" / "1", "1")
    (gone / "requirements.txt").write_text("# Nothing but an environment of its own.\n")
    node.model, node.cache = "gone", node.cache.with_name("gone")
    held = node.hold()
    (environment,) = (node.data / "environments").iterdir()
    strangers = [node.cache.with_name("linked"), environment.with_name("mine")]
    strangers[0].symlink_to(node.models)
    strangers[1].mkdir()
    assert prune(node) == {}
    gone.parent.rename(node.folder / "elsewhere")
    assert prune(node) == {}  # Its runner still lives.
    node.tell("go")
    node.wait(held)
    assert node.request("POST", "/v1/predict?model=puppet:1").ok
    node.models.rename(node.folder / "unmounted")
    assert prune(node) == {}  # Nobody can tell what is in there.
    (node.folder / "unmounted").rename(node.models)
    unneeded = {("environment", environment.name), ("cache", "gone")}
    assert prune(node, dry_run=True).keys() == unneeded and environment.exists() and node.cache.exists()
    assert prune(node).keys() == unneeded and not environment.exists() and not node.cache.exists()
    assert all(path.exists() for path in (*strangers, node.cache.with_name("puppet")))


def test_only_images_that_the_node_pulled_and_no_alias_needs_are_pruned(
    serve, registry, build_model, docker_client, tmp_path
):
    model = f"pruned-{os.getpid()}"
    for version in "123":
        tag = build_model(write_puppet(tmp_path / model / version, version), model, version, push=True)
        if version != "3":
            with locked("images"):
                docker_client.api.remove_image(docker_client.images.get(tag).id, force=True)
    node = serve(pools={"cpu": {"type": "docker", "parked": 0}}, registry=vars(registry.settings))
    node.model = model
    assert node.deploy("2").ok
    revisions = [node.run(version)["revision"] for version in "213"]
    names = [f"{registry.host}/{model}@{revision}" for revision in revisions]
    try:
        assert prune(node, model="other") == {}
        assert prune(node, model=model).keys() == {("image", names[1])}
        left = [each["name"] for each in node.get("/v1/disk").json()["entries"] if each["kind"] == "image"]
        assert left == [names[0], names[2]]
        assert node.predict("1").ok  # It is pulled again.
    finally:
        node.close()
        for name in names[:2]:
            with suppress(NotFound):
                docker_client.api.remove_image(name)
