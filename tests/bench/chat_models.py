"""Three chat models: a burst of mixed requests where only one model fits, beside Ollama."""

import asyncio
import json
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import openai

from tests.bench.node import connect, expect, started
from tests.bench.outcome import Figure, Outcome, Target, ratio
from tests.bench.run import BenchError, Run, scratch
from tests.bench.server import Server, serving
from tests.fixtures.servers import chat_weights, llama_entry
from tests.fixtures.support import CACHE

NAMES = ("first", "second", "third")
REQUESTS, FEW_REQUESTS, TOKENS = 30, 9, 16
OLLAMA = CACHE / "ollama/bin/ollama"
OLLAMA_SETTINGS = "OLLAMA_NO_CLOUD=1 OLLAMA_MAX_LOADED_MODELS=1 OLLAMA_NUM_PARALLEL=4"
"""With the four slots, the thread and the context that llama-server has."""
MODELFILE = "FROM {}\nPARAMETER num_thread 1\nPARAMETER num_ctx 256\n"


def require_ollama() -> None:
    if not OLLAMA.exists():
        raise BenchError(
            "Ollama is not in .cache/ollama. Install it with "
            "`micromamba create -y -p \"$PWD/.cache/ollama\" -c conda-forge 'ollama=*=cpu*'`."
        )


def measure(run: Run) -> Outcome:
    asked = [NAMES[number % len(NAMES)] for number in range(FEW_REQUESTS if run.quick else REQUESTS)]
    contestants = {"limit": _limit, "Shepherd": _shepherd, "Ollama": _ollama}
    order, rounds = list(contestants), {name: [] for name in contestants}
    with scratch() as home:
        _teach_ollama(home)
        for _ in run.each_round(order):
            for name in order:
                rounds[name].append(contestants[name](home, asked))
    seconds, loads = (
        {name: Figure(name + suffix, unit, [each[column] for each in rounds[name]]) for name in contestants}
        for column, suffix, unit in ((0, "", "s"), (1, "'s loads", "loads"))
    )
    return Outcome(
        [*seconds.values(), *loads.values(), ratio(seconds["Shepherd"], seconds["Ollama"])],
        [
            Target(seconds["Shepherd"], seconds["limit"], "<=", 1.1),
            Target(loads["Shepherd"], loads["limit"], "<=", 1),
        ],
    )


def _limit(home: Path, asked: Sequence[str]) -> tuple[float, int]:
    """A load for each name, and one of those servers doing all the work."""
    words = [word.replace("{host}", "127.0.0.1") for word in llama_entry()["command"]]
    command, total = [word for word in words if word not in ("--port", "{port}")], 0.0
    for name in NAMES:
        start = time.perf_counter()
        with serving("llama-server", command, home, ready="/health") as server:
            total += time.perf_counter() - start
            if name == NAMES[-1]:
                total += asyncio.run(_ask(server, asked))
    return total, len(NAMES)


def _shepherd(home: Path, asked: Sequence[str]) -> tuple[float, int]:
    async def loads(server: Server) -> int:
        async with connect(server) as client:
            expect("the number of finished jobs", await client.count_done(), len(asked))
            return await client.loads()

    models = {f"{name}:1": llama_entry() for name in NAMES}
    with scratch() as folder:
        config = {"pools": {"cpu": {"type": "bare", "parked": 0}}, "models": models}
        (folder / "shepherd.yaml").write_text(json.dumps(config))
        with started(folder) as server:
            return asyncio.run(_ask(server, asked)), asyncio.run(loads(server))


def _ollama(home: Path, asked: Sequence[str]) -> tuple[float, int]:
    with _serving_ollama(home) as server:
        seconds = asyncio.run(_ask(server, asked))
    if not (loads := (home / "server.log").read_text(errors="replace").count("runner --model")):
        raise BenchError("Ollama's log tells of no load, so its loads cannot be counted.")
    return seconds, loads


def _serving_ollama(home: Path):
    script = f'OLLAMA_HOST=127.0.0.1:$2 {OLLAMA_SETTINGS} exec "$0" serve'
    return serving("Ollama", ["sh", "-c", script, OLLAMA], home, ready="/api/version")


def _teach_ollama(home: Path) -> None:
    """It shares a runner among names whose files are the same, so each gets a weight of its own."""
    with _serving_ollama(home) as server:
        for number, name in enumerate(NAMES):
            weights = Path(shutil.copy(chat_weights(), home / "weights.gguf"))
            with weights.open("r+b") as file:
                file.seek(-4, 2)  # The lowest byte of the last number.
                file.write(bytes([number]))
            (home / "Modelfile").write_text(MODELFILE.format(weights))
            variables = {"HOME": str(home), "OLLAMA_HOST": server.url, "OLLAMA_NO_CLOUD": "1"}
            done = subprocess.run([OLLAMA, "create", name], cwd=home, env=variables, capture_output=True)
            if done.returncode:
                raise BenchError(f"Ollama did not take the model: {done.stderr[-500:]!r}")


async def _ask(server: Server, asked: Sequence[str]) -> float:
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        completions = client.chat.completions

        async def ask(number: int, model: str) -> None:
            messages = [{"role": "user", "content": f"Tell a long story about {number + 2} sheep."}]
            try:
                reply = await completions.create(
                    model=model, messages=messages, max_tokens=TOKENS, temperature=0
                )
            except openai.OpenAIError as error:
                raise BenchError(f"{server.name} failed a request: {error}") from None
            if reply.usage.completion_tokens != TOKENS:
                raise BenchError(f"{server.name} gave {reply.usage.completion_tokens} tokens, not {TOKENS}.")

        start = time.perf_counter()
        await asyncio.gather(*(ask(*each) for each in enumerate(asked)))
        return time.perf_counter() - start
