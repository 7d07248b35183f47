"""The commands with which a shared node is governed."""

import json
import re

import pytest

from shepherd.cli.tables import why_it_waits
from tests.cli.conftest import cli as cli
from tests.fixtures.groups import submit_group
from tests.fixtures.support import until


@pytest.fixture
def ops(cli, node):
    return lambda *words, **more: cli(*words, "--url", node.url, "--token", "token-ops", **more)


def test_usage_names_who_ran_what(ops, bob):
    bob.run(params={"seconds": 0.05})
    heading, *rows = ops("usage", "--since", "7d", "--by", "owner").stdout.splitlines()
    assert heading.split()[:4] == ["OWNER", "JOBS", "SHEEP-TIME", "SHARE"]
    assert "bob" in [row.split()[0] for row in rows]
    assert re.search(
        r"\n\d{4}-\d\d-\d\d +puppet ", ops("usage", "--by", "model,day", "--owner", "bob").stdout
    )
    assert json.loads(ops("usage", "--until", "2001-01-01", "--json").stdout) == {"usage": []}
    assert "an age such as" in ops("usage", "--since", "last week", code=2).stderr
    assert "it takes day" in ops("usage", "--by", "team", code=2).stderr


def test_an_owners_jobs_are_listed_and_cancelled(ops, ann, bob, drained):
    urgent, spared = bob.submit(priority=7), ann.submit()
    submit_group(bob, [{}, {}])
    heading, row = ops("jobs", "--owner", "bob", "--priority", 7, "--since", "1h").stdout.splitlines()
    assert "OWNER  PRIORITY" in heading and re.match(rf"{urgent} .* bob +7 ", row)
    assert ops("cancel", "--owner", "bob").stdout == "Cancelled 1 job and 1 group.\n"
    assert "Nothing unfinished matches" in ops("cancel", "--owner", "bob").stderr
    assert "Name either" in ops("cancel", spared, "--owner", "ann", code=2).stderr
    assert ann.job(spared)["state"] == "queued"


def test_a_job_says_how_many_are_ahead_and_afterwards_what_it_waited_for(ops, node, bob, drained):
    last = [bob.submit(params={"seconds": 0.01}) for _ in range(3)][-1]
    until(lambda: "2 ahead" in ops("jobs", last).stdout)
    node.post("/v1/sheep/cpu-0/resume")
    bob.wait(last)
    assert re.search(r"\nWaited +\d.*\nSheep time \d", ops("jobs", last).stdout, re.DOTALL)


def test_a_job_behind_measured_work_says_when_it_should_start(ops, bob):
    for version in "21":
        bob.run(version)
    bob.hold(gate="estimated")
    try:
        job = bob.submit("2")
        until(lambda: isinstance((bob.job(job)["waiting"] or {}).get("eta"), int | float))
        assert "starts in about" in ops("jobs", job).stdout
    finally:
        bob.tell("estimated")


def test_disk_and_prune_tell_of_a_cache_that_nothing_needs(ops, node):
    (stale := node.cache.with_name("old+model")).mkdir(parents=True)
    (stale / "weights").write_bytes(b"x" * 2**20)
    shown = ops("disk").stdout
    assert re.search(r"\ncache +old/model +1.0 MiB .*nothing\n", shown) and "would free 1.0 MiB" in shown
    assert (
        "This would free 1.0 MiB." in ops("prune", "--older-than", "7d", "--dry-run").stdout
        and stale.exists()
    )
    assert "nothing to free" in ops("prune", "--model", "puppet").stdout and stale.exists()
    assert "Freed 1.0 MiB." in ops("prune").stdout and not stale.exists()
    assert "nothing to free" in ops("prune").stdout


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ({"position": 1200, "eta": 95.2}, "1,200 ahead, starts in about 1m35s: busy"),
        ({"position": 0, "eta": 0.2}, "starts in about 1s: busy"),
        ({"position": 3, "eta": None}, "3 ahead: busy"),
        ({}, "busy"),
    ],
)
def test_a_queued_job_says_when_it_may_start(figures, text):
    assert why_it_waits({"detail": "busy", **figures}) == text
