"""Groups: a list goes in with one request, and its results come out with another."""

import itertools
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import requests

from tests.bench.contestants import MOSEC
from tests.bench.field import field
from tests.bench.models.minilm.encoder import Encoder
from tests.bench.node import expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.real_model import SENTENCES, PlainLoop, check_vector, sentences
from tests.bench.run import BenchError, Run, scratch
from tests.bench.server import Server
from tests.bench.wrk import Load, Script
from tests.examples.embedding import embed_directly, fetch_weights

LINES, MANY, FEW, REAL = 100_000, 1_000_000, 5_000, 10_000
FLAT = 1.25
_PATIENCE = 900
_CHUNK = 2**18


@dataclass(frozen=True)
class Work:
    input: Callable[[int], Any]
    """Given the item's number."""
    check: Callable[[int, Any], None]
    """Given that, and its output."""


def _body(number: int) -> list[str]:
    return [f"{number:096}"]


NO_OP = Work(_body, lambda number, output: expect(f"the output of item {number}", output, _body(number)))


def rate_of_group(server: Server, model: str, work: Work, count: int) -> float:
    """Items a second, from the POST to the last result read. The list is made before, and checked after."""
    with scratch() as folder, requests.Session() as http:
        http.trust_env = False
        items, results = folder / "items.jsonl", folder / "results.jsonl"
        with items.open("w") as file:
            file.writelines(json.dumps({"input": work.input(number)}) + "\n" for number in range(count))
        start = time.perf_counter()
        with items.open("rb") as file:
            reply = http.post(f"{server.url}/v1/groups?model={model}", file, timeout=_PATIENCE)
        expect("the status of a new group", reply.status_code, 202)
        url = server.url + reply.headers["Location"]
        group = http.get(f"{url}?wait={_PATIENCE}", timeout=_PATIENCE + 10).json()
        with results.open("wb") as file:
            file.writelines(http.get(f"{url}/results", stream=True, timeout=_PATIENCE).iter_content(_CHUNK))
        seconds = time.perf_counter() - start
        expect("the group's end", (group["state"], group["counts"]["done"]), ("done", count))
        with results.open() as file:
            _check(map(json.loads, file), work, count)
    return count / seconds


def _check(results: Iterable[dict[str, Any]], work: Work, count: int) -> None:
    for number, result in itertools.zip_longest(range(count), results):
        if number is None or result is None or result["name"] != str(number + 1):
            raise BenchError(f"Shepherd gave {result!r:.200} in the place of item {number}.")
        work.check(number, result["output"])


@dataclass(frozen=True, eq=False)
class AsGroup:
    """A contestant whose every turn is one group."""

    work: Work
    count: int
    name: str = "Shepherd, as a group"

    @contextmanager
    def enter(self, model: str) -> Iterator["_Entry"]:
        with node(model) as server:
            yield _Entry(lambda: rate_of_group(server, model, self.work, self.count), self.count)


@dataclass(frozen=True)
class _Entry:
    run: Callable[[], float]
    count: int

    def load(self, script: Script, connections: int, seconds: int) -> Load:
        return Load(self.count, self.run(), 0)


def no_op(run: Run) -> Outcome:
    group = AsGroup(NO_OP, FEW if run.quick else LINES)
    with field(run, "noop", [MOSEC, group]) as race:
        rate = race.rates(seconds=1 if run.quick else 3)
    targets = [
        Target(rate[group], rate[MOSEC], ">=", 1),
        Target(rate[group], rate[MOSEC], ">=", 2, beyond=True),
    ]
    return Outcome([*rate.values()], targets)


def real_model(run: Run) -> Outcome:
    texts = sentences(SENTENCES)
    vectors = dict(zip(texts, embed_directly(texts), strict=True))

    def check(number: int, output: Any) -> None:
        expect(f"the sentence of item {number}", output[0], texts[number % SENTENCES])
        check_vector("Shepherd", output[1], vectors[output[0]])

    work, count = Work(lambda number: [texts[number % SENTENCES]], check), 500 if run.quick else REAL
    loop, rates = PlainLoop(vectors, Encoder(fetch_weights())), defaultdict(list)
    with node("minilm") as server:
        turns = {
            loop.name: lambda: loop.rate_over(count),
            AsGroup.name: lambda: rate_of_group(server, "minilm", work, count),
        }
        loop.rate_over(SENTENCES)
        rate_of_group(server, "minilm", work, SENTENCES)
        for _ in run.each_round(order := list(turns)):
            for name in order:
                rates[name].append(turns[name]())
    limit, ours = (Figure(name, "jobs/s", rates[name]) for name in turns)
    return Outcome([limit, ours], [Target(ours, limit, ">=", 0.9)])


def long_list(run: Run) -> Outcome:
    """Each list has a fresh node. There are at most three rounds, since a million take a while."""
    sizes = short, long = (FEW, 4 * FEW) if run.quick else (LINES, MANY)
    rates, memory = defaultdict(list), defaultdict(list)
    for _ in itertools.islice(run.each_round(order := list(sizes)), 3):
        for size in order:
            with node("noop") as server:
                rate_of_group(server, "noop", NO_OP, 1)
                with _watching_memory(server) as seen:
                    rates[size].append(rate_of_group(server, "noop", NO_OP, size))
                memory[size].append(max(seen) / 2**20)
    rate = {size: Figure(f"rate at {size:,}", "jobs/s", rates[size]) for size in sizes}
    peak = {size: Figure(f"peak memory at {size:,}", "MiB", memory[size]) for size in sizes}
    targets = [Target(rate[long], rate[short], ">=", 1 / FLAT), Target(peak[long], peak[short], "<=", FLAT)]
    return Outcome([*rate.values(), *peak.values()], targets)


@contextmanager
def _watching_memory(server: Server) -> Iterator[list[int]]:
    seen, over = [server.process.memory_info().rss], threading.Event()

    def watch() -> None:
        while not over.wait(0.05):
            seen.append(server.process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        over.set()
        watcher.join()
