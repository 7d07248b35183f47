"""Questions that only one node can answer, such as a live log. Nodes reach each other only by the database.

They have a connection of their own, which takes no turn at the writer's lock, so they hold up no job.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

from shepherd.errors import Unavailable
from shepherd.ledger.database import Connection, Lane, Topic
from shepherd.names import new_key
from shepherd.signals import wait_at_most

_TO_ANSWER = 6.0
_POLL = 1.0


class Relay:
    def __init__(self, name: str, lane: Lane) -> None:
        self._answer: Callable[[list[Any]], Awaitable[bytes]] = lambda question: asyncio.sleep(0, b"")
        self._name = name
        self._lane = lane
        self._asked: dict[str, asyncio.Future[bytes]] = {}
        self._answering: set[str] = set()
        self._due = asyncio.Event()

    def answer_with(self, answer: Callable[[list[Any]], Awaitable[bytes]]) -> None:
        self._answer = answer

    async def ask(self, node: str, *question: Any) -> bytes:
        key = new_key()
        answered = self._asked[key] = asyncio.Future[bytes]()
        insert = "INSERT INTO messages VALUES (?, ?, ledger_clock(), ?, NULL)"
        try:
            async with asyncio.timeout(_TO_ANSWER):
                await self._send(insert, [key, node, json.dumps(question)], _word(node))
                return await answered
        except TimeoutError:
            raise Unavailable(f"The node {node} does not answer.") from None
        finally:
            del self._asked[key]

    def hear(self, words: Collection[str]) -> None:
        """A question is announced with its recipient, and an answer with its key."""
        if any(word == _word(self._name) or word in self._asked for word in words):
            self._due.set()

    async def keep(self) -> None:
        """News can be missed, so it also looks every second."""
        swept_at = 0.0
        async with asyncio.TaskGroup() as tasks:
            while True:
                await wait_at_most(self._due, _POLL)
                self._due.clear()
                with suppress(Unavailable):
                    for key, question in await self._catch_up():
                        self._answering.add(key)
                        tasks.create_task(self._reply(key, json.loads(question)))
                    if time.monotonic() - swept_at > _TO_ANSWER:
                        swept_at = time.monotonic()
                        await self._lane.write(_sweep)

    async def _catch_up(self) -> list[tuple[str, str]]:
        """Hand out the answers that have come, and return the new questions."""
        asked, answering = list(self._asked), set(self._answering)

        def work(db: Connection) -> tuple[list[Any], list[Any]]:
            questions = db.execute(
                "SELECT key, question FROM messages WHERE recipient = ? AND answer IS NULL "
                "AND sent_at > ledger_clock() - ? ORDER BY key",
                [self._name, _TO_ANSWER],
            ).fetchall()
            take = "DELETE FROM messages WHERE answer IS NOT NULL AND key = ANY(?) RETURNING key, answer"
            return questions, db.execute(take, [asked]).fetchall() if asked else []

        questions, answers = await self._lane.write(work)
        for key, answer in answers:
            with suppress(KeyError, asyncio.InvalidStateError):  # The asker has gone.
                self._asked[key].set_result(answer)
        return [(key, question) for key, question in questions if key not in answering]

    async def _reply(self, key: str, question: list[Any]) -> None:
        try:
            with suppress(Unavailable):
                answer = await self._answer(question)
                await self._send("UPDATE messages SET answer = ? WHERE key = ?", [answer, key], key)
        finally:
            self._answering.remove(key)

    async def _send(self, sql: str, parameters: list[Any], word: str) -> None:
        def work(db: Connection) -> None:
            db.execute(sql, parameters)
            db.announce(Topic.MESSAGES, [word])

        await self._lane.write(work)


def _word(node: str) -> str:
    """A host's name may hold anything, and a notice is not quoted."""
    return node.encode().hex()


def _sweep(db: Connection) -> None:
    """Every node does this, and none may wait for another."""
    db.execute(
        "DELETE FROM messages WHERE key IN "
        "(SELECT key FROM messages WHERE sent_at < ledger_clock() - ? FOR UPDATE SKIP LOCKED)",
        [2 * _TO_ANSWER],
    )
