"""HTTP load from wrk, with every answer checked by one of the scripts in `lua/`."""

import json
import os
import shutil
import statistics
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import urllib3

from tests.bench.run import SOURCES, BenchError


@dataclass(frozen=True)
class Script:
    file: str
    arguments: Sequence[str] = ()


@dataclass(frozen=True)
class Load:
    answered: int
    rate: float
    p50_ms: float


ECHO = Script("echo.lua")


def require_wrk() -> None:
    if not shutil.which("wrk"):
        raise BenchError("wrk is not on PATH. Install it with `apt-get install wrk` or `brew install wrk`.")


def load(name: str, urls: Sequence[str], script: Script, connections: int, seconds: int) -> Load:
    """Several URLs are loaded at once, each with its share of the connections."""
    for url in urls:
        _settle(name, url)
    with ThreadPoolExecutor(len(urls)) as pool:
        loads = list(pool.map(lambda url: _run(name, url, script, connections // len(urls), seconds), urls))
    for url in urls:
        _settle(name, url)
    return Load(
        sum(each.answered for each in loads),
        sum(each.rate for each in loads),
        statistics.fmean(each.p50_ms for each in loads),
    )


def _run(name: str, url: str, script: Script, connections: int, seconds: int) -> Load:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    done = subprocess.run(
        [*command, "-s", SOURCES / "lua" / script.file, url, "--", *script.arguments],
        env={**os.environ, "LUA_PATH": f"{SOURCES}/lua/?.lua;;"},
        capture_output=True,
        text=True,
        timeout=seconds + 60,
    )
    if done.returncode or done.stderr:
        raise BenchError(f"wrk failed on {name}:\n{done.stdout}{done.stderr}")
    summary, _, first_wrong = done.stdout.partition("\nRESULT ")[2].partition("\n")
    counts = json.loads(summary)
    if counts["wrong"] or counts["broken"]:
        raise BenchError(
            f"{name} gave {counts['right']} right answers and {counts['wrong']} wrong ones, "
            f"with {counts['broken']} connection errors. {first_wrong}"
        )
    return Load(counts["right"], counts["right"] / counts["seconds"], counts["p50_ms"])


def _settle(name: str, url: str) -> None:
    """Return once the model is loaded and has worked off the requests that wrk abandoned at its end."""
    try:
        reply = urllib3.request("POST", url, json=["settle"], headers={"Connection": "close"}, timeout=60)
    except urllib3.exceptions.HTTPError as error:
        raise BenchError(f"{name} does not answer: {error}") from None
    if reply.status != 200 or not reply.data.startswith(b'["settle"'):
        raise BenchError(f"{name} gave a wrong answer: {reply.status} {reply.data[:1000]!r}")
