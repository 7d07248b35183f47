"""Whether the node takes on more: another job, or another waiter."""

from dataclasses import dataclass

from shepherd.config.settings import Limits, ModelSettings
from shepherd.errors import QueueFull, Unavailable, Unschedulable
from shepherd.jobs import Pin, Target
from shepherd.ledger import Ledger
from shepherd.sheep.dispatch.placement import Placer


@dataclass
class Admission:
    ledger: Ledger
    placer: Placer
    limits: Limits
    stopping: bool = False

    def settings(self, target: Target) -> ModelSettings:
        return self.placer.settings(target)

    def check_open(self) -> None:
        if self.stopping:
            raise Unavailable(
                "The node is stopping. Send the request again when it is back.", code="stopping"
            )

    def check_room(self, jobs: int = 1) -> None:
        """This spares an upload that would be in vain. The commit has the last word."""
        if self.ledger.writer.lines.queued + jobs > self.limits.queued_jobs:
            raise self.full()

    def full(self) -> QueueFull:
        return QueueFull(f"{self.limits.queued_jobs} jobs are queued (`limits.queued_jobs`). Try later.")

    def check_placement(self, target: Target, pin: Pin) -> None:
        self.check_open()  # The sheep of a node that is stopping are leaving, which is not for ever.
        if refusal := self.placer.refusal(target, pin):
            raise Unschedulable(refusal)

    def check_waiter(self) -> None:
        if self.ledger.watchers.waiting >= self.limits.waiters:
            raise QueueFull(
                f"{self.limits.waiters} requests are waiting (`limits.waiters`). Try later.",
                code="too_many_waiters",
            )
