"""What callers may do: the `auth` section, and the `references` of the config and of a token."""

from collections.abc import Mapping
from typing import Any

from shepherd.config.mistakes import Mistakes, below
from shepherd.config.schema import AuthSchema, ReferencesSchema, TokenSchema
from shepherd.config.settings import Role, S3Settings, Settings, Token
from shepherd.names import quoted
from shepherd.references import ReferenceNotAllowed, References, check_apart, split


def read_tokens(section: Mapping[str, Any], mistakes: Mistakes) -> tuple[Token, ...]:
    entries = AuthSchema.parse(section, "auth", mistakes).get("tokens")
    if entries == ():
        mistakes.add("auth.tokens", "is empty; add a token, or remove `auth`")
    tokens = []
    first_place: dict[tuple[str, str], str] = {}
    for index, written in enumerate(entries or ()):
        where = below("auth.tokens", index)
        values = TokenSchema.parse(written, where, mistakes)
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


def read_references(written: Mapping[str, Any], where: str, mistakes: Mistakes) -> References:
    return References(**ReferencesSchema.parse(written, where, mistakes))


def check_storage(references: References, s3: S3Settings | None, mistakes: Mistakes) -> None:
    for key, prefixes in references._asdict().items():
        if prefixes and s3 is None:
            mistakes.add(f"references.{key}", "needs the server and the keys of S3; add `storage.url`")
        elif s3 and any(split(prefix)[0] == s3.bucket for prefix in prefixes):
            mistakes.add(f"references.{key}", f"names Shepherd's own bucket, `{s3.bucket}`; use another")


def check_references(settings: Settings, owner: str | None, source: str | None, to: str | None) -> None:
    """Both are normal already."""
    allowed = settings.references
    for token in settings.tokens:
        if token.name == owner and token.references is not None:
            allowed = token.references.within(allowed)
    for url, key, prefixes in ((source, "read", allowed.read), (to, "write", allowed.write)):
        if url is None:
            continue
        if settings.s3 is None:
            raise ReferenceNotAllowed(
                f"This node keeps its files in a folder, so it has no S3 server at which to {key} "
                f"{quoted(url)}. Give it `storage.url`, and then `references.{key}`."
            )
        if split(url)[0] == settings.s3.bucket:
            raise ReferenceNotAllowed(f"{quoted(url)} is in Shepherd's own bucket, which is never allowed.")
        if not url.startswith(prefixes):
            listed = f"It allows you {', '.join(prefixes)}." if prefixes else "It allows you nothing."
            raise ReferenceNotAllowed(f"{quoted(url)} is not under `references.{key}`. {listed}")
    check_apart(source, to)
