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
        own = values.pop("references", None)
        references = None if own is None else read_references(own, f"{where}.references", mistakes)
        if len(values) == 3:
            tokens.append(Token(values["name"], values["token"], Role(values["role"]), references=references))
    return tuple(tokens)
