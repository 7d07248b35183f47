import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.fixtures.support import missing, until


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_the_demo_shows_results_and_swaps_and_leaves_nothing(shepherd, temporary, tmp_path):
    done = shepherd("demo")
    assert (done.returncode, done.stderr) == (0, "")
    second = done.stdout.partition("model=language:2")[2]
    assert re.findall(r"(\w+) +\d+% ", second) == ["English", "German", "French", "German"]
    assert re.findall(r"cpu-0 (.*)", done.stdout) == [
        "loaded language:1 (a cold start)",
        "swapped language:1 for language:2 (a cold start)",
        "swapped language:2 for language:1 (woken from parking, with no load)",
    ]
    assert list(tmp_path.rglob("*")) == [temporary]


def test_the_printed_commands_work_and_ctrl_c_leaves_nothing(temporary, tmp_path, monkeypatch):
    if not shutil.which("curl"):
        missing("curl")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    printed = tmp_path / "printed"
    with printed.open("w") as file:
        command = [sys.executable, "-m", "shepherd", "demo", "--serve"]
        demo = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        until(lambda: "/v1/sheep\n" in printed.read_text() or demo.poll() is not None)
        lines = re.findall(r"^ +(curl .*)", printed.read_text(), re.MULTILINE)
        assert len(lines) == 5, printed.read_text()
        replies = [subprocess.run(line, shell=True, capture_output=True, check=True) for line in lines]
        predicted, job, result, models, sheep = (json.loads(reply.stdout) for reply in replies)
        assert (predicted["language"], job["id"], result["language"]) == ("German", "first", "English")
        assert [model["name"] for model in models["models"]] == ["language"]
        assert [(each["model"], each["loads"]) for each in sheep["sheep"]] == [("language:1", 2)]

        children = psutil.Process(demo.pid).children(recursive=True)
        links = {child.environ().get("SHEPHERD_LINK") for child in children} - {None}
        assert len(links) == 2
        os.killpg(demo.pid, signal.SIGINT)  # As a terminal does.
        assert demo.wait(90) == 0
    finally:
        demo.kill()
        demo.wait()
    assert [child for child in children if child.is_running()] == []
    assert [link for link in links if Path(link).exists()] == []
    assert list(temporary.iterdir()) == []
    assert "Traceback" not in printed.read_text()
