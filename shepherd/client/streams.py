"""A job's events and its log as they happen, through lost connections and restarts."""

import json
import re
from collections.abc import AsyncGenerator, Iterable, Iterator

from shepherd.client.records import FINAL, Event
from shepherd.client.transport import AsyncReply, Backoff, Broken, Transport

_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")
_OVERLAP = 4096
KEEP_ALIVE, _QUIET_LOG = 30, 300


async def follow_events(
    transport: Transport, route: str, opened: AsyncReply | None = None
) -> AsyncGenerator[tuple[str | None, Event], None]:
    """With their ids. The last one is always the final `state`. `opened` is a reply that has begun them."""
    headers, backoff = {"Accept": "text/event-stream"}, Backoff()
    latest: dict[str, Event] = {}
    while True:
        try:
            reply = opened or await transport.request(
                "GET", f"{route}/events", headers=headers, stream=True, silence=KEEP_ALIVE
            )
            opened, parser = None, EventParser()
            with reply:
                if reply.status == 204:
                    job = (await transport.request("GET", route)).json()
                    if job["state"] in FINAL:
                        yield None, Event("state", job)
                        return
                    headers.pop("Last-Event-ID", None)  # It has been retried since.
                blocks = (block async for chunk in reply.chunks() for block in parser.feed(chunk))
                async for event_id, event in blocks:
                    if event_id is not None:
                        headers["Last-Event-ID"] = event_id
                    # Every connection begins with the present state and progress, which may be no news.
                    if event and event.kind in ("state", "progress") and event == latest.get(event.kind):
                        continue
                    backoff = Backoff()
                    if event is not None:
                        latest[event.kind] = event
                        yield event_id, event
                        if event.kind == "state" and event.data["state"] in FINAL:
                            return
            raise Broken(f"The events of {transport.url}{route} keep breaking off.")
        except Broken as error:
            if not error.cut_while_idle:
                await transport.pause(backoff, error)


class EventParser:
    def __init__(self) -> None:
        self._rest = b""
        self._fields: dict[bytes, bytes] = {}

    def feed(self, chunk: bytes) -> Iterator[tuple[str | None, Event | None]]:
        """For each block of a server-sent stream that this ends: its id and its event, if it has them."""
        *lines, self._rest = _LINE_END.split(self._rest + chunk)
        fields = self._fields
        for line in lines:
            if line:
                name, _, value = line.partition(b":")
                before = fields[name] + b"\n" if name == b"data" and name in fields else b""
                fields[name] = before + value.removeprefix(b" ")
                continue
            kind, data = fields.get(b"event", b"message").decode(errors="replace"), fields.get(b"data")
            event_id = fields[b"id"].decode("latin-1") if b"id" in fields else None
            fields.clear()
            yield event_id, Event(kind, json.loads(data)) if data else None


def parse_events(chunks: Iterable[bytes]) -> Iterator[tuple[str | None, Event | None]]:
    parser = EventParser()
    return (block for chunk in chunks for block in parser.feed(chunk))


async def follow_log(transport: Transport, route: str, tail: int | None) -> AsyncGenerator[bytes, None]:
    """A log's route has no offset. So after a break, the place is found by the last bytes that were seen."""
    path, backoff = f"{route}/logs", Backoff()
    seen, position, skip = b"", 0, 0
    while True:
        try:
            query = {"follow": 1, "tail": tail}
            with await transport.request("GET", path, query, stream=True, silence=_QUIET_LOG) as reply:
                async for chunk in reply.chunks():
                    chunk, skip = chunk[skip:], max(0, skip - len(chunk))
                    if chunk:
                        seen = (seen + chunk)[-_OVERLAP:]
                        position += len(chunk)
                        backoff = Backoff()
                        yield chunk
            # A node that stops ends the stream as neatly as the job's end does.
            pauses = transport.pauses
            job = (await transport.request("GET", route)).json()
            if job["state"] in FINAL and transport.pauses == pauses:
                return
            raise Broken(f"The log of {transport.url}{route} keeps breaking off.")
        except Broken as error:
            if not (error.timed_out or error.cut_while_idle):
                await transport.pause(backoff, error)
        if seen:
            tail = None
            skip = position = resume_at((await transport.request("GET", path)).content, seen, position)


def resume_at(log: bytes, seen: bytes, position: int) -> int:
    """Where the unseen part of `log` starts. The log of another attempt is new from its start."""
    if log[:position].endswith(seen):
        return position
    found = log.rfind(seen)
    return found + len(seen) if found >= 0 else 0
