"""What needs no node: help, `init`, and text for terminals."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from shepherd import __version__
from shepherd.cli import main
from shepherd.cli.build import EngineLog
from shepherd.cli.terminal import plain, plain_stream
from tests.fixtures.support import ROOT

CONTEXT = click.Context(main)


def test_help_lists_every_command_and_a_remote_one_imports_no_server(cli):
    code = (
        "import sys; from shepherd.cli import main\n"
        "for arguments in ['-h'], ['submit', '-h']: main(arguments, standalone_mode=False)\n"
        "print(*sys.modules)"
    )
    words = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert {*main.list_commands(CONTEXT), "shepherd.cli.submit"} <= words
    assert not words & {"aiohttp", "asyncio", "docker", "rich", "shepherd.config"}
    assert __version__ in cli("--version").stdout


@pytest.mark.parametrize("name", main.list_commands(CONTEXT))
def test_a_commands_examples_and_manual_agree_with_its_options(cli, name):
    options = {flag for parameter in main.get_command(CONTEXT, name).params for flag in parameter.opts}
    manual = (ROOT / "docs/cli.md").read_text()
    assert f"`{name}" in manual
    assert f"shepherd {name}" in (main.get_command(CONTEXT, name).epilog or "")
    for example in re.findall(rf"shepherd {name} ([^|>#\n()`]*)", cli(name, "--help").stdout + manual):
        assert {word for word in shlex.split(example) if re.match("--?[a-z]", word)} <= options | {"--help"}


@pytest.mark.parametrize(
    "line",
    ["-c no.yml", "-cno.yml", "--config-file=no.yml", "-h 127.0.0.1 -c no.yml", "--port 0 --config no.yml"],
)
def test_options_with_no_command_are_the_classic_start(cli, line):
    assert cli(*line.split(), code=2).stderr.startswith("Error: no.yml")


@pytest.mark.parametrize("folder", ["models/hello/1", "hello", "models/team/3d-none/v2", "models/model/1"])
def test_init_writes_a_model_that_runs_and_overwrites_nothing(cli, folder):
    file = Path(cli("init", folder).stdout.strip())
    result = json.loads(cli("run", file.parent, "--text", "a b", "-p", "name=Ada").stdout)
    assert result == {"message": "Hello, Ada!", "bytes": 3, "words": 2}
    file.write_text("mine")
    assert ("exists already" in cli("init", folder, code=1).stderr, file.read_text()) == (True, "mine")


@pytest.mark.parametrize("folder", ["models/hello", "models/Hello/1", "models/hello/a b"])
def test_init_refuses_a_folder_that_no_node_would_serve(cli, folder):
    assert "such as models/hello/1" in cli("init", folder, code=2).stderr
    assert not Path("models").exists()


def test_control_codes_are_harmless_wherever_a_stream_is_cut():
    text = "\x1b[31mred\x1b[0m\r\n10%\r20%\t\x1b]52;c;x\x07\x1b"
    assert plain(text) == "red\n10%\n20%\t\\x1b]52;c;x\\x07\\x1b"
    assert {"".join(plain_stream([text[:cut], text[cut:]])) for cut in range(len(text))} == {plain(text)}


def test_layers_and_steps_become_a_bar(capsys):
    class Fractions(list):
        def show(self, doing, fraction=None, detail=""):
            self.append(fraction)

    log = EngineLog(fractions := Fractions(), "Building")
    first, second = "a" * 12, "b" * 12
    for line in (
        f"{first}: Waiting",
        f"{second}: Already exists",
        f"{first}: Pull complete",
        "Step 2/4 : RUN x",
    ):
        log(line)
    assert (fractions, capsys.readouterr().err) == ([0, 0.5, 1, 0.25], "Step 2/4 : RUN x\n")
