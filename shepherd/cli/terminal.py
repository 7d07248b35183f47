"""Text on its way to a terminal. Whatever a job, a model or a node has said stays text."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import click

from shepherd.errors import ShepherdError

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mKA]")
"""With the two codes by which progress bars redraw themselves. Dropping these loses nothing."""
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;]{0,40})?)\Z")


def plain(text: str) -> str:
    """Without colours or other control codes. A carriage return starts a new line, and so hides nothing."""
    return escape_controls(_COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def plain_stream(pieces: Iterable[str]) -> Iterator[str]:
    held = ""
    for piece in pieces:
        text = held + piece
        end = match.start() if (match := _UNFINISHED.search(text, max(0, len(text) - 50))) else len(text)
        held = text[end:]
        yield plain(text[:end])
    yield plain(held)


def one_line(text: str, width: int | None = None) -> str:
    line = plain(text).strip().replace("\n", " ").replace("\t", " ")
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def say(message: str, colour: str | None = None) -> None:
    """Tell the person, on standard error."""
    click.echo(coloured(plain(message), sys.stderr, colour), file=sys.stderr)


def coloured(text: str, stream: TextIO, colour: str | None, *, bold: bool = False) -> str:
    if not (colour or bold) or not is_screen(stream) or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=colour, bold=bold or None)


def is_screen(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_result(chunks: Iterable[bytes]) -> None:
    """A pipe or a file gets the bytes as they are. A terminal gets only text, and a final newline."""
    if not sys.stdout.isatty():
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        return
    last = "\n"
    try:
        for text in filter(None, plain_stream(codecs.iterdecode(_without_nul(chunks), "utf-8"))):
            click.echo(last := text, nl=False)
    except UnicodeError:
        raise ShepherdError("The result is not text. Save it with `> FILE`, or with -o FOLDER.") from None
    finally:
        click.echo(nl=not last.endswith("\n"))


def _without_nul(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if b"\0" in chunk:
            raise UnicodeError
        yield chunk


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if number < 1024 or unit == "TiB":
            break
        number /= 1024
    return f"{number:.{0 if unit == 'B' else 1}f} {unit}"


def span(seconds: float) -> str:
    if seconds < 1:
        return f"{max(0, seconds) * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        return f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def examples(*lines: str) -> str:
    """A command's `epilog`."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])
