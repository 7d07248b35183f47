"""Contestants side by side, taking turns under the same load."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.bench.contestants import Contestant, Entry
from tests.bench.outcome import Figure
from tests.bench.run import BenchError, Run
from tests.bench.wrk import ECHO, Load, Script

CROWD = 64
TURNS = 3
"""In a round, for each contestant. A shared machine can halve its speed from one second to the next."""


@dataclass(frozen=True)
class Field:
    run: Run
    entries: Mapping[Contestant, Entry]
    script: Script

    def rates(self, seconds: int = 1) -> dict[Contestant, Figure]:
        rounds = self._take_turns(CROWD, seconds, lambda load: load.rate)
        return {who: Figure(who.name, "jobs/s", rounds[who]) for who in rounds}

    def latencies(self) -> dict[Contestant, Figure]:
        rounds = self._take_turns(1, 1, lambda load: load.p50_ms)
        return {who: Figure(f"{who.name} p50", "ms", rounds[who]) for who in rounds}

    def _take_turns(
        self, connections: int, seconds: int, figure: Callable[[Load], float]
    ) -> dict[Contestant, list[float]]:
        """A different contestant opens each round, so that a drift in the machine's speed favours none."""
        order = list(self.entries)
        rounds = {who: [] for who in order}
        for _ in self.run.each_round(order):
            turns = {who: [] for who in order}
            for who in order * (1 if self.run.quick else TURNS):
                load = self.entries[who].load(self.script, connections, seconds)
                if not load.answered:
                    raise BenchError(f"{who.name} gave no answer in {seconds} s.")
                turns[who].append(figure(load))
            for who in order:
                rounds[who].append(statistics.median(turns[who]))
        return rounds


@contextmanager
def field(run: Run, model: str, contestants: Sequence[Contestant], script: Script = ECHO) -> Iterator[Field]:
    """Start each contestant and warm it up."""
    with ExitStack() as stack:
        entries = {}
        for contestant in contestants:
            entries[contestant] = stack.enter_context(contestant.enter(model))
            entries[contestant].load(script, 2 if run.quick else CROWD, seconds=1)
        yield Field(run, entries, script)
