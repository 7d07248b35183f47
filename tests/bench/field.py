"""Contestants side by side, taking turns under the same load."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.bench.contestants import Contestant, Entry
from tests.bench.outcome import Figure
from tests.bench.run import BenchError, Run
from tests.bench.wrk import ECHO, Load, Script

CROWD = 64


@dataclass(frozen=True)
class Field:
    run: Run
    entries: Mapping[Contestant, Entry]
    script: Script

    def rates(self, seconds: int = 2) -> dict[Contestant, Figure]:
        turns = self._take_turns(CROWD, seconds)
        return {who: Figure(who.name, "jobs/s", [load.rate for load in turns[who]]) for who in turns}

    def latencies(self) -> dict[Contestant, Figure]:
        turns = self._take_turns(1, seconds=1)
        return {who: Figure(f"{who.name} p50", "ms", [load.p50_ms for load in turns[who]]) for who in turns}

    def _take_turns(self, connections: int, seconds: int) -> dict[Contestant, list[Load]]:
        """A different contestant opens each round, so that a drift in the machine's speed favours none."""
        order = list(self.entries)
        turns = {who: [] for who in order}
        for _ in self.run.each_round(order):
            for who in order:
                load = self.entries[who].load(self.script, connections, seconds)
                if not load.answered:
                    raise BenchError(f"{who.name} gave no answer in {seconds} s.")
                turns[who].append(load)
        return turns


@contextmanager
def field(run: Run, model: str, contestants: Sequence[Contestant], script: Script = ECHO) -> Iterator[Field]:
    """Start each contestant and warm it up."""
    with ExitStack() as stack:
        entries = {}
        for contestant in contestants:
            entries[contestant] = stack.enter_context(contestant.enter(model))
            entries[contestant].load(script, 2 if run.quick else CROWD, seconds=1)
        yield Field(run, entries, script)
