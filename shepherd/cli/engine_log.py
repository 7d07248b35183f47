"""Shows what the engine says during a build, a pull or a push."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shepherd.cli.progress import Meter, meter
from shepherd.cli.terminal import is_screen, say

_STEP = re.compile(r"Step (\d+)/([1-9]\d*) : ")
_LAYER = re.compile(r"([0-9a-f]{12}): (.*)")
_SETTLED = ("Pull complete", "Already exists", "Pushed", "Layer already exists", "Mounted from")


@contextmanager
def engine_log(doing: str) -> Iterator[Callable[[str], None]]:
    """In a terminal, the lines about layers become a bar. All else is printed, since a failure needs it."""
    if not is_screen(sys.stderr):
        yield say
        return
    with meter() as shown:
        shown.show(doing)
        yield EngineLog(shown, doing)


class EngineLog:
    def __init__(self, shown: Meter, doing: str) -> None:
        self._shown = shown
        self._doing = doing
        self._layers: dict[str, bool] = {}

    def __call__(self, line: str) -> None:
        if layer := _LAYER.fullmatch(line):
            self._layers[layer[1]] = layer[2].startswith(_SETTLED)
            done, total = sum(self._layers.values()), len(self._layers)
            self._shown.show(self._doing, done / total, f"{done} of {total} layers; {line}")
            return
        say(line)
        if step := _STEP.match(line):
            self._layers.clear()
            self._shown.show(self._doing, (int(step[1]) - 1) / int(step[2]), line)
        elif line.startswith(("Successfully built", "Status: ")):
            self._shown.show(self._doing)
