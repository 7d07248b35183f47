import subprocess
import sys

import pytest


@pytest.fixture
def shepherd(tmp_path, monkeypatch):
    """Run the command to its end, in an empty folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def shepherd(*arguments, stdin=""):
        command = [sys.executable, "-m", "shepherd", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=180)

    return shepherd
