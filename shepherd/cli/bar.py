"""The progress bar that a terminal gets."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    Task,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Column
from rich.text import Text

from shepherd.cli.terminal import one_line, span


class Bar:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._stage: tuple[str, bool] | None = None
        self._task = TaskID(0)

    def show(
        self, doing: str, fraction: float | None = None, detail: str = "", left: float | None = None
    ) -> None:
        # Each stage is a task of its own, so that one's pace says nothing of the next one's end.
        if (stage := (re.sub("[0-9,]", "", doing), fraction is None)) != self._stage:
            if self._stage is not None:
                self._progress.remove_task(self._task)
            total = None if fraction is None else 1
            self._task = self._progress.add_task(one_line(doing), total=total, detail="")
            self._stage = stage
        self._progress.update(
            self._task,
            description=one_line(doing),
            completed=fraction or 0,
            detail=one_line(detail),
            left=left,
        )


class _TimeLeft(TimeRemainingColumn):
    """The node's estimate, if there is one: it has watched for longer."""

    def render(self, task: Task) -> Text:
        left = task.fields.get("left")
        return Text(f"{span(left)} left", style="progress.remaining") if left else super().render(task)


@contextmanager
def open_bar() -> Iterator[Bar]:
    last = Column(ratio=1, no_wrap=True, overflow="ellipsis")
    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", style="bold", markup=False),
        BarColumn(bar_width=16),
        TaskProgressColumn(),
        _TimeLeft(compact=True),
        TextColumn("{task.fields[detail]}", markup=False, table_column=last),
        console=Console(file=sys.stderr, soft_wrap=True),
        expand=True,
        transient=True,
        redirect_stdout=False,
    ) as progress:
        yield Bar(progress)
