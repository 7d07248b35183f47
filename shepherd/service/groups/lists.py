"""Reads a list in JSON Lines, as people save it, in bounded memory. All of this blocks."""

import codecs
import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from shepherd.config.settings import MiB
from shepherd.config.units import format_size
from shepherd.errors import Malformed, ShepherdError, TooLarge, Unavailable
from shepherd.groups import MOST_ITEMS, Item
from shepherd.jobs import Reference, params_text
from shepherd.names import check_file_name, quoted
from shepherd.references import as_object, as_prefix

LONGEST_LINE = 4 * MiB
TEXT, JSON = "text/plain; charset=utf-8", "application/json"
_KEYS = frozenset({"name", "input", "params", "model", "from", "to"})
_NAMES_IN_MEMORY = 20_000
_NOT_A_LIST = {
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "The list is in UTF-16. Save it as UTF-8."),
    b"\x1f\x8b": "The list is compressed. Unpack it first.",
}
"""By its first two bytes."""

ToItem = Callable[[dict[str, Any], int], Item]
"""Given a line's object and its number among the items. It raises `ShepherdError` for a bad one."""
CheckReferences = Callable[[str | None, str | None], None]
"""Given a line's own `from` and `to`."""


def refuse_constant(word: str) -> None:
    raise ValueError(f"{word} is not a JSON value")


strict_json = json.JSONDecoder(parse_constant=refuse_constant).decode
_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class BadLine(Malformed):
    code = "bad_line"

    def __init__(self, line: int, problem: str, code: str | None = None) -> None:
        super().__init__(f"Line {line}: {problem}", code=code)
        self.line = line
        self.problem = problem


def plain_item(params: str, check: CheckReferences, line: dict[str, Any], number: int) -> Item:
    """A line of `POST /v1/groups`. Its `params` are laid over the group's."""
    if not line.keys() <= _KEYS:
        key = min(line.keys() - _KEYS)
        near = get_close_matches(key[:80], _KEYS, 1)
        hint = f"Did you mean `{near[0]}`?" if near else 'Put the model\'s input under "input".'
        raise Malformed(f"An item has no key {quoted(key)}; it takes {', '.join(sorted(_KEYS))}. {hint}")
    name, own, model = line.get("name"), line.get("params"), line.get("model")
    if name is not None and type(name) not in (str, int):
        raise Malformed("`name` must be text.")
    name = str(number) if name is None else check_file_name(str(name))
    if own is not None and not isinstance(own, dict):
        raise Malformed('`params` must be a JSON object, such as {"language": "cs"}.')
    if model is not None and not isinstance(model, str):
        raise Malformed("`model` must be text.")
    if model is not None:
        Reference.parse(model)
    own = params_text(json.dumps(json.loads(params) | own)) if own else None
    if line.get("from") is None and line.get("to") is None:
        return Item(name, *as_input(line.get("input", "")), own, model)
    source, destination = _reference(line, "from", as_object), _reference(line, "to", as_prefix)
    if source and line.get("input") is not None:
        raise Malformed("`from` is the item's input, so it takes no `input`.")
    check(source, destination)
    options = {key: url for key, url in {"source": source, "destination": destination}.items() if url}
    content_type, content = ("", None) if source else as_input(line.get("input", ""))
    return Item(name, content_type, content, own, model, options)


def _reference(line: dict[str, Any], key: str, read: Callable[[str, str], str]) -> str | None:
    if not isinstance(text := line.get(key), str | None):
        raise Malformed(f"`{key}` must be text, such as s3://BUCKET/KEY.")
    return None if text is None else read(text, key)


def as_input(value: Any) -> tuple[str, str]:
    """Its content type and its text."""
    content_type, text = (TEXT, value) if isinstance(value, str) else (JSON, _compact(value))
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Malformed("The input holds half of a surrogate pair, which is not a character.") from None
    return content_type, text


class ListReader:
    """Blank lines count towards a line's number, which errors name, but not towards an item's."""

    def __init__(self, to_item: ToItem, scratch: Path) -> None:
        """`scratch` is a file that it may make, and that `close` removes."""
        self.hash = hashlib.sha256()
        """Of the lines, without what differs between ways to save them."""
        self._to_item = to_item
        self._names = _Names(scratch)
        self._rest = bytearray()
        self._in_use = threading.Lock()  # Its caller may give up while a thread still reads.
        self._lines = self._items = 0

    def read(self, chunk: bytes, *, last: bool = False) -> tuple[list[Item], list[int]]:
        """The items that this completes, and their lines."""
        with self._in_use:
            self._rest += chunk
            if not self._lines and (problem := _NOT_A_LIST.get(bytes(self._rest[:2]))):
                raise BadLine(1, problem)
            lines = []
            if last or b"\n" in chunk:
                lines = bytes(self._rest).split(b"\n")
                self._rest = bytearray(b"" if last else lines.pop())
            found = self._read(lines)
            if len(self._rest) > LONGEST_LINE + len(codecs.BOM_UTF8 + b"\r"):
                raise _too_long(self._lines + 1)
            return found

    def close(self) -> None:
        with self._in_use:
            self._names.close()

    def _read(self, lines: list[bytes]) -> tuple[list[Item], list[int]]:
        items, numbers, kept = [], [], []
        for number, whole in enumerate(lines, self._lines + 1):
            if line := whole.removeprefix(codecs.BOM_UTF8).strip():
                items.append(self._item(line, number))
                numbers.append(number)
                kept.append(line + b"\n")
        self._lines += len(lines)
        if (twice := self._names.add([item.name for item in items])) is not None:
            raise BadLine(numbers[twice], f"The name {quoted(items[twice].name)} is that of an earlier item.")
        self.hash.update(b"".join(kept))
        return items, numbers

    def _item(self, line: bytes, number: int) -> Item:
        if len(line) > LONGEST_LINE:
            raise _too_long(number)
        self._items += 1
        if self._items > MOST_ITEMS:
            raise TooLarge(f"A group may hold {MOST_ITEMS:,} items. Split the list at line {number}.")
        try:
            if not isinstance(value := strict_json(line.decode()), dict):
                raise Malformed('It must be a JSON object, such as {"input": "some text"}.')
            return self._to_item(value, self._items)
        except UnicodeDecodeError as error:
            raise BadLine(number, f"It is not UTF-8, at byte {error.start + 1}.") from None
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise BadLine(
                number, f"It is not JSON: {problem}. Write one whole object on each line."
            ) from None
        except ValueError as error:
            raise BadLine(number, f"It is not strict JSON: {str(error)[:200]}.") from None
        except RecursionError:
            raise BadLine(number, "It is nested too deep.") from None
        except (Malformed, TooLarge) as error:
            raise BadLine(number, str(error)) from None
        except ShepherdError as error:
            raise type(error)(f"Line {number}: {error}", code=error.code) from None


def _too_long(number: int) -> BadLine:
    return BadLine(
        number, f"A line may take {format_size(LONGEST_LINE)}. Add a larger input as a job of its own."
    )


class _Names:
    """A set, which moves to a file when it grows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._few: set[str] = set()
        self._db: sqlite3.Connection | None = None

    def add(self, names: list[str]) -> int | None:
        """The position of the first that is not new, if any."""
        if self._db is None and len(self._few) + len(names) <= _NAMES_IN_MEMORY:
            for position, name in enumerate(names):
                if name in self._few:
                    return position
                self._few.add(name)
            return None
        try:
            return self._add_to_file(self._db or self._open(), names)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The list's names cannot be checked: {error}.") from error

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._path.unlink(missing_ok=True)

    def _open(self) -> sqlite3.Connection:
        db = self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8000; BEGIN; "
            "CREATE TABLE names (name TEXT PRIMARY KEY, place INTEGER) WITHOUT ROWID"
        )
        self._add_to_file(db, list(self._few))
        self._few = set()
        return db

    def _add_to_file(self, db: sqlite3.Connection, names: list[str]) -> int | None:
        given, before = json.dumps(names), db.total_changes
        db.execute("INSERT OR IGNORE INTO names SELECT value, ? + key FROM json_each(?)", [before, given])
        if db.total_changes - before == len(names):
            return None
        earlier = "SELECT min(key) FROM json_each(?) JOIN names ON name = value WHERE place <> ? + key"
        return int(db.execute(earlier, [given, before]).fetchone()[0])
