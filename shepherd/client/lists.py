"""A group's list on its way out. An iterable can be read only once, and a request may have to be repeated."""

import json
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping
from typing import IO, Any, Self, TypeVar

from shepherd.client.uploads import as_json
from shepherd.client.wire import BLOCK, Wire

T = TypeVar("T")
Items = Iterable[Any] | AsyncIterable[Any] | os.PathLike[str]
"""A mapping is a line of the list, and any other value is an item's `input`. A file holds JSON Lines."""

_SHORT = 2**20
_AT_A_TIME = 1000


async def each_of(values: Iterable[T] | AsyncIterable[T]) -> AsyncGenerator[T, None]:
    if isinstance(values, AsyncIterable):
        async for value in values:
            yield value
    else:
        for value in values:
            yield value


class ItemsFile:
    """JSON Lines, in memory while they are few."""

    def __init__(self, wire: Wire) -> None:
        self.count = 0
        self._wire = wire
        self._file = tempfile.SpooledTemporaryFile(4 * BLOCK)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    async def add(self, item: Mapping[str, Any]) -> None:
        await self._write(self._line(item))

    async def add_if_short(self, item: Mapping[str, Any]) -> bool:
        if is_short := len(line := self._line(item)) <= _SHORT:
            await self._write(line)
        return is_short

    def rewound(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file

    def items(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.rewound())

    def _line(self, item: Mapping[str, Any]) -> bytes:
        try:
            return as_json(dict(item)) + b"\n"
        except (TypeError, ValueError) as error:
            raise type(error)(f"Item {self.count + 1} cannot be written as JSON: {error}.") from None

    async def _write(self, line: bytes) -> None:
        self._file.write(line)
        self.count += 1
        if not self.count % _AT_A_TIME:
            await self._wire.sleep(0)  # Other tasks get their turn.
