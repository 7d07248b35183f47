"""A YAML file as mappings, lists and text.

YAML's guesses at types are left out, since they turn `1.10` into 1.1 and `no` into false. The schema knows
what each value is meant to be.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from shepherd.config.mistakes import Mistakes, below
from shepherd.errors import ConfigError

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {
    _TAG + name
    for name in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value")
}
_HINTS = {
    "'\\t'": "use spaces, not tabs",
    "but got '{'": "inside `{...}` or `[...]`, put quotes around a value with `${VAR}` or `{port}`",
    "node content, but found ':'": 'put quotes around an IPv6 address, as in "[::1]:5000"',
    "mapping values are not allowed": (
        "check the indent, and that a plain space (not a non-breaking one) follows each key's colon, "
        "on this line and the one before"
    ),
    "an alias": 'put quotes around text that starts with `*`, as in "*"',
    "undefined alias": "define its anchor first, or put quotes around text that starts with `*`",
}


class Blank(str):
    """Nothing, `~` or `null`, as it was written: an empty section, or else text for `env` only."""


class Typed(str):
    """Text that YAML would take for a number or a boolean. It matters where another program's keys are."""


def read_document(path: Path, mistakes: Mistakes) -> dict[str, Any]:
    """Mistakes that leave the rest readable go to `mistakes`; the others raise `ConfigError`."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        document = Blank() if root is None else _Builder(mistakes).build(root, "")
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{path}: {_describe(error)}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: position {error.position}: {error.reason}; save it as UTF-8") from None
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{path}: invalid YAML: a `\\U` escape is not a character; use single quotes"
        ) from None
    except RecursionError:
        raise ConfigError(f"{path}: an alias is inside its own anchor, or the nesting is too deep") from None
    if isinstance(document, Blank):
        return {}
    if not isinstance(document, dict):
        raise ConfigError(f"{path}: the file must hold `key: value` lines, such as `listen: 127.0.0.1:5000`")
    return document


def _describe(error: yaml.MarkedYAMLError) -> str:
    # PyYAML's own message quotes the line, and names an alias or a tag: any of them may be a password.
    context = error.context or ""
    if context and error.context_mark:
        context += f" from line {error.context_mark.line + 1}"
    cause = ", ".join(filter(None, (context, error.problem)))
    cause = re.sub(r"(alias|anchor|handle) '[^']*'", r"\1", cause)
    hint = next((f"; {hint}" for sign, hint in _HINTS.items() if sign in cause), "")
    line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
    return f"{line}invalid YAML: {cause}{hint}"


class _Builder:
    def __init__(self, mistakes: Mistakes) -> None:
        self._mistakes = mistakes
        self._built: dict[yaml.Node, Any] = {}

    def build(self, node: yaml.Node, where: str) -> Any:
        """An anchored node is built, and its mistakes reported, once however many aliases it has."""
        if node not in self._built:
            self._built[node] = self._value(node, where)
        return self._built[node]

    def _value(self, node: yaml.Node, where: str) -> Any:
        if node.tag not in _PLAIN_TAGS:
            cause = "YAML tags are not supported; put quotes around text that starts with `!`"
            self._mistakes.add(where or _line(node), cause)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, where)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, below(where, index)) for index, item in enumerate(node.value)]
        if node.tag in (_TAG + "int", _TAG + "bool"):
            return Typed(node.value)
        return Blank(node.value) if node.tag == _TAG + "null" else node.value

    def _mapping(self, node: yaml.MappingNode, where: str) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, str] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._mistakes.add(_line(key), "a key must be text, not a list or a mapping")
            elif key.tag == _TAG + "merge":
                merged = self._merge(value, where) | merged
            elif key.value in own:
                cause = f"duplicate key, on {lines[key.value]} and {_line(key)}; keep one"
                self._mistakes.add(below(where, key.value), cause)
            else:
                lines[key.value] = _line(key)
                own[key.value] = self.build(value, below(where, key.value))
        return merged | own

    def _merge(self, node: yaml.Node, where: str) -> dict[str, Any]:
        sources = self.build(node, where)
        merged: dict[str, Any] = {}
        for source in sources if isinstance(sources, list) else [sources]:
            if isinstance(source, dict):
                merged = source | merged
            else:
                self._mistakes.add(below(where, "<<"), "only mappings can be merged, as in `<<: *anchor`")
        return merged


def _line(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"
