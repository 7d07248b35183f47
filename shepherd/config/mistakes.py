"""What is wrong with a config, gathered so that one run reports all of it."""

import difflib
import re
from collections.abc import Collection

from shepherd.errors import ConfigError


class Mistakes:
    def __init__(self, source: str) -> None:
        self._source = source
        self._found: list[str] = []

    def add(self, where: str, cause: str) -> None:
        self._found.append(f"{self._source}: {where}: {cause}")

    def raise_any(self) -> None:
        if self._found:
            raise ConfigError("\n".join(self._found))


def below(where: str, key: str | int) -> str:
    """The path of a key or a list item."""
    if isinstance(key, int):
        return f"{where}[{key}]"
    return f"{where}.{key}" if where else key


def first_word(key: str) -> str:
    """Show a key that was not understood. With no space, `password:hunter2` is one key, secret and all."""
    word = re.split(r"[\s:=]", key, maxsplit=1)[0][:80]
    return key if word == key else f"{word}..."


def nearest(word: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(word.lower(), known, n=1):
        return f"did you mean `{close[0]}`?"
    return f"use one of: {', '.join(known)}"
