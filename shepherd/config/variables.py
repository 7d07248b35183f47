"""Environment variables in the config's values: `$VAR`, `${VAR}`, and `$$` for a dollar sign."""

import os
import re

_NAME = r"[A-Z_][A-Z0-9_]*"
_REFERENCE = re.compile(
    rf"\$(?:\$|(?P<bare>{_NAME})\b|\{{(?P<braced>{_NAME})\}}|(?P<broken>\{{{_NAME}\b))", re.ASCII
)


def expand(text: str, *, secret: bool = False) -> str:
    """Raises `ValueError`. What a variable holds is not expanded again."""

    def value(match: re.Match[str]) -> str:
        if match["broken"]:
            raise ValueError("write a variable as `${NAME}`, with no default, or `$$` for a dollar sign")
        name = match["bare"] or match["braced"]
        if not name:
            return "$"
        if name in os.environ:
            return os.environ[name]
        if name == "PORT" and not secret:
            raise ValueError("the environment variable PORT is not set; for a server's own, write `{port}`")
        # In `pa$SWORD`, what looks like a variable's name is more likely the rest of a password.
        shown = "that it names" if secret and match["bare"] and match[0] != text else name
        raise ValueError(f"the environment variable {shown} is not set; set it, or write `$$` for a `$`")

    return _REFERENCE.sub(value, text)


def variables_in(text: str) -> set[str]:
    return {name for match in _REFERENCE.finditer(text) if (name := match["bare"] or match["braced"])}
