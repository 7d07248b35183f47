"""Waits for a group, shows how far it is, and hands over its results."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from shepherd.cli.progress import Meter, meter
from shepherd.cli.remote import polling
from shepherd.cli.tables import seconds_between
from shepherd.cli.terminal import count, one_line, print_json, print_result, say, span
from shepherd.client import CauseInfo, Client, Group, GroupInfo, Unreachable
from shepherd.client.downloads import place, saving
from shepherd.errors import ShepherdError

_POLL = 1.0
_CAUSES_SHOWN = 10
_NOT_IN_ITS_LINE = b'"state": "done", "output": null, "url": "'


def prepare_output(output: str | None) -> Path | None:
    """Find out now, and not after an hour's work. Only a name that ends in `/` makes a new folder."""
    if output is None or output == "-":
        return None
    path = Path(output)
    folder = path if output.endswith("/") or path.is_dir() else path.resolve().parent
    if not _is_device(path):
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise click.BadParameter(f"{str(folder)!r} is not writable.", param_hint="-o")
    return path


def collect(
    client: Client, group: Group, output: Path | None, *, as_json: bool, limit: float | None = None
) -> None:
    """Exits with 1 unless every item is done."""
    with _carrying_on(group):
        _await_group(client, group, limit)
        if as_json:
            print_json(group.info)
        _check_not_empty(group.info)
        if output is not None and output.is_dir():
            _save_files(client, group, output)
        elif output is not None:
            _save_lines(group, output)
        elif not (as_json or group.info["to"]):
            print_result(group.lines())
    _sum_up(group, output or group.info["to"])
    if group.state != "done" or group.counts["done"] != group.total:
        raise click.exceptions.Exit(1)


def ended(group: GroupInfo) -> int:
    return group["counts"]["done"] + group["counts"]["failed"] + group["counts"]["cancelled"]


def outcomes(group: GroupInfo) -> str:
    counts = group["counts"]
    parts = {"done": counts["done"], "failed": counts["failed"], "cancelled": counts["cancelled"]}
    return ", ".join(f"{number:,} {state}" for state, number in parts.items() if number or state == "done")


def items(group: GroupInfo) -> str:
    return count(sum(group["counts"].values()), "item") + (" so far" if group["total"] is None else "")


def cause_lines(causes: list[CauseInfo]) -> Iterator[str]:
    for cause in causes[:_CAUSES_SHOWN]:
        message = one_line(f"({cause['kind']}): {cause['message']}", 200)
        yield f"{count(cause['count'], 'item')} failed {message}"
        yield from (f"  {one_line(each['name'])}  (job {each['job']})" for each in cause["examples"])
        if more := cause["count"] - len(cause["examples"]):
            yield f"  and {more:,} more"
    if len(causes) > _CAUSES_SHOWN:
        yield f"There are {count(len(causes) - _CAUSES_SHOWN, 'other cause')}."


@contextmanager
def _carrying_on(group: Group) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, Unreachable):
        again = f"`shepherd result --group {group.id}`"
        if group.final:
            say(f"The node keeps the results. Get them with {again}.")
        else:
            say(f"The group carries on. See {again}, or `shepherd cancel --group {group.id}`.")
        raise


def _await_group(client: Client, group: Group, limit: float | None) -> None:
    before = None
    with meter() as shown:
        for _ in polling(group, _POLL, limit):
            is_stuck = ended(group.info) == before and not group.counts["running"]
            before = ended(group.info)
            _describe(group, shown, _why_it_waits(client, group) if is_stuck and limit is None else "")


def _check_not_empty(group: GroupInfo) -> None:
    """That is a typo or a failed export, and must not replace earlier results."""
    if group["state"] == "done" and not group["total"]:
        like = f" named like `{group['match']}`" if group["match"] else ""
        lack = f"{group['from']} holds no object{like}" if group["from"] else "The list has no items"
        hint = " A pattern goes in --match, after the prefix." if "*" in (group["from"] or "") else ""
        raise ShepherdError(f"{lack}, so nothing was run.{hint}")


def _why_it_waits(client: Client, group: Group) -> str:
    for job in client.jobs(group=group.id, state="queued", limit=1, files=False):
        return waiting["detail"] if (waiting := job.info["waiting"]) else ""
    return "it is open for more items" if group.info["open"] else ""


def _describe(group: Group, shown: Meter, why: str) -> None:
    fraction = ended(group.info) / group.total if group.total else None
    detail = outcomes(group.info) + (f"; {why}" if why else "")
    shown.show(items(group.info), fraction, detail, group.eta)


def _save_lines(group: Group, path: Path) -> None:
    saved = elsewhere = 0
    with meter() as shown, _writing(path) as file:
        for chunk in group.lines():
            file.write(chunk)
            saved, elsewhere = saved + chunk.count(b"\n"), elsewhere + chunk.count(_NOT_IN_ITS_LINE)
            shown.show("Saving", saved / max(saved, ended(group.info)))
    if elsewhere and not group.info["to"]:
        say(
            f"The lines of {count(elsewhere, 'item')} have no `output`, which is for small text and JSON. "
            f"Save all files with `shepherd result --group {group.id} -o FOLDER/`."
        )


def _save_files(client: Client, group: Group, folder: Path) -> None:
    """From the list of jobs, which is read a page at a time. A stream of results would be left idle."""
    with meter() as shown:
        for saved, job in enumerate(client.jobs(group=group.id, state="done"), 1):
            if (name := job.info["name"]) is not None:
                job.download(place(folder, f"{name}/output").parent)
            shown.show("Saving", saved / max(saved, group.counts["done"]))


def _writing(path: Path) -> AbstractContextManager[BinaryIO]:
    return path.open("wb") if _is_device(path) else saving(path.resolve())


def _is_device(path: Path) -> bool:
    """Such as /dev/null or a pipe, which a rename would replace."""
    return path.exists() and not (path.is_file() or path.is_dir())


def _sum_up(group: Group, where: object) -> None:
    info, is_whole = group.info, group.counts["done"] == group.total
    for line in cause_lines(group.failures()) if group.counts["failed"] else ():
        say(line)
    took = span(seconds_between(info["created_at"], info["finished_at"]))
    on = f" on {', '.join(info['models'])}" if info["models"] else ""
    ending = f" Results are in {where}." if where and ended(info) else ""
    say(f"{items(info)}{on} in {took}: {outcomes(info)}.{ending}", "green" if is_whole else "red")
    if not is_whole or group.error:
        say(f"To run the rest again: `shepherd retry --group {group.id}`.")
    if group.error:
        raise ShepherdError(group.error)
