"""HTTP load from wrk, with every answer checked by `echo.lua`."""

import json
import shutil
import subprocess
from dataclasses import dataclass

import urllib3

from tests.bench.run import SOURCES, BenchError


@dataclass(frozen=True)
class Load:
    answered: int
    rate: float
    p50_ms: float


def require_wrk() -> None:
    if not shutil.which("wrk"):
        raise BenchError("wrk is not on PATH. Install it with `apt-get install wrk` or `brew install wrk`.")


def load(name: str, url: str, connections: int, seconds: int) -> Load:
    _settle(name, url)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    done = subprocess.run(
        [*command, "-s", SOURCES / "echo.lua", url], capture_output=True, text=True, timeout=seconds + 60
    )
    if done.returncode or done.stderr:
        raise BenchError(f"wrk failed on {name}:\n{done.stdout}{done.stderr}")
    summary, _, first_wrong = done.stdout.partition("\nRESULT ")[2].partition("\n")
    counts = json.loads(summary)
    if counts["wrong"] or counts["broken"] or not counts["right"]:
        raise BenchError(
            f"{name} gave {counts['right']} right answers and {counts['wrong']} wrong ones, "
            f"with {counts['broken']} connection errors. {first_wrong}"
        )
    _settle(name, url)
    return Load(counts["right"], counts["right"] / counts["seconds"], counts["p50_ms"])


def _settle(name: str, url: str) -> None:
    """Return once the model is loaded and has worked off the requests that wrk abandoned at its end."""
    try:
        reply = urllib3.request("POST", url, json=["settle"], headers={"Connection": "close"}, timeout=60)
    except urllib3.exceptions.HTTPError as error:
        raise BenchError(f"{name} does not answer: {error}") from None
    if (reply.status, reply.data) != (200, b'["settle"]'):
        raise BenchError(f"{name} gave a wrong answer: {reply.status} {reply.data[:1000]!r}")
