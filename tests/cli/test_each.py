import json
import os
import shutil
import sqlite3
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from shepherd.client import Client
from tests.client.rig import open_gate, running_node, scripted, steps
from tests.fixtures.support import started, until

pytestmark = pytest.mark.usefixtures("client")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def results(folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and ".shepherd" not in path.parts)
    return {str(path.relative_to(folder)).removesuffix("/output"): path.read_text() for path in files}


@pytest.fixture
def each(cli, client):
    """Returns the summary, with the number of jobs that the run has made."""

    def each(model, *arguments, code=0):
        before = {job.id for job in client.jobs()}
        done = cli("submit", model, "--each", "-o", "out", "--json", *arguments, code=code)
        made = [job for job in client.jobs() if job.id not in before]
        return {**json.loads(done.stdout or "{}"), "jobs": len(made), "said": done.stderr}

    return each


def test_equal_base_names_stay_apart_also_across_runs(each):
    odd = os.fsdecode(b"a/\xff\n")
    write({"a/x": "one", "a/.x": "hidden", "b/x": "two", "c/x": "three", odd: "odd"})
    assert each("talker:1", "a", "b/x", "a/x", "./b/../b/x")["total"] == 3
    assert results() == {"a/x": "ONE", "b/x": "TWO", odd: "ODD"}
    write({"d/x": "four"})
    assert [each("talker:1", path)["jobs"] for path in ("b/x", "c/x", "d/x")] == [0, 1, 1]
    assert results() == {"a/x": "ONE", "b/x": "TWO", odd: "ODD", "x": "THREE", "x~2": "FOUR"}


def test_a_rerun_does_only_what_is_new_edited_or_lost(each):
    write({f"in/{name}.txt": name for name in ("same", "touched", "edited", "lost")} | {"in/other.png": ""})
    assert each("talker:1", "in", "--match", "*.txt")["jobs"] == 4
    os.utime("in/touched.txt", (1, 1))
    before = Path("in/edited.txt").stat()
    write({"in/edited.txt": "edite!", "in/new.txt": "new"})
    os.utime("in/edited.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree("out/lost.txt")
    Path("in").rename("moved")
    summary = each("talker:1", "moved", "--match", "*.txt")
    assert (summary["jobs"], summary["done"], summary["done_earlier"]) == (2, 3, 2)
    assert sorted(results().values()) == ["EDITE!", "LOST", "NEW", "SAME", "TOUCHED"]


def test_failures_are_summed_up_and_leave_no_stale_result(each):
    write({f"in/{n}": "good" for n in range(8)})
    each("talker:1", "in")
    write({f"in/{n}": "bad" for n in range(7)})
    Path("in/dangling").symlink_to("nowhere")
    os.mkfifo("in/pipe")
    summary = each("talker:1", "in", code=1)
    assert (summary["failed"], results()) == (9, {"7": "GOOD"})
    assert "7 files failed (input): that is no good" in summary["said"]
    assert "and 2 more" in summary["said"]
    failures = [json.loads(line) for line in Path(summary["failures"]).read_text().splitlines()]
    assert {failure["file"] for failure in failures} == {f"in/{n}" for n in (*range(7), "dangling", "pipe")}
    assert each("talker:1", "in", "--match", "0", code=1)["jobs"] == 1


@pytest.mark.parametrize("role", ["admin", "submit"])
def test_a_killed_run_resumes_on_its_version_with_no_job_twice(each, client, node, role):
    client.deploy("talker:1")
    write({f"in/{n:02}": f"n{n}" for n in range(12)})
    options = ["in", "-j", "4", "--token", node.tokens[role], "--params", json.dumps(steps(("gate", role)))]

    def open_jobs():
        return [job for job in client.jobs() if not job.final]

    with started(
        [sys.executable, "-m", "shepherd", "submit", "talker", "--each", "-o", "out", *options]
    ) as run:
        try:
            until(lambda: len(open_jobs()) == 4)
            assert "Another `--each` is writing" in each("talker", *options, code=1)["said"]
            assert len(open_jobs()) == 4
        finally:
            run.kill()
    open_gate(node, role)
    client.deploy("talker:2")
    summary = each("talker", *options)
    assert (summary["model"], summary["jobs"], summary["done"]) == ("talker:1", 8, 12)
    assert {job.version for job in client.jobs(limit=12)} == {"1"}
    assert [(group.state, group.total) for group in client.groups(limit=2)] == [("done", 8), ("done", 4)]
    assert results() == {f"{n:02}": f"N{n}" for n in range(12)}


def test_a_canary_is_never_the_runs_version(each, client):
    client.deploy("talker:1")
    client.deploy("talker:2", weight=99)
    write({"in/a": "a"})
    assert each("talker", "in")["model"] == "talker:1"


def test_another_request_needs_another_folder_or_a_fresh_start(each):
    write({"in/a": "a", "in/b": "b", "out/notes": "mine"})
    assert "There is no model" in each("typo", "in", code=1)["said"]
    each("talker:1", "in", "--params", json.dumps(steps(("write", "extra"))))
    assert "with other parameters" in each("talker:1", "in", code=2)["said"]
    assert each("talker:1", "in/a", "--fresh")["jobs"] == 1
    assert results() == {"a": "A", "notes": "mine"}
    assert "holds a run of talker:1" in each("talker:2", "in", code=2)["said"]
    assert "another folder" in each("talker:1", "out", code=2)["said"]


def test_results_inside_the_input_folder_are_not_inputs(each):
    write({"a": "a"})
    assert [each("talker:1", ".")["total"] for _ in range(2)] == [1, 1]
    assert each("talker:1", "a", "out")["total"] == 1


def test_a_model_that_does_not_load_stops_the_run(each, node):
    node.tell("load-2", "raise")
    write({f"in/{n}": "x" for n in range(30)})
    summary = each("puppet:2", "in", "-j", "2", code=1)
    assert (summary["left"] > 20, "does not load" in summary["said"]) == (True, True)
    assert len(Path(summary["failures"]).read_text().splitlines()) == summary["failed"]


def test_a_rerun_says_when_its_results_may_be_of_older_code(each, cli, node):
    model = Path(cli("init", node.models / "edited/1").stdout.strip())
    write({"in/a": "a"})
    assert "--fresh" not in each("edited", "in")["said"]
    assert "Nothing was run" in each("edited", "in")["said"]
    model.write_text(model.read_text().replace('"Hello"', '"Ahoj"'))
    until(lambda: "Ahoj" in cli("submit", "edited", "-t", "x").stdout)
    write({"in/b": "b"})
    assert "the results mix revisions" in each("edited", "in")["said"]
    assert "mix" not in each("edited", "in", "--fresh")["said"]


def test_each_runs_jobs_form_a_group_and_an_idle_rerun_makes_none(each, client):
    write({"in/a": "a", "in/sub/b": "bad"})
    group = client.group(each("talker:1", "in", code=1)["group"])
    assert {(result["name"], result["state"]) for result in group.results()} == {
        ("a", "done"),
        ("sub/b", "failed"),
    }
    write({"in/sub/b": "b"})
    assert client.group(each("talker:1", "in")["group"]).total == 1
    assert each("talker:1", "in")["group"] is None


def test_a_webhook_hears_of_the_runs_jobs_and_not_of_their_group(cli, tmp_path_factory):
    write({"in/a": "a", "in/b": "b"})
    with scripted(lambda exchange, _: exchange.answer(200)) as receiver:
        hook = f"{receiver.url}/hooks/"
        webhooks = {"allow": [hook], "secret": "whsec_Y291bnRpbmctc2hlZXAtYXQtbmlnaHQ="}
        with running_node(tmp_path_factory.mktemp("own"), webhooks=webhooks) as node, Client(node.url) as own:
            cli("submit", "talker:1", "in", "--each", "-o", "out", "--webhook", hook, SHEPHERD_URL=node.url)
            next(own.groups()).wait()
            last = own.submit("talker:1", "last", webhook=hook).id.encode()
            until(lambda: len(receiver.seen) >= 3 and any(last in call.body for call in receiver.seen))
    assert [json.loads(call.body)["type"] for call in receiver.seen] == ["job.done"] * 3


def test_a_journal_from_before_groups_resumes(each, client):
    write({"in/sent": "sent", "in/unsent": "unsent"})
    job = client.submit("talker:1", Path("in/sent"))
    Path("out/.shepherd").mkdir(parents=True)
    journal = sqlite3.connect("out/.shepherd/journal.db")
    journal.executescript(f"""
        CREATE TABLE run (name TEXT PRIMARY KEY, value TEXT NOT NULL);
        CREATE TABLE files (
            name BLOB PRIMARY KEY, source BLOB NOT NULL UNIQUE,
            stamp TEXT, digest TEXT, job TEXT, outputs TEXT
        ) WITHOUT ROWID;
        INSERT INTO run VALUES ('request', '{{"name": "talker", "alias": null, "params": {{}}}}'),
            ('version', '"1"');
        INSERT INTO files VALUES (
            CAST('sent' AS BLOB), CAST('../in/sent' AS BLOB),
            '', '{sha256(b"sent").hexdigest()}', '{job.id}', 'null'
        );
    """)
    journal.close()
    assert (each("talker:1", "in")["jobs"], results()) == (1, {"sent": "SENT", "unsent": "UNSENT"})


@pytest.mark.parametrize(("action", "code", "saved"), [("close", 0, 3), ("cancel", 1, 0)])
def test_a_run_outlasts_its_groups_closing_and_stops_at_its_cancel(cli, client, node, action, code, saved):
    write({f"in/{n}": "x" for n in range(3)})
    command = ["submit", "talker:1", "in", "--each", "-o", "out", "-j", "1"]
    command += ["--params", json.dumps(steps(("gate", action)))]
    with started([sys.executable, "-m", "shepherd", *command], stderr=subprocess.PIPE, text=True) as run:
        until(lambda: list(client.jobs(state="running")))
        getattr(next(client.groups()), action)()
        open_gate(node, action)
        said = run.stderr.read()
        assert (run.wait(), len(results()), "since its group" in said) == (code, saved, bool(code)), said
