"""What the commands that talk to a node share: their options, and the client that they are given."""

import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from shepherd.cli.options import F
from shepherd.cli.terminal import say
from shepherd.client import Client, Group, Job, RequestFailed, Unreachable, WaitTimeout
from shepherd.client.client import DEFAULT_URL
from shepherd.errors import Malformed, ShepherdError
from shepherd.names import check_job_id, check_owner

_PATIENCE, _FIRST_PATIENCE = 120.0, 2.0
_TO_COMPLETE = 1.0

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def remote(command: Callable[..., None], usual_patience: float = _PATIENCE) -> Callable[..., None]:
    """Add `--url`, `--token` and `--patience`, and pass a `Client` as the first argument. Apply it first."""
    usual = f"{usual_patience:g}"
    if usual_patience > _FIRST_PATIENCE:
        usual += f", or {_FIRST_PATIENCE:g} until it has answered"

    @click.option(
        "--url",
        envvar="SHEPHERD_URL",
        default=DEFAULT_URL,
        metavar="URL",
        show_default=True,
        show_envvar=True,
        help="The node.",
    )
    @click.option("--token", envvar="SHEPHERD_TOKEN", metavar="TOKEN", show_envvar=True, help="Its token.")
    @click.option(
        "--patience",
        envvar="SHEPHERD_PATIENCE",
        type=click.FloatRange(0),
        metavar="SECONDS",
        help=f"How long to wait for a node that is away.  [default: {usual}]",
    )
    @functools.wraps(command)
    def connected(url: str, token: str | None, patience: float | None, **arguments: Any) -> None:
        try:
            client = Client(
                url,
                token or "",
                patience=usual_patience if patience is None else patience,
                first_patience=_FIRST_PATIENCE if patience is None else patience,
                on_retry=_RetryNotice(),
            )
        except Malformed as error:
            raise click.UsageError(str(error)) from None
        try:
            with client, _unwinding_on_sigterm():
                command(client, **arguments)
        except Unreachable as error:
            raise ShepherdError(f"{error}\n{_advice(url)}") from None
        except RequestFailed as error:
            if error.status == 401 and not token:
                raise ShepherdError("This node needs a token. Give --token, or set SHEPHERD_TOKEN.") from None
            raise ShepherdError(reworded(error)) from None

    return connected


def remote_fail_fast(command: Callable[..., None]) -> Callable[..., None]:
    """As `remote`, for a command that only shows something: it reports an outage, and does not sit it out."""
    return remote(command, _FIRST_PATIENCE)


def reworded(error: RequestFailed) -> str:
    """Where the node points to a route, point to the command."""
    text = str(error).replace("this route needs", "this needs")
    for route, command in (("jobs", "jobs"), ("groups", "groups"), ("sheep", "status")):
        text = text.replace(f"`GET /v1/{route}`", f"`shepherd {command}`")
    context = click.get_current_context(silent=True)
    if error.code == "unknown_job" and context and context.command.name in ("result", "cancel", "retry"):
        text += " A group's id goes after --group."
    return text


def checked(check: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A parameter's callback, by which a name that nothing could have is wrong usage."""

    def callback(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
        try:
            for each in () if value is None else value if isinstance(value, tuple) else (value,):
                check(each)
        except Malformed as error:
            raise click.BadParameter(str(error)) from None
        return value

    return callback


def completing(names: Callable[[Client], Iterable[str]]) -> Callable[..., list[str]]:
    """A parameter's `shell_complete`. It asks the node, briefly, and keeps quiet about any trouble."""

    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
        url, token = context.params.get("url"), context.params.get("token")
        try:
            with Client(url, token, patience=0, timeout=_TO_COMPLETE) as client:
                return [name for name in names(client) if name.startswith(begun) and name.isprintable()]
        except ShepherdError:
            return []

    return complete


complete_job = completing(lambda client: (job.id for job in client.jobs(limit=50, files=False)))
complete_group = completing(lambda client: (group.id for group in client.groups(limit=50)))
complete_sheep = completing(lambda client: (sheep["id"] for sheep in client.sheep()))
complete_model = completing(lambda client: (model["name"] for model in client.models()))
complete_version = completing(
    lambda client: (
        model["name"] + ending
        for model in client.models()
        for ending in ("", *(f":{version}" for version in model["versions"]))
    )
)
check_group = checked(lambda group_id: check_job_id(group_id, "group"))
job_argument = functools.partial(click.argument, callback=checked(check_job_id), shell_complete=complete_job)
job_option = functools.partial(
    click.option, metavar="JOB", callback=checked(check_job_id), shell_complete=complete_job
)
owner_option = functools.partial(click.option, "--owner", metavar="NAME", callback=checked(check_owner))


def group_option(meaning: str) -> Callable[[F], F]:
    return click.option(
        "-g",
        "--group",
        "group_id",
        metavar="ID",
        callback=check_group,
        shell_complete=complete_group,
        help=meaning,
    )


def polling(handle: Job | Group, every: float, limit: float | None) -> Iterator[None]:
    """Yield each time that it is found unfinished. After `limit` seconds, raise `WaitTimeout`."""
    deadline = time.monotonic() + (limit or 0)
    while not handle.final:
        yield
        if limit is None:
            handle.refresh(every)
            continue
        try:
            handle.wait(min(every, deadline - time.monotonic()))  # It returns in time during an outage too.
        except WaitTimeout:
            if time.monotonic() >= deadline:
                raise


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that a download's draft is removed, and the cursor is shown again."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _advice(url: str) -> str:
    if url == DEFAULT_URL:
        return "Start a node with `shepherd serve`, or name another with --url or SHEPHERD_URL."
    return "Check that the node runs, and --url or SHEPHERD_URL."


class _RetryNotice:
    """Says why nothing moves: once trouble has lasted a while, and then now and again."""

    def __init__(self) -> None:
        self._last = self._due = float("-inf")
        self._lock = threading.Lock()

    def __call__(self, reason: str) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._last > 15:
                self._due = now + _FIRST_PATIENCE + 0.5
            self._last = now
            if now >= self._due:
                self._due = now + 30
                say(f"{reason} Trying again.", "yellow")
