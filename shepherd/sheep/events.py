"""What a session is told, and what it answers.

A runner's `Answers` and `Recalled` are events too, as they come off the wire.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from shepherd.jobs import Failure, FailureKind, File, Job
from shepherd.runner.protocol import Answer, Answers, Recalled

Inputs = dict[str, bytes | None]
"""By name: the content, or None for a file in the job's folder."""


class Capacity(NamedTuple):
    """All that a session knows of its runner."""

    max_batch: int = 1
    max_in_flight: int = 1
    queues: bool = False
    """It keeps jobs that are sent ahead, and gives them back when they are recalled."""
    winds_down: bool = False
    """It always lets go of a job that it is told to stop, and what that job leaves is worth waiting for."""
    goes_bad: bool = True
    """It can get into a state in which every job fails, as after a GPU error."""


class Terms(NamedTuple):
    """What the sheep and the config ask of a session. They can change at any time."""

    takes_jobs: bool = False
    timeout: float = 3600
    attempts: int = 3
    has_parked: bool = False
    """Whether memory could be freed by stopping other runners."""


class Phase(Enum):
    STAGING = auto()
    """Its inputs are being fetched."""
    READY = auto()
    SENT = auto()
    UNWANTED = auto()
    """It was cancelled while it waited at the runner."""
    RUNNING = auto()
    PASSED = auto()
    """A later batch has started. Its answer is on the way, or its batch raised and it will run singly."""
    STOPPING = auto()
    """It timed out or was cancelled. `job` says which, and is committed when the runner lets go."""
    ABANDONED = auto()
    """The same, but that is committed already."""


@dataclass(slots=True, eq=False)
class Held:
    """A job, from its claim until it leaves the runner. Only the session changes it."""

    ticket: int
    job: Job
    phase: Phase
    inputs: Inputs
    deadline: float
    """For starting if it is sent, for ending if it runs, and for stopping if it is abandoned."""
    started_at: float | None = None
    """The date of its start, for the record."""
    timed_since: float = 0
    share_before: float = 0
    share: float = 0
    """Of the runner's time, since its last start, once it is no longer in flight."""
    worked: float = 0
    """The same, before that start."""
    counted: float = 0
    """How much of all that its owner's usage has."""


# Events


class Claimed(NamedTuple):
    jobs: list[Job]


class Staged(NamedTuple):
    ticket: int
    inputs: Inputs
    source: File | None = None
    """What the job's `from` has turned out to be."""


class InputLost(NamedTuple):
    ticket: int
    message: str


class Started(NamedTuple):
    batches: list[list[int]]
    """Of tickets, in the order of their starts."""


class Timed(NamedTuple):
    """The job's timeout starts afresh, or is suspended while the runner does work of its own for it."""

    ticket: int
    runs: bool


class Paused(NamedTuple):
    """Every deadline stands still while the node is out of touch with the runner's machine."""

    paused: bool


class Disowned(NamedTuple):
    """The run with this token has been cancelled, or given to another."""

    token: str | None


class Tick(NamedTuple):
    """The time that the session asked for has come."""


class Ended(NamedTuple):
    """The runner has failed or, with no failure, is about to be parked or stopped."""

    failure: Failure | None
    lost: bool = False
    """It was taken away, or its machine was. That is no job's fault."""


Event = (
    Claimed
    | Staged
    | InputLost
    | Started
    | Timed
    | Paused
    | Answers
    | Recalled
    | Disowned
    | Terms
    | Tick
    | Ended
)


# Instructions


class Stage(NamedTuple):
    held: Held


class Send(NamedTuple):
    jobs: list[Held]


class Cancel(NamedTuple):
    ticket: int


class Recall(NamedTuple):
    """Ask the runner for all that it has not started."""


class Forget(NamedTuple):
    """The job starts again, so drop what it has said so far."""

    job: Job


class Commit(NamedTuple):
    """The job's end, though the runner still has it."""

    job: Job


class Ending(NamedTuple):
    ticket: int
    job: Job | None
    """In the state to commit: final, or queued again. None if that has been done."""
    answer: Answer | None = None


class Release(NamedTuple):
    """These jobs have left the runner. Take their files, and commit them."""

    endings: list[Ending]


class Count(NamedTuple):
    """Add each job's `use` to its owner's usage. No end of a run carries it."""

    jobs: list[Job]


class MakeRoom(NamedTuple):
    """Stop the parked runners."""


class Kill(NamedTuple):
    kind: FailureKind
    message: str


class WakeAt(NamedTuple):
    """It replaces any earlier one."""

    time: float


Instruction = Stage | Send | Cancel | Recall | Forget | Commit | Release | Count | MakeRoom | Kill | WakeAt
