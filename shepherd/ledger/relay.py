"""Questions that only one node can answer, such as a live log. Nodes reach each other only by the ledger."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from shepherd.errors import Unavailable
from shepherd.ledger.database import Connection, Lane, Topic
from shepherd.ledger.rows import chunks, marks
from shepherd.ledger.writer import Writer
from shepherd.names import new_key

_TO_ANSWER = 6.0


class Relay:
    def __init__(self, name: str, reader: Lane, writer: Writer) -> None:
        self.answer: Callable[[list[Any]], Awaitable[bytes]] = lambda question: asyncio.sleep(0, b"")
        self._name = name
        self._reader = reader
        self._writer = writer
        self._asked: dict[str, asyncio.Future[bytes]] = {}

    async def ask(self, node: str, *question: Any) -> bytes:
        key = new_key()
        answered = self._asked[key] = asyncio.Future[bytes]()
        insert = "INSERT INTO messages VALUES (?, ?, ledger_clock(), ?, NULL)"
        try:
            async with asyncio.timeout(_TO_ANSWER):
                await self._send(insert, [key, node, json.dumps(question)])
                return await answered
        except TimeoutError:
            raise Unavailable(f"The node {node} does not answer.") from None
        finally:
            del self._asked[key]

    async def catch_up(self) -> None:
        asked = list(self._asked)

        def work(db: Connection) -> tuple[list[Any], list[Any]]:
            questions = db.execute(
                "SELECT key, question FROM messages WHERE recipient = ? AND answer IS NULL "
                "AND sent_at > ledger_clock() - ? ORDER BY key",
                [self._name, _TO_ANSWER],
            ).fetchall()
            select = "SELECT key, answer FROM messages WHERE answer IS NOT NULL AND key IN "
            return questions, [
                row for keys in chunks(asked) for row in db.execute(select + marks(len(keys)), keys)
            ]

        questions, answers = await self._reader.read(work)
        for key, answer in answers:
            with suppress(KeyError, asyncio.InvalidStateError):  # The asker has gone, or has it already.
                self._asked[key].set_result(answer)
        await asyncio.gather(*(self._reply(key, json.loads(question)) for key, question in questions))

    async def _reply(self, key: str, question: list[Any]) -> None:
        await self._send("UPDATE messages SET answer = ? WHERE key = ?", [await self.answer(question), key])

    async def _send(self, sql: str, parameters: list[Any]) -> None:
        def work(db: Connection) -> None:
            db.execute("DELETE FROM messages WHERE sent_at < ledger_clock() - ?", [2 * _TO_ANSWER])
            db.execute(sql, parameters)
            db.announce(Topic.MESSAGES)

        await self._writer.write(work)
