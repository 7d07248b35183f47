"""The schematics field types that turn the document's text into values."""

import shlex
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from schematics.exceptions import CompoundError, ConversionError
from schematics.types import BaseType

from shepherd.config.document import Blank, Typed
from shepherd.config.mistakes import first_word, nearest
from shepherd.config.names import ENV_NAME, parse_gpu, parse_path, parse_quantity
from shepherd.config.variables import expand, variables_in
from shepherd.names import quoted


class Field(BaseType):  # type: ignore[misc]
    def to_native(self, value: Any, context: Any = None) -> Any:
        try:
            return self.read(value)
        except ValueError as error:
            raise ConversionError(str(error)) from None

    def read(self, value: Any) -> Any:
        raise NotImplementedError


class Value(Field):
    """One value, made by `parse(text, **options)`.

    A message shows the value as it is written, never what its variables hold; a `secret` one not at all.
    """

    def __init__(self, parse: Callable[..., Any] = str, *, secret: bool = False, **options: Any) -> None:
        super().__init__()
        self._parse = partial(parse, **options)
        self._secret = secret

    def read(self, value: Any) -> Any:
        if isinstance(value, Blank):
            raise ValueError("has no value; write one after the colon")
        text = _text(value, secret=self._secret)
        if not text:
            raise ValueError("is empty; give it a value")
        try:
            return self._parse(text)
        except ValueError as error:
            if self._secret:
                raise
            raise ValueError(f"{quoted(value)} is not valid: {error}") from None


class Choice(Value):
    def __init__(self, *words: str) -> None:
        super().__init__(self._pick)
        self._words = words

    def _pick(self, text: str) -> str:
        if text.lower() not in self._words:
            raise ValueError(nearest(text, self._words))
        return text.lower()


class Choices(Choice):
    """One word, or a list of them."""

    def read(self, value: Any) -> frozenset[str]:
        if value == []:
            raise ValueError(f"is empty; choose among {', '.join(self._words)}")
        if isinstance(value, list):
            return frozenset(_each(enumerate(value), super().read).values())
        return frozenset([super().read(value)])


class Flag(Value):
    def __init__(self) -> None:
        super().__init__(self._truth)

    def _truth(self, text: str) -> bool:
        if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
            raise ValueError("expected `true` or `false`")
        return text.lower() in ("true", "yes", "on")


class Command(Field):
    """A list of words, or one line that is split as a shell would. No shell runs it."""

    def read(self, value: Any) -> tuple[str, ...]:
        if isinstance(value, list):
            words = _each(enumerate(value), partial(_text, secret=False)).values()
        else:
            words = Value(shlex.split).read(value)
        if not words:
            raise ValueError("is empty; remove the key to run the image's own command")
        return tuple(words)


class Values(Field):
    def __init__(self, item: Field) -> None:
        super().__init__()
        self._item = item

    def read(self, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise ValueError("expected a list, such as [a, b]")
        return tuple(_each(enumerate(value), self._item.read).values())


class Condition(Field):
    """For each field of a JSON object, a value or a list of them."""

    def read(self, value: Any) -> dict[str, tuple[str, ...]]:
        if not isinstance(value, dict):
            raise ValueError("expected a field of the JSON body and its values, such as {status: [a, b]}")
        return _each(value.items(), lambda one: Values(Value()).read(one if isinstance(one, list) else [one]))


class Section(Field):
    """A mapping that is left as it is, for a schema of its own."""

    def read(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Blank):
            return {}
        if not isinstance(value, dict):
            raise ValueError("expected `key: value` lines below it, with a space after each colon")
        return value


class Manifest(Section):
    """A part of a Kubernetes object, with the types that `kubectl` would see."""

    def read(self, value: Any) -> dict[str, Any]:
        return _each(super().read(value).items(), self._typed)

    def _typed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return _each(value.items(), self._typed)
        if isinstance(value, list):
            return list(_each(enumerate(value), self._typed).values())
        return yaml.safe_load(str(value)) if isinstance(value, Typed | Blank) else _text(value, secret=False)


class Quantities(Section):
    def read(self, value: Any) -> dict[str, str]:
        return _each(super().read(value).items(), Value(parse_quantity).read)


class Auth(Field):
    def read(self, value: Any) -> Any:
        if isinstance(value, dict) and value:
            return value
        # What stands here by mistake is likely to be a token, so it is not shown.
        if isinstance(value, str) and _text(value, secret=True).lower() == "none":
            return "none"
        raise ValueError("expected `none`, or `tokens:` below it")


class Gpus(Field):
    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(_each(enumerate(value), self._group).values())
        if isinstance(value, str) and expand(value).lower() == "all":
            return "all"
        raise ValueError("expected `all`, a list such as [0, 1], or groups such as [[0, 1], [2, 3]]")

    def _group(self, value: Any) -> tuple[str, ...]:
        gpu = Value(parse_gpu)
        if value == []:
            raise ValueError("a group needs at least one GPU")
        return Values(gpu).read(value) if isinstance(value, list) else (gpu.read(value),)


class Env(Field):
    """A mapping, or a list of NAME=value. Any of the values may be a secret."""

    def read(self, value: Any) -> dict[str, str]:
        if isinstance(value, list):
            pairs = list(_each(enumerate(value), self._split).values())
        elif isinstance(value, dict | Blank):
            pairs = list(Section().read(value).items())
        else:
            raise ValueError("expected a mapping such as {NAME: value}, or a list of NAME=value")
        names = [name for name, _ in pairs]

        def variable(pair: tuple[str, Any]) -> str:
            name, text = pair
            _check_variable(name)
            if names.count(name) > 1:
                raise ValueError("is set twice; keep one")
            return _text(text, secret=True)

        return _each(((first_word(pair[0]), pair) for pair in pairs), variable)

    def _split(self, item: Any) -> tuple[str, Any]:
        if not isinstance(item, str) or "=" not in item:
            raise ValueError("expected NAME=value")
        name, _, text = item.partition("=")
        return name, text


class Secrets(Field):
    """For each variable, a file. A slip may put the secret itself here, so no value is shown."""

    def read(self, value: Any) -> dict[str, Path]:
        if not isinstance(value, dict | Blank):
            raise ValueError("expected a mapping such as {NAME: /path/to/file}")

        def file(pair: tuple[str, Any]) -> Any:
            name, written = pair
            _check_variable(name)
            path = Value(parse_path, secret=True).read(written)
            if variables_in(written) and "/" not in expand(written):  # A failed launch would show it.
                raise ValueError("expected the path of a file that holds the secret, not the secret itself")
            return path

        return _each(((first_word(pair[0]), pair) for pair in Section().read(value).items()), file)


def _check_variable(name: str) -> None:
    if not ENV_NAME.fullmatch(name):
        raise ValueError("not a variable's name: use letters, digits and `_`, with no digit first")
    if name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        raise ValueError("Shepherd sets this for each sheep; choose GPUs with a pool's `gpus`")


def _text(value: Any, *, secret: bool) -> str:
    if not isinstance(value, str):
        raise ValueError("expected one value, not a list or a mapping; put quotes around text")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in value):
        raise ValueError("holds NUL, or an escape that is not a character")
    return expand(str(value), secret=secret)


def _each(items: Iterable[tuple[Any, Any]], read: Callable[[Any], Any]) -> dict[Any, Any]:
    """Read every item, and report all that fail under their own keys."""
    values, errors = {}, {}
    for key, item in items:
        try:
            values[key] = read(item)
        except ValueError as error:
            errors[key] = ConversionError(str(error))
        except CompoundError as error:
            errors[key] = error
    if errors:
        raise CompoundError(errors)
    return values
