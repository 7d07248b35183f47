"""How a sheep has spent its time: in all, and slice by slice for the last hour or so."""

import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shepherd.jobs import Target
from shepherd.scheduling import SheepState

GRAIN = 0.5
"""Spells of work and idleness that are shorter than this share a slice."""
MOST_SLICES = 8000
SERVING = "serving"
"""A slice's state for both `idle` and `busy`."""

_BUSY, _IDLE = SheepState.BUSY, SheepState.IDLE


class Slice(NamedTuple):
    start: float
    end: float
    state: str
    target: Target | None
    worked: float
    """Seconds."""

    @property
    def busy(self) -> float:
        return round(self.worked / (self.end - self.start), 2)


class Timesheet:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._totals = dict.fromkeys(SheepState, 0.0)
        self._state = SheepState.EMPTY
        self._target: Target | None = None
        self._since = clock()
        self._slices = deque[Slice](maxlen=MOST_SLICES)
        # From `_sliced` to `_since` lie short spells in no slice yet, with `_worked` seconds of work.
        self._sliced, self._worked = self._since, 0.0

    def enter(self, state: SheepState, target: Target | None) -> None:
        """This runs twice for a job, so most calls only add numbers."""
        now, before = self._clock(), self._state
        self._totals[before] += now - self._since
        flips = (state is _BUSY and before is _IDLE) or (state is _IDLE and before is _BUSY)
        if not flips or target != self._target or now - self._sliced >= GRAIN:
            self._slices.extend(self._open_slices(now))
            self._sliced, self._worked = now, 0.0
        elif before is _BUSY:
            self._worked += now - self._since
        self._state, self._target, self._since = state, target, now

    def totals(self) -> dict[SheepState, float]:
        """Seconds in each state, up to now."""
        return {**self._totals, self._state: self._totals[self._state] + self._clock() - self._since}

    def recent(self, seconds: float, resolution: float) -> list[Slice]:
        """The last `seconds`, oldest first, in times relative to now. Finer detail is averaged."""
        now = self._clock()
        newest_first = itertools.chain(reversed(self._open_slices(now)), reversed(self._slices))
        slices = list(itertools.takewhile(lambda each: each.end > now - seconds, newest_first))[::-1]
        if slices and (first := slices[0]).start < now - seconds:
            kept = (first.end - now + seconds) / (first.end - first.start)
            slices[0] = first._replace(start=now - seconds, worked=first.worked * kept)
        coarse = _coarsened(slices, resolution)
        return [each._replace(start=each.start - now, end=each.end - now) for each in coarse]

    def _open_slices(self, now: float) -> list[Slice]:
        state = SERVING if self._state in (_BUSY, _IDLE) else self._state
        worked = now - self._since if self._state is _BUSY else 0.0
        if now - self._since < GRAIN:
            spells = [(self._sliced, now, self._worked + worked)]
        else:  # A long spell keeps its edges.
            spells = [(self._sliced, self._since, self._worked), (self._since, now, worked)]
        return [Slice(start, end, state, self._target, work) for start, end, work in spells if end > start]


def _coarsened(slices: Iterable[Slice], resolution: float) -> list[Slice]:
    """Short slices are grouped on a fixed grid, so the past looks the same from one call to the next."""

    def cell(each: Slice) -> tuple[float, bool]:
        return each.start // resolution, each.end - each.start < resolution

    result: list[Slice] = []
    for _, group in itertools.groupby(slices, cell):
        each = _averaged(list(group))
        last = result[-1] if result else None
        if last and (last.state, last.target, last.busy) == (each.state, each.target, each.busy):
            result[-1] = last._replace(end=each.end, worked=last.worked + each.worked)
        else:
            result.append(each)
    return result


def _averaged(slices: list[Slice]) -> Slice:
    """One slice with the work of all, named after what took the longest."""
    if len(slices) == 1:
        return slices[0]
    lengths = defaultdict[tuple[str, Target | None], float](float)
    for each in slices:
        lengths[each.state, each.target] += each.end - each.start
    state, target = max(lengths, key=lengths.__getitem__)
    return Slice(slices[0].start, slices[-1].end, state, target, sum(each.worked for each in slices))
