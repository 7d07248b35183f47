"""What is refused at once, since no task could come of it."""

from click.testing import CliRunner

from shepherd.cli import main as shepherd


def test_each_refusal_names_its_cause(serve):
    node = serve(models={"puppet:2": {"mode": "task"}})
    for version, options, status, cause in (
        ("2", {}, 422, "task"),
        ("1", {"snapshot": "trained:1"}, 400, "Only a task"),
        ("2", {"snapshot": "trained"}, 400, "NAME:VERSION"),
        ("2", {"snapshot": "trained@default"}, 400, "NAME:VERSION"),
    ):
        reply = node.send("/v1/jobs", version, **options)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert node.get("/v1/jobs").json()["jobs"] == []

    assert node.post("/v1/mirrors", versions="puppet").status_code == 400
    done = CliRunner().invoke(shepherd, ["mirror", "puppet:1", "--url", node.url])
    assert (done.exit_code, "no `registry.fallback`" in done.stderr) == (1, True)
