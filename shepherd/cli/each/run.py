"""A whole run: its checks, its progress and its summary."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from shepherd.cli.each.results import Journal, Results
from shepherd.cli.each.sources import Sources, for_each
from shepherd.cli.each.tally import Tally
from shepherd.cli.each.work import RunGroup, Work
from shepherd.cli.progress import meter
from shepherd.cli.terminal import count, print_json, say, span
from shepherd.client import Client, SubmitOptions
from shepherd.jobs import Reference

_PARALLEL = 64


def run_each(
    client: Client,
    model: str,
    arguments: Sequence[str],
    folder: Path,
    options: SubmitOptions,
    *,
    match: str | None,
    parallel: int | None,
    fresh: bool,
    as_json: bool,
) -> None:
    sources = Sources(arguments, match, folder)
    if sources.root.resolve() == folder.resolve():
        raise click.UsageError("The results take the files' names, so -o must be another folder than theirs.")
    total = sources.count()
    client.request("GET", "/healthz")
    results, began = Results(folder), time.monotonic()
    with closing(Journal(results.journal, folder)) as journal:
        (group := RunGroup(client, options, journal)).close()
        _begin(journal, results, model, options, fresh=fresh)
        tally = Tally(total, results.failures)
        work = Work(client, model, options, journal, results, tally, group)
        try:
            _drive(work, sources, tally, min(parallel or _PARALLEL, total))
        finally:
            target = f"{Reference.parse(model).model}:{work.version}" if work.version else model
            _sum_up(tally, work, target, folder, time.monotonic() - began)
            if group.current and not group.current.final and tally.ended < total:
                say(f"Its jobs carry on. To stop them: `shepherd cancel --group {group.current.id}`.")
            if as_json:
                print_json({"model": target, "group": group.current and group.current.id, **tally.document()})
            results.clear_drafts()
            group.close()
    if tally.failed:
        raise click.exceptions.Exit(1)


def _begin(journal: Journal, results: Results, model: str, options: SubmitOptions, *, fresh: bool) -> None:
    """One folder holds the results of one version, with one set of parameters."""
    name, version, alias = Reference.parse(model)
    request = {"name": name, "alias": alias, "params": options.get("params") or {}}
    earlier, pinned = journal.recall("request"), journal.recall("version")
    results.clear_drafts()
    if fresh or pinned is None:
        for entry in journal.entries():
            results.remove(entry)
        journal.clear()
        journal.remember("request", request)
        return
    same_version = version == pinned if version else earlier["alias"] in (alias, None)
    if earlier["name"] != name or not same_version or earlier["params"] != request["params"]:
        other = " with other parameters" if earlier["params"] != request["params"] else ""
        raise click.UsageError(
            f"{results.folder} holds a run of {earlier['name']}:{pinned}{other}. "
            "Choose another folder, or replace its results with --fresh."
        )
    say(f"Resuming the run of {name}:{pinned} in {results.folder}.")


def _drive(work: Work, sources: Sources, tally: Tally, parallel: int) -> None:
    """Each thread takes a file all the way, so no more than `parallel` jobs are ever open."""
    ended, moved_at = 0, time.monotonic()

    def show() -> None:
        nonlocal ended, moved_at
        if tally.ended != ended:
            ended, moved_at = tally.ended, time.monotonic()
        why = f"; {work.waiting}" if work.waiting and time.monotonic() - moved_at > 1 else ""
        shown.show(count(tally.total, "file"), ended / tally.total, tally.counts() + why)

    with closing(tally), meter() as shown:
        for_each(sources, work.do, parallel, work.stopping, show)


def _sum_up(tally: Tally, work: Work, target: str, folder: Path, seconds: float) -> None:
    for line in tally.failures():
        say(line)
    if len(work.revisions) > 1:
        advice = "To run all files on the present one, add --fresh."
        say(f"{target} has been edited or pushed again, so the results mix revisions. {advice}", "yellow")
    if not work.pinned:
        return
    left = tally.total - tally.ended
    ending = f", {left:,} left. Run the same command to go on." if left > 0 else f". Results are in {folder}."
    colour = "red" if tally.failed else "yellow" if left > 0 else "green"
    say(f"{count(tally.total, 'file')} on {target} in {span(seconds)}: {tally.counts()}{ending}", colour)
    if tally.kept == tally.total:
        say("Nothing was run. To run them again, as after editing the model, add --fresh.")
