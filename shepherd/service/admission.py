"""Whether the node takes on more: another job, or another waiter; and whether a token's limits allow it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from shepherd.config.settings import Limits, ModelSettings, Settings, Token
from shepherd.errors import Forbidden, NotFound, QueueFull, TooLarge, Unavailable, Unschedulable
from shepherd.jobs import Pin, Target
from shepherd.ledger import Ledger
from shepherd.sheep.dispatch.placement import Placer

_ASK = "the node's operator can change that in `auth.tokens`"


@dataclass
class Admission:
    ledger: Ledger
    placer: Placer
    limits: Limits
    stopping: bool = False
    _tokens: dict[str | None, Token] = field(default_factory=dict)
    _max_queued: dict[str, int] = field(default_factory=dict)

    def configure(self, settings: Settings) -> None:
        self.limits = settings.limits
        self._tokens = {token.name: token for token in settings.tokens}
        self._max_queued = {token.name: token.max_queued for token in settings.tokens if token.max_queued}
        self.ledger.writer.limit_owners(self._max_queued)

    def may_use(self, owner: str | None, model: str) -> bool:
        token = self._tokens.get(owner)
        return not token or not token.models or any(fnmatchcase(model, each) for each in token.models)

    def permit(self, owner: str | None, model: str | None, priority: int | None = None) -> None:
        """Ask this before the model is looked up, so that a refusal does not tell which models exist."""
        if (token := self._tokens.get(owner)) is None:
            return
        if token.models and model and not self.may_use(owner, model):
            raise Forbidden(
                f"The token `{owner}` may not use the model `{model}`. "
                f"Its `models` are {', '.join(token.models)}; {_ASK}.",
                code="model_not_allowed",
            )
        if priority is not None and priority > token.max_priority:
            raise Forbidden(
                f"The token `{owner}` may not use the priority {priority}. Its `max_priority` is "
                f"{token.max_priority}, so give a `priority` of no more than that; {_ASK}.",
                code="priority_not_allowed",
            )

    @contextmanager
    def hiding_models(self, owner: str | None) -> Iterator[None]:
        """The error for an unknown model lists the others, which not every token may know of."""
        try:
            yield
        except NotFound as error:
            if error.code != "unknown_model" or not (token := self._tokens.get(owner)) or not token.models:
                raise
            message = f"{str(error).partition(';')[0]}. `GET /v1/models` lists those that this token may use."
            raise NotFound(message, code=error.code) from None

    def settings(self, target: Target) -> ModelSettings:
        return self.placer.settings(target)

    def check_open(self) -> None:
        if self.stopping:
            raise Unavailable(
                "The node is stopping. Send the request again when it is back.", code="stopping"
            )

    def check_room(self, owner: str | None, jobs: int = 1) -> None:
        """This spares an upload that would be in vain. The commit has the last word."""
        lines = self.ledger.writer.lines
        if lines.queued + jobs > self.limits.queued_jobs:
            raise self.full(None)
        most = owner and self._max_queued.get(owner)
        if most and jobs + sum(line.queued for line in lines.all() if line.party.owner == owner) > most:
            raise self.full(owner)

    def check_strings(self, owner: str | None, count: int) -> None:
        """A request for embeddings that would not fit even an empty queue must not be told to try later."""
        if count > (most := self.limits.queued_jobs):
            raise TooLarge(
                f"Each string is a job, and {most} may be queued (`limits.queued_jobs`). Send fewer."
            )
        if count > (most := self._max_queued.get(owner or "", most)):
            raise TooLarge(
                f"Each string is a job, and the token `{owner}` may have {most} queued (`max_queued`). "
                f"Send fewer; {_ASK}."
            )

    async def check_room_for_group(self, owner: str | None) -> None:
        """No commit refuses a group, and only the ledger knows whose jobs wait for other jobs."""
        self.check_room(owner)
        if owner in self._max_queued and not await self.ledger.has_room(self.limits.queued_jobs, owner):
            raise self.full(owner)

    def full(self, owner: str | None) -> QueueFull:
        most = self._max_queued.get(owner or "")
        if most and self.ledger.writer.lines.queued < self.limits.queued_jobs:
            return QueueFull(
                f"The token `{owner}` may have {most} jobs queued (`max_queued`), and this would be more. "
                f"Try later; {_ASK}."
            )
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
