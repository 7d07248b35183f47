"""The groups of `shepherd submit` that need no terminal: from a list, from a bucket, or into one."""

import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from shepherd.cli.each.files import Sources
from shepherd.cli.progress import meter, transfer
from shepherd.cli.terminal import count, say
from shepherd.client import Client, Group, GroupOptions, RequestFailed, Unreachable
from shepherd.client.client import new_job_id
from shepherd.errors import Malformed, ShepherdError
from shepherd.names import check_file_name

_UPLOADS = 8


def submit_list(client: Client, model: str, file: str, options: GroupOptions) -> Group:
    """The node reads the list, so that there is one idea of what a good one is."""
    try:
        with _submitting(options), meter() as shown:
            items = sys.stdin.buffer if file == "-" else Path(file)
            return client.submit_group(model, items, on_bytes=transfer(shown, "Uploading"), **options)
    except RequestFailed as error:
        if error.code != "bad_line":
            raise
        where = "Standard input" if file == "-" else file
        raise ShepherdError(f"{where}, l{str(error)[1:]}\nNothing was run.") from None


def submit_prefix(client: Client, model: str, options: GroupOptions) -> Group:
    with _submitting(options):
        return client.submit_group(model, **options)


def submit_files(
    client: Client,
    model: str,
    files: Sequence[str],
    match: str | None,
    parallel: int | None,
    options: GroupOptions,
) -> Group:
    """An item for each file. The node takes a name once, so the same `id` goes on with an upload."""
    sources = Sources(files, match, None)
    total = sources.count()
    try:
        for source in sources:
            check_file_name(source.name)
    except Malformed as error:
        raise click.UsageError(str(error)) from None
    with _submitting(options):
        group = client.submit_group(model, open=True, **options)
    if not group.info["open"]:
        return group
    try:
        _upload(client, model, group, sources, total, parallel or _UPLOADS)
    except BaseException:
        say(f"Not all files are uploaded. To go on, repeat this within an hour, with `--id {group.id}`.")
        raise
    return group.close()


class _Stopped(Exception):
    pass


def _upload(client: Client, model: str, group: Group, sources: Sources, total: int, parallel: int) -> None:
    files, taking, stopping, sent = iter(sources), threading.Lock(), threading.Event(), 0

    def go_on(*_: int) -> None:
        if stopping.is_set():
            raise _Stopped

    def keep_uploading() -> None:
        nonlocal sent
        with suppress(_Stopped):
            while True:
                with taking:
                    if (source := next(files, None)) is None:
                        return
                go_on()
                if not source.path.is_file():
                    raise ShepherdError(f"{source.path} is not a plain file. Leave it out with --match.")
                client.submit(model, source.path, group=group.id, name=source.name, on_bytes=go_on)
                with taking:
                    sent += 1

    with meter() as shown, ThreadPoolExecutor(parallel) as threads:
        try:
            busy = {threads.submit(keep_uploading) for _ in range(min(parallel, total))}
            while busy:
                shown.show(f"Uploading {count(total, 'file')}", sent / total)
                finished, busy = wait(busy, 0.1, FIRST_EXCEPTION)
                for each in finished:
                    each.result()
        finally:
            stopping.set()


@contextmanager
def _submitting(options: GroupOptions) -> Iterator[None]:
    options["id"] = options.get("id") or new_job_id()
    try:
        yield
    except (KeyboardInterrupt, Unreachable) as error:
        if not isinstance(error, Unreachable) or error.in_doubt:
            say(f"The group may have been accepted. To have only one, repeat with `--id {options['id']}`.")
        raise
