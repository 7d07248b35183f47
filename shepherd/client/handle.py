"""What jobs and groups have in common: they are asked about, waited for, controlled and deleted."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from shepherd.client.errors import RequestFailed, Unreachable, WaitTimeout
from shepherd.client.transport import LONGEST_WAIT, Transport

_LEAST_BETWEEN = 0.25


class Handle(ABC):
    info: Any

    def __init__(self, transport: Transport, route: str, field: str) -> None:
        """Only a true answer from `route` has `field`."""
        self._transport = transport
        self._route = route
        self._field = field

    @property
    @abstractmethod
    def final(self) -> bool: ...

    async def refresh(self, wait: float = 0) -> Self:
        """Ask the node. Unless it is final, the answer takes up to `wait` seconds."""
        return await self._ask(wait, math.inf)

    async def wait(self, timeout: float | None = None) -> Self:
        """Return when it is final, however it ended. Raise `WaitTimeout` if `timeout` comes first."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self.final:
            try:
                await self._ask(max(0, min(LONGEST_WAIT, deadline - time.monotonic())), deadline)
            except Unreachable as error:
                if time.monotonic() >= deadline:
                    raise self._late() from error
                raise
            if not self.final and time.monotonic() >= deadline:
                raise self._late()
        return self

    async def delete(self) -> None:
        """Remove it, files and all. It must be final."""
        try:
            await self._transport.request("DELETE", self._route)
        except RequestFailed as error:
            if not (error.repeated and error.code in ("unknown_job", "unknown_group")):
                raise

    @abstractmethod
    def _late(self) -> WaitTimeout: ...

    async def _ask(self, wait: float, deadline: float) -> Self:
        began, query = time.monotonic(), {"wait": round(wait, 3) or None}
        reply = await self._transport.request("GET", self._route, query, deadline=deadline)
        self.info = reply.json(self._field)
        if not self.final:  # A node that is stopping holds no request, and a loop must not hammer it.
            await self._transport.wire.sleep(max(0, began + min(wait, _LEAST_BETWEEN) - time.monotonic()))
        return self

    async def _control(self, action: str, has_happened: Callable[[], bool]) -> Self:
        try:
            self.info = (await self._transport.request("POST", f"{self._route}/{action}")).json()
        except RequestFailed as error:
            # The node refuses a second try if the first one got through, and only its reply was lost.
            if not (error.repeated and error.status == 409 and await self.refresh() and has_happened()):
                raise
        return self
