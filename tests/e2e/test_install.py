"""Installed outside the checkout, with only its declared dependencies, Shepherd runs its demo."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.fixtures.support import ROOT


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """The working tree's tracked files."""
    source = tmp_path / "source"
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    return source


def wheel(source):
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", "../dist", cwd=source)
    (built,) = (source.parent / "dist").glob("*.whl")
    return built


def git_url(source):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        run("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs_once_installed(package, source, tmp_path):
    uv, programs = find_uv_bin(), tmp_path / "env/bin"
    run(uv, "venv", "--no-project", "--python", sys.executable, "env", cwd=tmp_path)
    install = [uv, "pip", "install", "--python", programs / "python", "-c", ROOT / "requirements.lock"]
    run(*install, package(source), cwd=tmp_path)
    shutil.rmtree(source)

    printed = run(programs / "shepherd", "demo", cwd=tmp_path)
    assert "English" in printed
    assert "swapped language:1 for language:2" in printed
    found = run(programs / "python", "-c", "import shepherd; print(shepherd.__file__)", cwd=tmp_path)
    assert found.startswith(str(tmp_path / "env"))
