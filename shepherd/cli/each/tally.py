"""Counts a run's files, and sums up its failures in bounded memory."""

import json
import threading
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from shepherd.cli.terminal import count, one_line

_CAUSES_KEPT, _CAUSES_SHOWN, _EXAMPLES = 1000, 10, 5


@dataclass(frozen=True)
class Failure:
    file: str
    kind: str
    message: str
    job: str | None = None


class Tally:
    """Every failure is also a line of JSON in the file `report`."""

    def __init__(self, total: int, report: Path) -> None:
        self.total = total
        self.done = self.kept = self.failed = 0
        self._report = report
        self._causes = Counter[tuple[str, str]]()
        self._examples: dict[tuple[str, str], list[Failure]] = {}
        self._lock = threading.Lock()
        self._closed = False
        report.unlink(missing_ok=True)

    @property
    def ended(self) -> int:
        return self.done + self.kept + self.failed

    def close(self) -> None:
        """A stopped run's threads may still end files. Those count as left, so that the summary adds up."""
        with self._lock:
            self._closed = True

    def succeed(self, *, earlier: bool) -> None:
        with self._lock:
            if self._closed:
                return
            self.kept += earlier
            self.done += not earlier

    def fail(self, failure: Failure) -> None:
        with self._lock:
            if self._closed:
                return
            self.failed += 1
            cause = (failure.kind, one_line(failure.message, 200))
            if cause not in self._causes and len(self._causes) >= _CAUSES_KEPT:
                cause = (failure.kind, "other messages")
            self._causes[cause] += 1
            if len(examples := self._examples.setdefault(cause, [])) < _EXAMPLES:
                examples.append(failure)
            with self._report.open("a") as report:
                print(json.dumps(asdict(failure)), file=report)

    def counts(self) -> str:
        parts = {"done": self.done, "done earlier": self.kept, "failed": self.failed}
        return ", ".join(f"{number:,} {what}" for what, number in parts.items() if number or what == "done")

    def document(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "done": self.done,
            "done_earlier": self.kept,
            "failed": self.failed,
            "left": max(0, self.total - self.ended),
            "failures": str(self._report) if self.failed else None,
        }

    def failures(self) -> list[str]:
        lines = []
        for (kind, message), number in self._causes.most_common(_CAUSES_SHOWN):
            lines.append(f"{count(number, 'file')} failed ({kind}): {message}")
            for failure in sorted(examples := self._examples[kind, message], key=lambda each: each.file):
                lines.append(f"  {one_line(failure.file)}{f'  (job {failure.job})' if failure.job else ''}")
            if number > len(examples):
                lines.append(f"  and {number - len(examples):,} more")
        if len(self._causes) > _CAUSES_SHOWN:
            lines.append(f"There are {count(len(self._causes) - _CAUSES_SHOWN, 'other message')}.")
        return [*lines, f"All failures are in {self._report}. A rerun tries them again."] if lines else []
