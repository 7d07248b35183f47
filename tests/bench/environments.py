"""A virtual environment for each peer, so that none shares a dependency with Shepherd or with another."""

import hashlib
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from tests.bench.run import HOME, BenchError


def python_with(requirements: Sequence[str]) -> Path:
    """The interpreter of an environment that has these packages. It is made on first use."""
    digest = hashlib.sha256(repr((sys.version, requirements)).encode()).hexdigest()[:8]
    folder = HOME / "envs" / f"{re.sub(r'[^A-Za-z0-9.]+', '-', requirements[0])}-{digest}"
    python, complete = folder / "bin/python", folder / "complete"
    if not (complete.exists() and python.exists()):
        print(f"  Installing {', '.join(requirements)}", file=sys.stderr)
        _uv("venv", "--clear", "--python", sys.executable, folder)
        _uv("pip", "install", "--python", python, *requirements)
        complete.touch()
    return python


def _uv(*arguments: str | Path) -> None:
    done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"A peer's environment could not be made:\n{done.stderr}")
