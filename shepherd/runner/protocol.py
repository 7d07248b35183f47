"""Every message between a node and a runner. `docs/runner-protocol.md` is the specification."""

from __future__ import annotations

import json
import re
import select
from collections.abc import Iterable
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple, Union

VERSION = 1
SOCKET_NAME = "socket"
LOG_NAME = "log"
HAS_SECRETS = "SHEPHERD_SECRETS"
"""The variable that tells a runner to say `Hello`."""
MAX_BATCH = MAX_IN_FLIGHT = 1024
MAX_VALUE = 2**20
"""A returned value that is larger travels as a file. An emitted one may not be larger."""
MAX_FRAME = (MAX_BATCH + 256) * MAX_VALUE
MAX_TEXT = 16_000
"""Characters in an error's message, and in its traceback."""


class ProtocolError(Exception):
    """The peer sent something that is not a message."""


class Order(NamedTuple):
    """One job, as the runner gets it. `ticket` names it on this link, and its folder."""

    ticket: int
    id: str
    attempt: int
    params: str
    alone: bool
    inputs: dict[str, bytes | None]
    """By name: the content, or None for a file in the job's folder."""
    inflate: int = 0
    """If the input `input` was sent as gzip: the most bytes that it may inflate to."""


class Fault(NamedTuple):
    kind: str
    message: str
    traceback: str


class Answer(NamedTuple):
    ticket: int
    fault: Fault | None = None
    content_type: str | None = None
    """That of the returned value, if there was one."""
    output: bytes | None = None
    """The returned value, unless it is the file `output` in the job's folder."""
    folder: bool = False
    """Whether the job has a folder."""


class Hello(NamedTuple):
    """The runner has started, and waits for its secrets."""


class Secrets(NamedTuple):
    variables: dict[str, bytes]


class Run(NamedTuple):
    orders: list[Order]


class Recall(NamedTuple):
    """Give back every job that has not started."""


class Cancel(NamedTuple):
    ticket: int


class Sleep(NamedTuple):
    """Give the GPU's memory back."""


class Wake(NamedTuple):
    """Take it again."""


class Stop(NamedTuple):
    """Exit."""


class Ready(NamedTuple):
    """`load`, `sleep` or `wake` has returned."""

    protocol: int
    max_batch: int
    can_sleep: bool
    memory: int = 0
    """The most bytes that the process has held."""
    max_in_flight: int = 1
    """Above 1, it starts each job as it comes, and the node never sends it more than that many."""


class Broken(NamedTuple):
    """`load`, `sleep` or `wake` has raised."""

    message: str
    traceback: str


class Answers(NamedTuple):
    seconds: float
    answers: list[Answer]


class Recalled(NamedTuple):
    tickets: list[int]


class Progress(NamedTuple):
    ticket: int
    fraction: float


class Emitted(NamedTuple):
    ticket: int
    data: bytes
    """A JSON value, on one line."""


Message = Union[
    Hello,
    Secrets,
    Run,
    Recall,
    Cancel,
    Sleep,
    Wake,
    Stop,
    Ready,
    Broken,
    Answers,
    Recalled,
    Progress,
    Emitted,
]
_SIGNALS: dict[str, Message] = {
    "hello": Hello(),
    "recall": Recall(),
    "sleep": Sleep(),
    "wake": Wake(),
    "stop": Stop(),
}


def encode(message: Message) -> bytes:
    """Make one frame: a line of JSON, followed by the attachments that it names by position."""
    if isinstance(message, Answers):
        return _encode_answers(message)
    if isinstance(message, Emitted):
        ticket, line = message
        return b'{"type":"emitted","ticket":%d,"data":0,"sizes":[%d]}\n%b' % (ticket, len(line), line)
    parts, sizes = [b"", b"\n"], []

    def attach(data: bytes | None) -> int | None:
        if data is None:
            return None
        parts.append(data)
        sizes.append(len(data))
        return len(sizes) - 1

    # Written out, because between two jobs of a GPU every call counts.
    header: dict[str, Any]
    if isinstance(message, Run):
        orders = [
            {
                "ticket": ticket,
                "id": job_id,
                "attempt": attempt,
                "params": params,
                "alone": alone,
                "inputs": {name: attach(data) for name, data in inputs.items()},
                "inflate": inflate,
            }
            for ticket, job_id, attempt, params, alone, inputs, inflate in message.orders
        ]
        header = {"type": "run", "orders": orders}
    elif isinstance(message, Secrets):
        header = {
            "type": "secrets",
            "variables": {name: attach(data) for name, data in message.variables.items()},
        }
    else:
        header = {"type": type(message).__name__.lower(), **message._asdict()}
    header["sizes"] = sizes
    parts[0] = _to_json(header).encode()
    return b"".join(parts)


def _encode_answers(message: Answers) -> bytes:
    """Formatted by hand, since the JSON encoder would cost more than a small job does."""
    answers, sizes = [], []
    outputs: list[bytes] = []
    for ticket, fault, content_type, output, folder in message.answers:
        fields = f'{{"ticket":{ticket}'
        if fault is not None:
            fields += f',"fault":{_to_json(fault._asdict())}'
        if content_type is not None:
            fields += f',"content_type":{encode_basestring_ascii(content_type)}'
        if output is not None:
            fields += f',"output":{len(outputs)}'
            outputs.append(output)
            sizes.append(len(output))
        answers.append(fields + (',"folder":true}' if folder else "}"))
    listed = ",".join(answers)
    header = f'{{"type":"answers","seconds":{message.seconds},"answers":[{listed}],"sizes":{sizes}}}\n'
    return b"".join([header.encode(), *outputs])


def decode(frame: bytes) -> Message | None:
    """Read a message, checking all that a runner can send. Unknown fields and types are passed over."""
    try:
        header, attached = _split(frame)
        kind = header["type"]
        if kind == "answers":
            answers = [_answer(fields, attached) for fields in header["answers"]]
            return Answers(_within(header["seconds"], 0, 1e9), answers)
        if kind == "run":
            return Run([_order(fields, attached) for fields in header["orders"]])
        if kind == "progress":
            return Progress(_integer(header["ticket"]), float(_within(header["fraction"], 0, 1)))
        if kind == "emitted":
            return Emitted(_integer(header["ticket"]), _one_line(attached[header["data"]]))
        if kind == "secrets":
            return Secrets({name: attached[at] for name, at in header["variables"].items()})
        if kind == "recalled":
            return Recalled([_integer(ticket) for ticket in header["tickets"]])
        if kind == "cancel":
            return Cancel(_integer(header["ticket"]))
        if kind == "ready":
            max_batch = _integer(_within(header["max_batch"], 1, MAX_BATCH))
            memory = _integer(_within(header.get("memory", 0), 0, 2**63))
            in_flight = _integer(_within(header.get("max_in_flight", 1), 1, MAX_IN_FLIGHT))
            can_sleep = bool(header.get("can_sleep"))
            return Ready(_integer(header["protocol"]), max_batch, can_sleep, memory, in_flight)
        if kind == "broken":
            return Broken(clean(header["message"]), clean(header.get("traceback", "")))
        return _SIGNALS.get(kind)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ProtocolError(f"{type(error).__name__}: {clean(str(error))[:200]}") from error


def clean(text: str) -> str:
    """Make text short enough, and fit for UTF-8 and any database."""
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 4]}\n[...]\n{text[-MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _split(frame: bytes) -> tuple[Any, dict[int, bytes]]:
    """The header, and the attachments by position."""
    start = frame.index(b"\n") + 1
    header, attached = json.loads(frame[:start].decode()), {}
    for position, size in enumerate(header.get("sizes", ())):
        if not 0 <= size <= len(frame) - start:
            raise ValueError("an attachment is cut off")
        attached[position] = frame[start : start + size]
        start += size
    return header, attached


def _order(fields: dict[str, Any], attached: dict[int, bytes]) -> Order:
    inputs = {name: None if at is None else attached[at] for name, at in fields["inputs"].items()}
    inflate = fields.get("inflate", 0)
    return Order(
        fields["ticket"], fields["id"], fields["attempt"], fields["params"], fields["alone"], inputs, inflate
    )


def _answer(fields: dict[str, Any], attached: dict[int, bytes]) -> Answer:
    fault, content_type, at = fields.get("fault"), fields.get("content_type"), fields.get("output")
    if fault is not None:
        kind = fault["kind"] if fault["kind"] in ("input", "oom", "disk") else "model"
        fault = Fault(kind, clean(fault["message"]), clean(fault.get("traceback", "")))
    if content_type is not None and not _CONTENT_TYPE.fullmatch(content_type):
        raise ValueError("not a content type")
    output = None if at is None else attached[at]
    return Answer(_integer(fields["ticket"]), fault, content_type, output, bool(fields.get("folder")))


def _one_line(data: bytes) -> bytes:
    """A line break would end the event that carries it, and could start another."""
    if len(data) > MAX_VALUE or b"\n" in data or b"\r" in data:
        raise ValueError("not one line of JSON")
    json.loads(data.decode())
    return data


def _integer(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(f"{value!r} is not an integer")
    return value


def _within(value: float, least: float, most: float) -> float:
    if not least <= value <= most:
        raise ValueError(f"{value!r} is not between {least} and {most}")
    return value


_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_CONTENT_TYPE = re.compile(r"[ -~]{1,255}")

# A start is announced in the log pipe and not on the socket. ZeroMQ sends from a thread of its own, and
# loses what is on its way when the process dies; a write to a pipe is there at once, and in order with
# what the model prints. So the node knows which job printed what, and which one crashed.
MARK_START = b"\0shepherd-start:"
MARK = re.compile(re.escape(MARK_START) + rb"([0-9]{1,18}(?:,[0-9]{1,18})*)\n")


def start_mark(tickets: Iterable[int]) -> bytes:
    return MARK_START + ",".join(map(str, tickets)).encode() + b"\n"


# Jobs in flight share the pipe, so what one of them prints goes in records that name it. A record is one
# write, short enough that no other can cut it in two. Ticket 0 is no job: its text is the sheep's alone.
RECORD_START = b"\0shepherd-log:"
RECORD = re.compile(re.escape(RECORD_START) + rb"([0-9]{1,18}),([0-9]{1,4})\n")
MAX_RECORD = select.PIPE_BUF - 64


def log_records(ticket: int, text: bytes) -> list[bytes]:
    pieces = (text[start : start + MAX_RECORD] for start in range(0, len(text), MAX_RECORD))
    return [b"%s%d,%d\n%s" % (RECORD_START, ticket, len(piece), piece) for piece in pieces]
