"""The groups of `shepherd submit` that need no terminal: from a list, from a bucket, or into one."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from shepherd.cli.each.sources import Source, Sources, for_each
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
            if not source.path.is_file():
                raise Malformed(f"{source.path} is not a plain file. Leave it out with --match.")
    except Malformed as error:
        raise click.UsageError(str(error)) from None
    with _submitting(options):
        group = client.submit_group(model, open=True, **options)
    if not group.info["open"]:
        return _with_all(group, total)
    try:
        _upload(client, model, group, sources, total, parallel or _UPLOADS)
    except BaseException:
        say(f"Not all files are uploaded. To go on, repeat this within an hour, with `--id {group.id}`.")
        raise
    return _with_all(group.close(), total)


def _with_all(group: Group, files: int) -> Group:
    """An upload that was left for an hour is closed as it stands, and must not pass for the whole."""
    if group.total != files:
        raise ShepherdError(
            f"Group {group.id} is closed with {count(group.total or 0, 'item')}, and this run has "
            f"{count(files, 'file')}. Give another --id."
        )
    return group


def _upload(client: Client, model: str, group: Group, sources: Sources, total: int, parallel: int) -> None:
    counting, sent = threading.Lock(), 0

    def upload(source: Source) -> None:
        nonlocal sent
        client.submit(model, source.path, group=group.id, name=source.name)
        with counting:
            sent += 1

    with meter() as shown:
        doing = f"Uploading {count(total, 'file')}"
        for_each(
            sources, upload, min(parallel, total), threading.Event(), lambda: shown.show(doing, sent / total)
        )


@contextmanager
def _submitting(options: GroupOptions) -> Iterator[None]:
    options["id"] = options.get("id") or new_job_id()
    try:
        yield
    except (KeyboardInterrupt, Unreachable) as error:
        if not isinstance(error, Unreachable) or error.in_doubt:
            say(f"The group may have been accepted. To have only one, repeat with `--id {options['id']}`.")
        raise
