import subprocess
import sys

import pytest
from click.testing import CliRunner

from shepherd.cli import main
from shepherd.client import Client
from tests.client.rig import running_node


@pytest.fixture
def shepherd(tmp_path, monkeypatch):
    """Run the command to its end, in an empty folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def shepherd(*arguments, stdin=""):
        command = [sys.executable, "-m", "shepherd", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=180)

    return shepherd


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command in this process, which is far quicker. `code` is what it must exit with."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def cli(*arguments, code=0, stdin=None, **environment):
        done = CliRunner().invoke(
            main, list(map(str, arguments)), input=stdin, env=environment, catch_exceptions=False
        )
        assert done.exit_code == code, done.output
        return done

    return cli


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    tokens = [
        {"name": role, "token": f"{role}-0123456789abcdef", "role": role} for role in ("admin", "submit")
    ]
    with running_node(tmp_path_factory.mktemp("node"), auth={"tokens": tokens}) as node:
        node.tokens = {token["role"]: token["token"] for token in tokens}
        yield node


@pytest.fixture
def client(node, monkeypatch):
    """It also points the commands at the node."""
    monkeypatch.setenv("SHEPHERD_URL", node.url)
    monkeypatch.setenv("SHEPHERD_TOKEN", node.tokens["admin"])
    with Client() as client:
        yield client
