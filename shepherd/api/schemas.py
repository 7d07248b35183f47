"""The JSON bodies that routes take."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from schematics.exceptions import ConversionError, DataError
from schematics.models import Model
from schematics.types import BaseType

from shepherd.api.bodies import SILENCE, ask_for_body
from shepherd.config.units import parse_duration
from shepherd.errors import Malformed
from shepherd.jobs import DEFAULT_ALIAS, Reference
from shepherd.names import check_job_id, check_model, check_owner, check_version, quoted


class _Name(BaseType):  # type: ignore[misc]
    def __init__(self, check: Callable[[str], str], **options: Any) -> None:
        super().__init__(**options)
        self._check = check

    def to_native(self, value: Any, context: Any = None) -> str:
        try:
            if not isinstance(value, str):
                raise Malformed("It must be text.")
            return self._check(value)
        except Malformed as error:
            raise ConversionError(str(error)) from None


class _Weight(BaseType):  # type: ignore[misc]
    def to_native(self, value: Any, context: Any = None) -> int:
        if str(value) not in map(str, range(1, 101)):
            raise ConversionError("It must be a whole number from 1 to 100.")
        return int(value)


class _Flag(BaseType):  # type: ignore[misc]
    def to_native(self, value: Any, context: Any = None) -> bool:
        if not isinstance(value, bool):
            raise ConversionError("It must be true or false.")
        return value


class _Seconds(BaseType):  # type: ignore[misc]
    def to_native(self, value: Any, context: Any = None) -> float:
        try:
            return parse_duration(str(value))
        except ValueError:
            raise ConversionError("It must be a number of seconds, or a duration such as 7d.") from None


def _check_model_or_version(name: str) -> str:
    if "@" in name:
        raise Malformed("Jobs are chosen by `NAME` or `NAME:VERSION`, and not by alias.")
    Reference.parse(name)
    return name


class CancellationBody(Model):  # type: ignore[misc]
    owner = _Name(check_owner)
    model = _Name(_check_model_or_version)


class PruningBody(Model):  # type: ignore[misc]
    older_than = _Seconds()
    model = _Name(check_model)
    dry_run = _Flag(default=False)


class _AliasBody(Model):  # type: ignore[misc]
    model = _Name(check_model, required=True)
    alias = _Name(lambda name: check_version(name, "alias"), default=DEFAULT_ALIAS)


class RollbackBody(_AliasBody):
    version = _Name(check_version)
    dry_run = _Flag(default=False)


class DeploymentBody(_AliasBody):
    version = _Name(check_version, required=True)
    weight = _Weight(default=100)
    smoke = _Name(check_job_id)


async def read_json(request: web.Request, schema: type[Model]) -> dict[str, Any]:
    ask_for_body(request)
    try:
        async with asyncio.timeout(SILENCE):
            text = await request.read()
        # Numbers stay as they were written, so that the version 1.10 is not 1.1.
        sent = json.loads(text, parse_float=str, parse_int=str)
    except TimeoutError:
        raise Malformed(f"The body took more than {SILENCE:g} s.", code="upload_stalled") from None
    except (ValueError, RecursionError, HttpProcessingError, web.RequestPayloadError, OSError) as error:
        raise Malformed(f"The body is not JSON: {error}.") from None
    known = ", ".join(schema.fields)
    if not isinstance(sent, dict):
        raise Malformed(f"The body must be a JSON object, with the fields {known}.")
    for name in sent.keys() - schema.fields:
        raise Malformed(f"The body has no field {quoted(name)}; it has {known}.")
    try:
        body = schema({name: value for name, value in sent.items() if value is not None})
        body.validate()
    except DataError as error:
        raise Malformed(
            " ".join(f"`{name}`: {why[0]}" for name, why in error.to_primitive().items())
        ) from None
    return dict(body.items())
