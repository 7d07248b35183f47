import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from tests.client.rig import open_gate, steps
from tests.fixtures.support import free_port, started, until

pytestmark = pytest.mark.usefixtures("client")

SHEPHERD = [sys.executable, "-m", "shepherd"]
HOSTILE = "[bold]\x1b]0;title\x07\x1b[2J\x9b2J\u202e\rgone"


def told(*pairs):
    return "--params", json.dumps(steps(*pairs))


def test_submit_prints_only_the_result_byte_for_byte(cli):
    Path("file").write_bytes(b"\xff\0\x1b")
    done = cli("submit", "talker:1", "file")
    assert (done.stdout_bytes, cli("submit", "talker:1", "-", stdin="in").stdout) == (b"\xff\0\x1b", "IN")
    done = cli("submit", "puppet:1", "--params", '{"do": "params", "a": 0}', "-p", "a=1", "-p", "b=NaN")
    assert json.loads(done.stdout) == {"do": "params", "a": 1, "b": "NaN"}


def test_several_inputs_and_outputs_keep_their_names(cli):
    for name in ("data/deep/a", "data/.hidden", "b", "c"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    job = cli(
        "submit", "puppet:1", "data", "b", "-i", "d/e=c", "-t", "hi", "-p", "do=copy", "-d"
    ).stdout.strip()
    assert f"Save them with `shepherd result {job} -o FOLDER`" in cli("result", job).stderr
    assert cli("result", job, "--name", "d/e").stdout == "c"
    assert "it has " in cli("result", job, "--name", "nope", code=1).stderr
    assert cli("result", job, "-o", "out").stdout == ""
    saved = {str(path): path.read_text() for path in Path("out").rglob("*") if path.is_file()}
    expected = {"data/deep/a": "data/deep/a", "b": "b", "d/e": "c", "input": "hi", "output": "copied"}
    assert saved == {f"out/{name}": text for name, text in expected.items()}
    assert "Not a directory" in cli("result", job, "-o", "b/below", code=1).stderr


def test_options_reach_the_job(cli):
    first = cli("submit", "talker:1", "-t", "a", "--id", "first", "--detach").stdout
    options = ["--after", "first", "--priority", "-5", "--expires", "2h", "--sheep", "cpu-0", "--json"]
    job = json.loads(cli("submit", "talker:1", *options).stdout)
    assert (first, job["state"], job["after"], job["priority"]) == ("first\n", "done", "first", -5)


def test_a_failed_job_exits_1_with_the_models_traceback_and_can_be_retried(cli):
    done = cli("submit", "puppet:1", "-p", "do=fail", "--id", "failing", code=1)
    assert done.stdout == ""
    assert re.search(
        r"(?s)failed \(model\): ValueError: no good.*in fail.*shepherd logs failing", done.stderr
    )
    assert "in fail" in cli("jobs", "failing").stdout
    assert re.search(r"failing +puppet:1 +failed .*model: ValueError", cli("jobs", "-s", "failed").stdout)
    done = cli("retry", "unknown", "failing", code=1)
    assert (done.stdout, "`shepherd jobs` lists them" in done.stderr) == ("failing is queued\n", True)
    assert "A group's id goes after --group." in done.stderr
    assert json.loads(cli("result", "failing", "--json", code=1).stdout)["error"]["kind"] == "model"


def test_a_refused_input_has_no_traceback_and_several_files_suggest_each(cli):
    done = cli("submit", "talker:1", "-t", "bad", "--id", "refused", code=1)
    assert done.stderr.endswith("Error: Job `refused` of talker:1 failed (input): that is no good\n")
    Path("a").touch()
    Path("b").touch()
    assert "add --each" in cli("submit", "talker:1", "a", "b", code=1).stderr


def test_a_missing_package_says_where_it_belongs(cli):
    done = cli("submit", "talker:1", "-t", "x", *told(("raise", "ModuleNotFoundError")), code=1)
    assert "in a requirements.txt" in done.stderr


def test_status_shows_what_runs_and_why_the_rest_waits(cli, client):
    running = client.submit("talker:1", "x", params=steps(("progress", 0.25), ("gate", "status")))
    until(lambda: running.refresh().progress)
    queued = client.submit("puppet:2")
    shown = cli("status").stdout
    assert re.search(rf"cpu-0 +busy +talker:1 .* {running.id} for .*, 25%", shown)
    assert re.search(r"puppet +1 +.*puppet:2", shown)
    document = json.loads(cli("status", "--json").stdout)
    assert (document["ready"], document["sheep"][0]["id"], document["queues"][0]["queued"]) == (
        True,
        "cpu-0",
        1,
    )
    assert "still queued" in cli("result", queued.id, "--wait", "10ms", code=1).stderr
    assert cli("jobs", "--state", "queued", "-q").stdout == f"{queued.id}\n"
    assert cli("cancel", queued.id, running.id).stdout.count("is cancelled") == 2


def test_status_counts_a_long_queue_behind_a_drained_sheep(cli, client):
    assert cli("drain", "cpu-0", "--wait").stdout == "cpu-0 is drained\n"
    jobs = [client.submit(model, "x") for model in ["puppet:1", *["talker:1"] * 101]]
    shown = cli("status").stdout
    assert re.search("cpu-0 +drained", shown)
    assert "back in service" in cli("resume", "cpu-0").stdout
    assert re.findall(r"(\w+) +(\d+) +every sheep .* is drained", shown) == [
        ("puppet", "1"),
        ("talker", "101"),
    ]
    assert [job.wait().state for job in jobs] == ["done"] * 102


def test_deploy_and_rollback(cli, client, node):
    assert cli("deploy", "puppet:1").stdout == "puppet@default now runs puppet:1.\n"
    cli("deploy", "puppet:2", "--weight", "10")
    assert re.search(r"puppet +0 +default=1 \(90%\) and 2 \(10%\) +1, 2", cli("models").stdout)
    assert cli("rollback", "puppet").stdout == "Undid puppet:2. puppet@default now runs version 1.\n"
    assert re.search(r"puppet:2 +default +10% +rolled_back", cli("models", "puppet").stdout)
    failing = client.submit("puppet:1", params={"do": "fail"})
    assert "in fail" in cli("deploy", "puppet:2", "--smoke", failing.id, code=1).stderr
    assert json.loads(cli("models", "--json").stdout)["models"][0]["aliases"] == {"default": {"1": 100}}


@pytest.mark.parametrize("arguments", [["puppet", "--alias", "staging"], ["puppet@staging"]])
def test_a_rollback_of_one_alias_leaves_the_default_alone(cli, client, arguments):
    for alias in ("default", "staging"):
        for version in ("1", "2"):
            client.deploy("puppet", version, alias=alias)
    assert cli("rollback", *arguments).stdout == "Undid puppet:2. puppet@staging now runs version 1.\n"
    assert client.rollback("puppet")["undone"]["version"] == "2"


def test_hostile_text_stays_text(cli):
    script = told(("print", HOSTILE), ("raise", HOSTILE))
    shown = [
        cli("submit", "talker:1", "-t", "x", "--id", "hostile", "--follow", *script, code=1),
        cli("submit", "talker:1", "-t", "x", *told(("write", HOSTILE))),
        *(
            cli(*each)
            for each in (["logs", "hostile"], ["logs", "hostile", "-f"], ["jobs", "hostile"], ["jobs"])
        ),
    ]
    for done in shown:
        assert r"[bold]\x1b]0;title\x07" in done.output
        assert not re.search("[\x1b\x07\x9b\u202e\r]", done.output_bytes.decode())
    assert cli("logs", "hostile", "--raw").stdout_bytes.decode() == HOSTILE + "\n"


def test_a_terminal_gets_a_bar_and_no_hostile_result(node):
    ours, theirs = pty.openpty()
    command = [*SHEPHERD, "submit", "talker:1", "-t", HOSTILE, *told(("progress", 0.4), ("gate", "bar"))]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with started(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                if b"40%" in (screen := screen + chunk):
                    open_gate(node, "bar")
    assert (process.returncode, b"Running" in screen) == (0, True)
    assert screen.endswith(rb"[BOLD]\x1b]0;TITLE\x07\x1b[2J\x9b2J\u202e" + b"\r\nGONE\r\n")


def test_ctrl_c_leaves_the_job_running_and_says_so(client):
    command = [
        *SHEPHERD,
        "submit",
        "talker:1",
        "--id",
        "left",
        "-f",
        *told(("print", "on"), ("gate", "never")),
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with started(command, **pipes, text=True, env={**os.environ, "FORCE_COLOR": "1"}) as process:
        with process.stdin:
            process.stdin.write("piped")
        before = "".join(takewhile(lambda line: line != "on\n", process.stderr))
        process.send_signal(signal.SIGINT)
        after = process.stderr.read()
    assert (process.returncode, "\x1b" in before) == (130, False)
    assert after == "The job carries on. See `shepherd result left`, or `shepherd cancel left`.\n"
    assert client.job("left").cancel().info["inputs"][0]["size"] == len("piped")


def test_a_closed_pipe_or_a_full_disk_brings_no_traceback(client):
    command = [*SHEPHERD, "result", client.submit("talker:1", "x").wait().id]
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as closed, Path("/dev/full").open("wb") as full:
        ends = [
            subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True) for out in (closed, full)
        ]
    assert [(end.returncode, end.stderr) for end in ends] == [
        (141, ""),
        (1, "Error: No space left on device.\n"),
    ]


@pytest.mark.parametrize(
    ("line", "code", "complaint"),
    [
        ("status --url http://127.0.0.1:{port} --patience 0", 1, "Connection refused"),
        ("status --url https://{address}", 1, "speaks plain http://"),
        ("status --url ftp://{address}", 2, "not a node's URL"),
        ("status --url http://me:secret@{address}", 2, "takes no user or password"),
        ("status --token wrong", 1, "not one of this node's"),
        ("status --token=", 1, "set SHEPHERD_TOKEN"),
        ("status --token {submit}", 1, "has the role `submit`"),
        ("submit nope -t x", 1, "the models are puppet, talker"),
        ("submit Talker -t x", 2, "not a model name"),
        ("submit talker missing.txt", 2, "does not exist. To send text, use --text"),
        (f"submit talker {'long' * 100}", 2, "use --text"),
        ("submit talker -i a=missing.txt", 2, "names no file"),
        ("submit talker - -t x", 2, "Two inputs would be named `input`"),
        ("submit talker --timeout nan", 2, "above zero"),
        ("submit talker -p oops", 2, "KEY=VALUE"),
        ("submit talker . --each", 2, "-o FOLDER"),
        ("submit talker . --each -o out --id x", 2, "--id cannot go with --each"),
        ("submit talker --fresh", 2, "--fresh needs --each"),
        ("result a/b", 2, "not a job id"),
        ("logs", 2, "either a job or a --sheep"),
        ("deploy talker", 2, "say which version"),
        ("rollback talker:1", 1, "nothing earlier"),
        ("models nope", 1, "no model `nope`"),
        ("drain gpu-9", 1, "gpu-9"),
        ("stauts", 2, "Did you mean `status`?"),
    ],
)
def test_a_mistake_is_a_message_and_an_exit_code(cli, node, line, code, complaint):
    line = line.format(port=free_port(), address=node.url.removeprefix("http://"), **node.tokens)
    done = cli(*line.split(), code=code)
    assert (done.stdout, "secret" in done.stderr) == ("", False)
    assert complaint in done.stderr


def test_the_shell_completes_commands_and_asks_the_node_for_names(cli, monkeypatch):
    monkeypatch.setattr("shepherd.cli.remote._TO_COMPLETE", 60)

    def complete(line, **more):
        words = {"COMP_WORDS": f"shepherd {line}", "COMP_CWORD": str(line.count(" ") + 1)}
        return re.findall("plain,(.*)", cli(_SHEPHERD_COMPLETE="bash_complete", **words, **more).stdout)

    assert complete("res") == ["restore", "result", "resume"]
    assert complete("deploy talker:") == ["talker:1", "talker:2"]
    assert complete("drain ") == ["cpu-0"]
    assert complete("drain ", SHEPHERD_URL=f"127.0.0.1:{free_port()}") == []
    assert "_SHEPHERD_COMPLETE=zsh_complete" in cli("completion", "zsh").stdout
