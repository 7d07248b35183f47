"""A handle on one group."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Self

from shepherd.client.errors import GroupTimeout, TransferFailed
from shepherd.client.handle import Handle
from shepherd.client.records import CauseInfo, GroupInfo, GroupState, JobState, ResultInfo
from shepherd.client.transport import Backoff, Broken, Transport
from shepherd.names import check_job_id


class GroupView:
    """`info` and the properties are as the node last told them. `refresh` and `wait` renew them."""

    info: GroupInfo

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.state}>"

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def state(self) -> GroupState:
        return self.info["state"]

    @property
    def final(self) -> bool:
        return self.state != "running"

    @property
    def total(self) -> int | None:
        return self.info["total"]

    @property
    def counts(self) -> dict[JobState, int]:
        return self.info["counts"]

    @property
    def eta(self) -> float | None:
        return self.info["eta"]

    @property
    def error(self) -> str | None:
        return self.info["error"]


class AsyncGroup(GroupView, Handle):
    def __init__(self, transport: Transport, info: GroupInfo) -> None:
        self.info = info
        super().__init__(transport, f"/v1/groups/{check_job_id(info['id'], 'group')}", "counts")

    async def results(
        self, state: JobState | None = None, *, wait: bool = True, raw: bool = False
    ) -> AsyncGenerator[ResultInfo, None]:
        """Wait, and yield each item in the list's order. With `raw`, JSON outputs come as their text."""
        async with aclosing(self.lines(state, wait=wait, raw=raw)) as chunks:
            async for chunk in chunks:
                for line in chunk.splitlines():
                    yield json.loads(line)

    async def lines(
        self, state: JobState | None = None, *, wait: bool = True, raw: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """The results as JSON Lines, in chunks of whole lines. After a break, those seen are passed over."""
        if wait:
            await self.wait()
        query, backoff = {"state": state, "raw": int(raw) or None}, Backoff()
        seen, last = 0, b""
        while True:
            skip, rest = seen, b""
            try:
                with await self._transport.request(
                    "GET", f"{self._route}/results", query, stream=True
                ) as reply:
                    async for chunk in reply.chunks():
                        *lines, rest = (rest + chunk).split(b"\n")
                        if 0 < skip <= len(lines) and lines[skip - 1] != last:
                            break
                        lines, skip = lines[skip:], max(0, skip - len(lines))
                        if lines:
                            seen, last, backoff = seen + len(lines), lines[-1], Backoff()
                            yield b"\n".join([*lines, b""])
                if skip:
                    raise TransferFailed(
                        f"The results of group `{self.id}` broke off, and have changed since."
                    )
                if not rest:
                    return
                raise Broken(f"The results of group `{self.id}` keep breaking off.")
            except Broken as error:
                await self._transport.pause(backoff, error)

    async def failures(self) -> list[CauseInfo]:
        """The causes of its failures so far, the commonest first."""
        reply = await self._transport.request("GET", f"{self._route}/failures")
        return list(reply.json("causes")["causes"])

    async def close(self) -> Self:
        """Say that an open group gets no more items."""
        return await self._control("close", lambda: not self.info["open"])

    async def cancel(self) -> Self:
        """What has finished keeps its result."""
        return await self._control("cancel", lambda: self.state == "cancelled")

    async def retry(self) -> Self:
        """Run the failed and cancelled items again."""
        return await self._control("retry", lambda: self.state in ("running", "done"))

    def _late(self) -> GroupTimeout:
        return GroupTimeout(self.info)
