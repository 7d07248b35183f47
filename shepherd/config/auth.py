"""The `auth` section: tokens, or the word `none`."""

from collections.abc import Mapping
from typing import Any

from shepherd.config.mistakes import Mistakes, below
from shepherd.config.references import read_references
from shepherd.config.schema import AuthSchema, TokenSchema
from shepherd.config.settings import Role, Token


def read_tokens(section: Mapping[str, Any], mistakes: Mistakes) -> tuple[Token, ...]:
    entries = AuthSchema.read(section, "auth", mistakes).get("tokens")
    if entries == ():
        mistakes.add("auth.tokens", "is empty; add a token, or remove `auth`")
    tokens = []
    first_place: dict[tuple[str, str], str] = {}
    for index, written in enumerate(entries or ()):
        where = below("auth.tokens", index)
        values = TokenSchema.read(written, where, mistakes)
        for key in ("name", "token", "role"):
            if key not in written:
                mistakes.add(f"{where}.{key}", "is required; a token has `name`, `token` and `role`")
            elif key != "role" and key in values:
                other = first_place.setdefault((key, values[key]), where)
                if other != where:
                    mistakes.add(f"{where}.{key}", f"is the same as in {other}; each needs its own")
        if "references" in values:
            values["references"] = read_references(values["references"], f"{where}.references", mistakes)
        if values.get("models") == ():
            mistakes.add(
                f"{where}.models", "is empty, so the token could use none; name one, or remove the key"
            )
        if values.keys() >= {"name", "token", "role"}:
            tokens.append(Token(values.pop("name"), values.pop("token"), Role(values.pop("role")), **values))
    return tuple(tokens)
