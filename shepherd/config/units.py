"""Counts, sizes and durations as people write them. A `ValueError` says what was expected."""

import math
import re
from decimal import Decimal

from shepherd.jobs import MAX_PRIORITY, MIN_PRIORITY

_NUMBER = r"(?:\d{1,20}(?:_\d{1,20}){0,6}(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,2})?"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([a-z]*)", re.ASCII)
_AMOUNTS = re.compile(rf"(?:{_NUMBER}\s*+[a-z]++\s*+)++", re.ASCII)

_MILLISECONDS = {"ms": 1, "s": 1000, "sec": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
_LONGEST = 3650 * 86400
# A lone letter, as in `2g`, is binary because it is in Docker.
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_LARGEST = 2**63 - 1


def parse_count(text: str, least: int = 0, most: int = 10**9) -> int:
    if not re.fullmatch(_NUMBER, text, re.ASCII) or not least <= Decimal(text) <= most or Decimal(text) % 1:
        raise ValueError(f"expected a whole number from {least} to {most}")
    return int(Decimal(text))


def parse_priority(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,4}", text) or not MIN_PRIORITY <= int(text) <= MAX_PRIORITY:
        raise ValueError(f"expected a whole number from {MIN_PRIORITY} to {MAX_PRIORITY}")
    return int(text)


def parse_weight(text: str) -> float:
    if not re.fullmatch(_NUMBER, text, re.ASCII) or not 0.001 <= float(text) <= 1_000_000:
        raise ValueError("expected a number from 0.001 to 1000000, such as 2 or 0.5")
    return float(text)


def parse_size(text: str, least: int = 0, most: int = _LARGEST) -> int:
    match = _AMOUNT.fullmatch(text.lower())
    if not match or match[2] not in _BYTES:
        raise ValueError("expected a size such as 512MiB, 1.5GiB or 2GB, or a number of bytes")
    size = Decimal(match[1]) * _BYTES[match[2]]
    if not least <= size <= most:
        bound = f"at least {format_size(least)}" if size < least else f"at most {format_size(most)}"
        raise ValueError(f"expected {bound}")
    if _BYTES[match[2]] == 1 and size % 1:
        raise ValueError("expected a unit such as GiB, or a whole number of bytes")
    return int(size)


def parse_duration(text: str, *, zero: bool = True) -> float:
    text = text.lower()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        text += "s"
    parts = _AMOUNT.findall(text) if _AMOUNTS.fullmatch(text) else []
    if not parts or any(unit not in _MILLISECONDS for _, unit in parts):
        raise ValueError("expected a duration such as 500ms, 30s, 10m, 1h30m or 7d, or a number of seconds")
    seconds = sum(Decimal(number) * _MILLISECONDS[unit] / 1000 for number, unit in parts)
    if seconds > _LONGEST:
        raise ValueError("expected at most 3650d")
    if not seconds and not zero:
        raise ValueError("expected a duration above zero")
    return float(seconds)


def parse_lease(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise ValueError("expected at least 1s, or a short pause would cost a node its jobs")
    return seconds


def parse_retention(text: str) -> float:
    if text.lower() == "forever":
        return math.inf
    try:
        return parse_duration(text, zero=False)
    except ValueError as error:
        raise ValueError(f"{error}, or `forever`") from None


def format_size(size: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:.2f}".rstrip("0").rstrip(".") + unit
    return f"{size}B"
