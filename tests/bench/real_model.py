"""Real model: sentence embeddings from every contestant, and from the same code in a plain batched loop."""

import itertools
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Self

import numpy as np

from tests.bench.contestants import LITSERVE, MOSEC, SHEPHERD
from tests.bench.field import field
from tests.bench.models.minilm.encoder import Encoder
from tests.bench.outcome import Outcome, Target, ratio
from tests.bench.run import BenchError, Run, scratch
from tests.bench.servers.work import MAX_BATCH
from tests.bench.wrk import Load, Script
from tests.examples.embedding import embed_directly, fetch_weights

SENTENCES, WORDS_EACH = 128, 12
WORDS = "the old dog led a flock of sheep over green hills to water before night and rain came from north"


def sentences(count: int) -> list[str]:
    """All have as many tokens, so that no contestant gains by how its batches happen to be padded."""
    rng = random.Random(1)
    return [" ".join(rng.choices(WORDS.split(), k=WORDS_EACH)) for _ in range(count)]


def check_vector(who: str, got: Sequence[float], wanted: Sequence[float]) -> None:
    if not np.allclose(got, wanted, atol=1e-3):
        raise BenchError(f"{who} gave a wrong vector: {got[:3]}... in place of {wanted[:3]}...")


def measure(run: Run) -> Outcome:
    texts = sentences(SENTENCES)
    vectors = dict(zip(texts, embed_directly(texts), strict=True))
    libraries = tuple(f"{name}=={version(name)}" for name in ("onnxruntime", "tokenizers", "numpy"))
    peers = [replace(peer, requirements=peer.requirements + libraries) for peer in (MOSEC, LITSERVE)]
    loop = PlainLoop(vectors, Encoder(fetch_weights()))
    with scratch() as folder:
        cases = folder / "cases.tsv"
        cases.write_text("".join(f"{text}\t{str(vector)[1:-1]}\n" for text, vector in vectors.items()))
        with field(run, "minilm", [loop, *peers, SHEPHERD], Script("vectors.lua", [str(cases)])) as race:
            rate = race.rates(seconds=3)  # A turn must hold many batches, since the last one is cut off.
    targets = [Target(rate[SHEPHERD], rate[peer], ">=", 1) for peer in peers]
    return Outcome([*rate.values(), ratio(rate[SHEPHERD], rate[loop])], targets)


@dataclass(frozen=True, eq=False)
class PlainLoop:
    """The limit: full batches, with no HTTP and no JSON."""

    vectors: Mapping[str, Sequence[float]]
    encoder: Encoder
    name: str = "plain loop"

    @contextmanager
    def enter(self, model: str) -> Iterator[Self]:
        yield self

    def rate_over(self, count: int) -> float:
        requests = [[text] for text in itertools.islice(itertools.cycle(self.vectors), count)]
        answers, start = [], time.perf_counter()
        for first in range(0, count, MAX_BATCH):
            answers += self.encoder.answer(requests[first : first + MAX_BATCH])
        seconds = time.perf_counter() - start
        for text, vector in answers:
            check_vector(self.name, vector, self.vectors[text])
        return count / seconds

    def load(self, script: Script, connections: int, seconds: int) -> Load:
        requests, answers = itertools.cycle([text] for text in self.vectors), []
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 1:  # Nothing is cut off here, so a second will do.
            answers += self.encoder.answer(list(itertools.islice(requests, MAX_BATCH)))
        for text, vector in answers:
            check_vector(self.name, vector, self.vectors[text])
        return Load(len(answers), len(answers) / elapsed, 1000 * elapsed * MAX_BATCH / len(answers))
