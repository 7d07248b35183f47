"""`shepherd result`: waits for a job, shows why it takes time, and hands over what it made."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from shepherd.cli.group_results import collect, prepare_output
from shepherd.cli.options import duration
from shepherd.cli.paths import LocalPath
from shepherd.cli.progress import Meter, meter, transfer
from shepherd.cli.remote import checked, group_option, job_argument, polling, remote
from shepherd.cli.tables import why_it_waits
from shepherd.cli.terminal import count, examples, plain_stream, print_json, print_result, say
from shepherd.client import Client, Job, JobFailed, StreamBroken
from shepherd.errors import ShepherdError
from shepherd.names import check_file_name

follow_option = click.option("-f", "--follow", is_flag=True, help="Show the job's log while waiting.")

_POLL = 0.5
"""How long each request for a job waits. Why it is queued changes with no event, so it has to be asked."""


@click.command(
    epilog=examples(
        "shepherd result $JOB > talk.txt",
        "shepherd result $JOB -o results/",
        "shepherd result $JOB --name plots/loss.png > loss.png",
        "shepherd result --group $GROUP -o results.jsonl",
    )
)
@job_argument("job_id", metavar="[JOB]", required=False)
@group_option("Wait for this group, and print a line of JSON for each item.")
@click.option(
    "-o",
    "--output",
    type=LocalPath(),
    help="Save all outputs in this folder; or a group's lines in this file.",
)
@click.option("--name", callback=checked(check_file_name), help="Only the output with this name.")
@click.option("--wait", callback=duration, metavar="TIME", help="Give up after this long.  [default: never]")
@follow_option
@click.option("--json", "as_json", is_flag=True, help="Print the job, and not its result.")
@remote
def result(
    client: Client,
    job_id: str | None,
    group_id: str | None,
    output: str | None,
    name: str | None,
    wait: float | None,
    follow: bool,
    as_json: bool,
) -> None:
    """Wait for JOB, and print its result. If it failed, print why, and exit with 1."""
    if group_id is not None and job_id is None:
        if name or follow:
            raise click.UsageError("--name and --follow are for one job, and cannot go with --group.")
        collect(client, client.group(group_id), prepare_output(output), as_json=as_json, limit=wait)
        return
    if job_id is None or group_id is not None:
        raise click.UsageError("Name either a job or a --group.")
    if follow and wait:
        raise click.UsageError("--follow lasts until the job ends, so it cannot go with --wait.")
    folder, job = as_folder(output), client.job(job_id)
    await_job(job, follow=follow, limit=wait)
    deliver(job, folder, name=name, as_json=as_json)


def as_folder(output: str | None) -> Path | None:
    if output is not None and Path(output).is_file():
        raise click.BadParameter(f"{output!r} is a file, and the outputs need a folder.", param_hint="-o")
    return None if output is None else Path(output)


def await_job(job: Job, *, follow: bool = False, limit: float | None = None) -> None:
    with _carrying_on(job):
        with meter() as shown:
            for _ in polling(job, _POLL, limit):
                if follow and job.state == "running":
                    break
                _describe(job, shown)
        for text in plain_stream(job.follow()) if follow else ():
            click.echo(text, err=True, nl=False)


def print_pieces(job: Job) -> bool:
    """Until the job ends: text as it is, and any other value as a line of JSON. Say whether there was any."""
    with _carrying_on(job), ExitStack() as waiting:
        shown, values = waiting.enter_context(meter()), list[Any]()

        def describe(job: Job) -> None:
            if not values:
                _describe(job, shown)

        with job.pieces(describe) as pieces, suppress(JobFailed):
            values += islice(pieces, 1)
            waiting.close()  # A bar would overwrite the text.
            print_result(map(_as_bytes, chain(values, pieces)))
    return bool(values)


def _as_bytes(piece: Any) -> bytes:
    text = piece if isinstance(piece, str) else f"{json.dumps(piece, ensure_ascii=False)}\n"
    return text.encode(errors="replace")


@contextmanager
def _carrying_on(job: Job) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, StreamBroken):
        say(f"The job carries on. See `shepherd result {job.id}`, or `shepherd cancel {job.id}`.")
        raise


def deliver(
    job: Job, folder: Path | None, *, name: str | None = None, as_json: bool = False, printed: bool = False
) -> None:
    """`printed` says that its pieces have stood for the result."""
    names = [file["name"] for file in job.outputs]
    if name is not None and name not in names:
        job.check()
        raise ShepherdError(f"Job `{job.id}` has no output `{name}`; it has {_listed(names) or 'none'}.")
    if as_json:
        print_json(job.info)
    try:
        if folder is not None:
            _save(job, folder, name)
        elif not (as_json or printed) and (name or job.state == "done"):
            _print(job, name or "output")
        job.check()
    except JobFailed as error:
        raise ShepherdError(_explained(error, names)) from None
    if folder is None and name is None and not as_json and (others := [n for n in names if n != "output"]):
        say(f"The job also made {_listed(others)}. Save them with `shepherd result {job.id} -o FOLDER`.")


def _explained(error: JobFailed, outputs: list[str]) -> str:
    """A refused input is no bug of the model's, so it needs no traceback. A job that never ran has no log."""
    lines = [error.args[0] if error.kind == "input" else str(error)]
    if error.kind not in ("input", "load") and error.job["started_at"]:
        lines.append(f"For its log, run `shepherd logs {error.job_id}`.")
    if "ModuleNotFoundError" in error.message:
        lines.append("List the model's packages in a requirements.txt beside its model.py.")
    if outputs:
        lines.append(f"It left {count(len(outputs), 'output')}.")
    return "\n".join(lines)


def _describe(job: Job, shown: Meter) -> None:
    if job.state == "running":
        shown.show("Running", job.progress, f"{job.model}:{job.version} on {job.info['sheep']}, job {job.id}")
    elif waiting := job.info["waiting"]:
        share = re.search(r"\b(100|[0-9]{1,2})%", waiting["detail"])
        doing = "Pulling" if " pulling " in waiting["detail"] else "Queued"
        shown.show(doing, int(share[1]) / 100 if share else None, why_it_waits(waiting))


def _save(job: Job, folder: Path, name: str | None) -> None:
    with meter() as shown:
        paths = job.download(
            folder, only=lambda file: name in (None, file["name"]), on_bytes=transfer(shown, "Downloading")
        )
    say(f"Saved {paths[0]}." if len(paths) == 1 else f"Saved {count(len(paths), 'file')} in {folder}.")


def _print(job: Job, name: str) -> None:
    if any(file["name"] == name for file in job.outputs):
        print_result(job.stream(name))
    elif sys.stdout.isatty() and not job.outputs:
        say(f"Job `{job.id}` is done, and has no output.")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(names[:10]) + more
