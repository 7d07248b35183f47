"""Options that several commands have: a job's parameters, times, and the length of a list."""

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}


def params_options(command: F) -> F:
    """`--params` and `-p`. The command is given both, and merges them with `|`."""
    click.option(
        "-p",
        "--param",
        multiple=True,
        callback=_pairs,
        metavar="KEY=VALUE",
        help="One parameter. The value is JSON, or else text.",
    )(command)
    return click.option(
        "--params", default="{}", callback=_object, metavar="JSON", help="The job's parameters."
    )(command)


def duration(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d|)", text)
    if not match or not float(match[1]):
        raise click.BadParameter("it must be a time above zero, such as 30, 90s, 10m or 2h.")
    return float(match[1]) * _UNITS[match[2]]


def span_options(command: F) -> F:
    """`--since` and `--until`."""
    click.option("--until", metavar="TIME", callback=_moment, help="Up to then.")(command)
    since = "From then on: an age such as 7d, or a date or time, by default in UTC."
    return click.option("--since", metavar="TIME", callback=_moment, help=since)(command)


def list_options(command: F) -> F:
    """The command is given `limit`, `everything` and `quiet`."""
    click.option("-q", "--quiet", is_flag=True, help="Print only their ids.")(command)
    click.option("-a", "--all", "everything", is_flag=True, help="All of them.")(command)
    return click.option(
        "-n", "--limit", type=click.IntRange(1), default=20, metavar="N", help="How many.  [default: 20]"
    )(command)


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if text[-1:] in tuple("smhd"):
            return datetime.now(UTC) - timedelta(seconds=duration(context, parameter, text) or 0)
        moment = datetime.fromisoformat(text)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC), datetime.fromtimestamp(0, UTC))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "it must be an age such as 36h or 7d, or a time such as 2026-01-31T09:30."
        ) from None


def _object(context: click.Context, parameter: click.Parameter, text: str) -> dict[str, Any]:
    try:
        params = _strict(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}.") from None
    if not isinstance(params, dict):
        raise click.BadParameter('it must be a JSON object, such as {"language": "cs"}.')
    return params


def _pairs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    params = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not key or not equals:
            raise click.BadParameter("write it as KEY=VALUE, such as language=cs.")
        try:
            params[key] = _strict(text)
        except (ValueError, RecursionError):
            params[key] = text
    return params


def _strict(text: str) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(f"{number} is not a number that JSON has")
        return value

    return json.loads(text, parse_constant=finite, parse_float=finite)
