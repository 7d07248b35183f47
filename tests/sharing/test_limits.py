"""A token's limits hold on every way in."""

import shutil

import pytest

from shepherd.config import load_settings
from shepherd.errors import ConfigError
from tests.fixtures.groups import as_lines, ended, group_of, send_group, submit_group
from tests.fixtures.node import write_puppet
from tests.fixtures.support import until
from tests.sharing.conftest import LIMITS, as_token, tokens

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def refusal(reply):
    """Its status, and the limit that it names beside who can change it."""
    assert "operator" in reply.text and "`auth.tokens`" in reply.text, reply.text
    (limit,) = [name for name in LIMITS if f"`{name}`" in reply.text]
    return reply.status_code, limit


def classic(node, model, job_id):
    body = {"job_id": job_id, "model": {"name": model, "version": "1"}, "payload": "x"}
    return node.post("/start-job", body)


def test_a_priority_above_the_limit_is_refused(ann, bob):
    assert ann.predict(priority=0).ok and ann.predict(priority=-5).ok and bob.predict(priority=1000).ok
    opened = submit_group(ann, open=1)
    for reply in (
        ann.predict(priority=1),  # Its plan is remembered by now.
        ann.send("/v1/jobs", priority=1000, id="own"),
        send_group(ann, [{}], priority=1),
        ann.post("/v1/groups", open=1, priority=1),
        ann.send("/v1/jobs", group=opened, priority=1),
    ):
        assert refusal(reply) == (403, "max_priority")
        assert reply.json()["code"] == "priority_not_allowed"


@pytest.mark.parametrize("model", ["secret", "absent"])
def test_a_model_outside_the_list_is_refused_whether_or_not_it_exists(node, ann, model):
    trying, opened = as_token(node, "ann", model), submit_group(ann, open=1)
    as_token(node, "bob", model).predict()
    for reply in (
        trying.predict(),
        trying.predict(None, stream=1),
        trying.send("/v1/jobs", after=ann.submit()),
        trying.send("/v1/jobs", group=opened),
        send_group(trying, [{}]),
        send_group(ann, [{}, {"model": model}]),
        classic(ann, model, "refused"),
        ann.post("/v1/chat/completions", {"model": model, **CHAT}),
        ann.post("/v1/embeddings", {"model": f"{model}:1", "input": "a"}),
        ann.post(f"/v2/models/{model}/infer", {}),
        ann.get(f"/v2/models/{model}/ready"),
        ann.get(f"/v1/models/{model}"),
        as_token(node, "cy", model).deploy("1"),
        as_token(node, "cy", model).roll_back(),
    ):
        assert refusal(reply) == (403, "models"), reply.url


def test_a_line_of_an_openai_batch_is_held_to_the_list(node, ann):
    line = {
        "custom_id": "a",
        "method": "POST",
        "url": "/v1/chat/completions",
        "body": {"model": "secret", **CHAT},
    }
    file = ann.request(
        "POST", "/v1/files", data={"purpose": "batch"}, files={"file": as_lines([line])}
    ).json()
    batch = {"input_file_id": file["id"], "endpoint": line["url"], "completion_window": "24h"}
    assert refusal(ann.post("/v1/batches", batch)) == (403, "models")
    sizes = {each["kind"]: each["bytes"] for each in node.get("/v1/disk").json()["entries"]}
    assert sizes["batch_files"] == file["bytes"]


def test_a_token_hears_only_of_its_own_models(node, ann):
    listed = ann.get("/v1/models").json()
    names = ["chat", "puppet", "team/own"]
    assert [each["id"] for each in listed["data"]] == [each["name"] for each in listed["models"]] == names
    assert as_token(node, "ann", "team/own").predict().ok
    for reply in (
        as_token(node, "ann", "team/typo").predict(),
        ann.get("/v1/models/team/typo"),
        ann.post("/v1/chat/completions", {"model": "team/typo", **CHAT}),
    ):
        assert reply.status_code == 404 and "team/typo" in reply.text and "secret" not in reply.text


def test_no_error_about_a_model_that_is_gone_names_the_others(node):
    ann, cy = as_token(node, "ann", "team/gone"), as_token(node, "cy", "team/typo")
    folder = write_puppet(node.models / "team/gone/1", "1")
    job, group = ann.run("1", do="fail")["id"], submit_group(ann, [{}], do="fail")
    ended(ann, group)
    shutil.rmtree(folder.parent)
    until(lambda: ann.get("/v1/models/team/gone:1").status_code == 404)
    assert node.configure(models={"team/own": {"preprocess": "team/typo"}}).post("/v1/reload").ok
    assert classic(ann, "team/typo", "unknown").ok
    for reply in (
        ann.post(f"/v1/jobs/{job}/retry"),
        ann.post(f"/v1/groups/{group}/retry"),
        ann.get("/jobs/unknown/status"),
        as_token(node, "ann", "team/own").predict(),
        cy.deploy("1"),
        cy.roll_back(),
    ):
        assert "There is no model" in reply.text and "secret" not in reply.text, reply.url


def test_more_strings_than_the_token_may_ever_queue_are_not_worth_another_try(ann):
    reply = ann.post("/v1/embeddings", {"model": "puppet", "input": ["a"] * (LIMITS["max_queued"] + 1)})
    assert refusal(reply) == (413, "max_queued")


def test_a_full_share_of_the_queue_holds_up_only_its_token(ann, bob, drained):
    cancelled, stopped, opened = ann.submit(), submit_group(ann, [{}]), submit_group(ann, open=1)
    ann.post(f"/v1/jobs/{cancelled}/cancel")
    ann.post(f"/v1/groups/{stopped}/cancel")
    first = ann.submit(id="first")
    for _ in range(3):
        ann.submit(after=first)  # These wait for another job, and count too.
    for reply in (
        ann.send("/v1/jobs"),
        ann.send("/v1/jobs", after=first),
        ann.send("/v1/jobs", group=opened),
        ann.post(f"/v1/jobs/{cancelled}/retry"),
        classic(ann, "puppet", "too-many"),
        ann.post("/v1/chat/completions", {"model": "puppet", **CHAT}),
        ann.post("/v1/embeddings", {"model": "puppet", "input": ["a", "b"]}),
        send_group(ann, [{}]),
        ann.post(f"/v1/groups/{stopped}/retry"),
    ):
        assert refusal(reply) == (429, "max_queued"), reply.url
        assert "Retry-After" in reply.headers
    assert ann.send("/v1/jobs", id="first").status_code == 200
    assert all(bob.submit() for _ in range(6))


def test_a_long_list_keeps_within_the_limit_and_leaves_room_for_single_jobs(node, ann, drained):
    group = submit_group(ann, [{}] * 30)
    assert len(ann.get("/v1/jobs", state="queued").json()["jobs"]) == 2
    assert group_of(ann, group)["counts"]["queued"] == 30 and ann.submit()
    node.post("/v1/sheep/cpu-0/resume")
    assert ended(ann, group)["counts"]["done"] == 30


def test_a_reload_changes_the_limits_also_for_retries(node, bob):
    job, group = bob.run(do="fail", priority=5)["id"], submit_group(bob, [{}], do="fail", priority=5)
    ended(bob, group)
    for limit, value in (("max_priority", 4), ("models", ["chat"])):
        assert node.configure(auth=tokens(bob={limit: value})).post("/v1/reload").ok
        for path in (f"/v1/jobs/{job}/retry", f"/v1/groups/{group}/retry"):
            assert refusal(bob.post(path)) == (403, limit)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (
            "max_priority: 1001",
            "max_priority: `1001` is not valid: expected a whole number from -1000 to 1000",
        ),
        ("max_queued: 0", "max_queued: `0` is not valid: expected a whole number from 1"),
        ("models: embed", "models: expected a list"),
        ("models: []", "models: is empty"),
        ("models: ['embed:1']", "`embed:1` is not valid: expected a model's name with no version"),
        ("max_queue: 5", "max_queue: unknown key; did you mean `max_queued`"),
    ],
)
def test_a_wrong_limit_is_named(tmp_path, written, message):
    (tmp_path / "c.yaml").write_text(f"auth: {{tokens: [{{name: a, token: b, role: submit, {written}}}]}}")
    with pytest.raises(ConfigError) as raised:
        load_settings(tmp_path / "c.yaml")
    assert message in str(raised.value)
