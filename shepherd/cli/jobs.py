"""`shepherd jobs`, `logs`, `cancel` and `retry`."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_args

import click

from shepherd.cli.options import list_options, span_options
from shepherd.cli.remote import (
    checked,
    complete_sheep,
    complete_version,
    group_option,
    job_argument,
    json_option,
    owner_option,
    remote,
    remote_fail_fast,
    reworded,
)
from shepherd.cli.tables import print_facts, print_table, seconds_between, why_it_waits
from shepherd.cli.terminal import count, examples, one_line, plain, plain_stream, print_json, say, size, span
from shepherd.client import Client, FileInfo, Group, Job, JobInfo, RequestFailed
from shepherd.client.records import JobState
from shepherd.jobs import MAX_PRIORITY, MIN_PRIORITY, Reference

_job_ids = job_argument("job_ids", metavar="[JOB]...", nargs=-1)
_job_id = job_argument("job_id", metavar="[JOB]", required=False)
_model_option = partial(
    click.option,
    "-m",
    "--model",
    metavar="NAME[:VERSION]",
    callback=checked(Reference.parse),
    shell_complete=complete_version,
)


@click.command(
    epilog=examples(
        "shepherd jobs --state failed --model whisper",
        "shepherd jobs $JOB",
        "shepherd jobs --state failed --all -q | xargs shepherd retry",
    )
)
@_job_id
@click.option("-s", "--state", type=click.Choice(get_args(JobState)), help="Only jobs in this state.")
@_model_option(help="Only this model's jobs.")
@owner_option(help="Only this token's jobs.")
@click.option(
    "--priority",
    type=click.IntRange(MIN_PRIORITY, MAX_PRIORITY),
    metavar="N",
    help="Only jobs of this priority.",
)
@span_options
@group_option("Only this group's items.")
@list_options
@json_option
@remote_fail_fast
def jobs(
    client: Client,
    job_id: str | None,
    group_id: str | None,
    limit: int,
    everything: bool,
    quiet: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """List jobs, newest first. With JOB, show that one in full."""
    if job_id is not None:
        (print_json if as_json else _print_job)(client.job(job_id).info)
        return
    listed = client.jobs(group=group_id, limit=None if everything else limit, files=as_json, **filters)
    found = (job.info for job in listed)
    if as_json:
        print_json({"jobs": list(found)})
    elif quiet:
        for job in found:
            click.echo(job["id"])
    elif rows := list(map(_row, found)):
        print_table(("ID", "MODEL", "STATE", "AGE", "RAN", "SHEEP", "OWNER", "PRIORITY", "NOTE"), rows)
        if not everything and len(rows) == limit:
            say(f"These are the newest {limit}. For more, give --limit or --all.")
    else:
        say(
            "No job matches."
            if group_id or any(value is not None for value in filters.values())
            else "There are no jobs. Make one with `shepherd submit`."
        )


@click.command(
    epilog=examples("shepherd logs $JOB --follow", "shepherd logs $JOB -n 20", "shepherd logs --sheep gpu-0")
)
@_job_id
@click.option("--sheep", shell_complete=complete_sheep, help="That sheep's log, with what loading printed.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
@click.option("-n", "--tail", type=click.IntRange(0, 100_000), metavar="N", help="Only the last N lines.")
@click.option("--raw", is_flag=True, help="Keep colours and other control codes. For logs that you trust.")
@remote
def logs(
    client: Client, job_id: str | None, sheep: str | None, follow: bool, tail: int | None, raw: bool
) -> None:
    """Print what the model printed for JOB."""
    pieces: Iterable[str]
    if job_id is not None and sheep is None:
        job = client.job(job_id)
        pieces = job.follow(tail) if follow else [job.logs(tail)]
    elif job_id is None and sheep is not None and not follow:
        pieces = [client.sheep_logs(sheep, tail)]
    else:
        raise click.UsageError("Name either a job or a --sheep. Only a job's log can be followed.")
    for text in pieces if raw else plain_stream(pieces):
        click.echo(text, nl=False, color=raw)


@click.command(
    epilog=examples(
        "shepherd cancel $JOB",
        "shepherd cancel --group $GROUP",
        "shepherd cancel --owner research --model embed",
    )
)
@_job_ids
@group_option("Stop this group. What has finished keeps its result.")
@owner_option(help="Stop all of this token's jobs and groups.")
@_model_option(help="Stop all of this model's; with --owner, only that token's.")
@json_option
@remote
def cancel(
    client: Client,
    job_ids: tuple[str, ...],
    group_id: str | None,
    owner: str | None,
    model: str | None,
    as_json: bool,
) -> None:
    """Stop queued or running jobs."""
    if bool(job_ids) + bool(group_id) + bool(owner or model) != 1:
        raise click.UsageError("Name either jobs or a --group, or else an --owner, a --model or both.")
    if owner or model:
        _report_counts(client.cancel_all(owner=owner, model=model), as_json)
    elif group_id:
        _report(client.group(group_id).cancel().wait(), as_json)  # A large one takes a moment.
    else:
        _control(client, job_ids, Job.cancel, as_json)


@click.command(
    epilog=examples("shepherd retry $JOB && shepherd result $JOB", "shepherd retry --group $GROUP")
)
@_job_ids
@group_option("Run this group's failed and cancelled items again.")
@json_option
@remote
def retry(client: Client, job_ids: tuple[str, ...], group_id: str | None, as_json: bool) -> None:
    """Queue failed or cancelled jobs again, for their version's present code."""
    if bool(job_ids) == bool(group_id):
        raise click.UsageError("Name either jobs or a --group.")
    if group_id:
        _report(client.group(group_id).retry(), as_json)
    else:
        _control(client, job_ids, Job.retry, as_json)


def _report(group: Group, as_json: bool) -> None:
    if as_json:
        print_json(group.info)
    else:
        click.echo(f"{group.id} is {one_line(group.state)}")


def _report_counts(cancelled: dict[str, int], as_json: bool) -> None:
    if as_json:
        print_json(cancelled)
    elif cancelled["jobs"] or cancelled["groups"]:
        click.echo(f"Cancelled {count(cancelled['jobs'], 'job')} and {count(cancelled['groups'], 'group')}.")
    else:
        say("Nothing unfinished matches. Only an `admin` token controls the jobs of others.")


def _control(client: Client, job_ids: tuple[str, ...], act: Callable[[Job], Job], as_json: bool) -> None:
    """One job's refusal does not spare the others."""
    changed = []
    for job_id in job_ids:
        try:
            changed.append((job := act(client.job(job_id))).info)
        except RequestFailed as error:
            if error.status not in (403, 404, 409, 422):
                raise
            say(f"Error: {reworded(error)}")
        else:
            if not as_json:
                click.echo(f"{job.id} is {one_line(job.state)}")
    if as_json:
        print_json({"jobs": changed})
    if len(changed) < len(job_ids):
        raise click.exceptions.Exit(1)


def _row(job: JobInfo) -> tuple[object, ...]:
    age = span(seconds_between(job["created_at"]))
    return (
        job["id"],
        f"{job['model']}:{job['version']}",
        job["state"],
        age,
        _ran(job),
        job["sheep"],
        job["owner"],
        job["priority"] or None,
        _note(job),
    )


def _ran(job: JobInfo) -> str | None:
    return job["started_at"] and span(seconds_between(job["started_at"], job["finished_at"]))


def _note(job: JobInfo) -> str:
    if error := job["error"]:
        return one_line(f"{error['kind']}: {error['message']}", 80)
    if waiting := job["waiting"]:
        return one_line(why_it_waits(waiting), 100)
    return f"{job['progress']:.0%}" if job["state"] == "running" and job["progress"] is not None else ""


def _print_job(job: JobInfo) -> None:
    error, waiting, container = job["error"], job["waiting"], job["container"]
    facts = {
        "Job": job["id"],
        "Model": f"{job['model']}:{job['version']}",
        "Revision": job["revision"],
        "State": job["state"],
        "Waiting": waiting and why_it_waits(waiting),
        "Progress": job["progress"] is not None and f"{job['progress']:.0%}",
        "Error": error and f"{error['kind']}: {error['message']}",
        "After": job["after"],
        "Group": job.get("group") and f"{job['group']}, item {job['name']}",
        "Owner": job["owner"],
        "Priority": job["priority"],
        "Params": job["params"] and json.dumps(job["params"], ensure_ascii=False),
        "Attempts": job["attempts"],
        "Waited": _waited(job),
        "Ran": (ran := _ran(job)) and f"{ran} on {job['sheep']} of {job['node']}",
        "Sheep time": (seconds := job.get("sheep_seconds")) and span(seconds),
        "Container": container and ", ".join(f"{name} {value}" for name, value in container.items()),
        "Inputs": _files(job["inputs"]),
        "Outputs": _files(job["outputs"]),
    }
    print_facts(facts)
    click.echo()
    history = [
        (change["at"], change["state"], change["sheep"], change["reason"]) for change in job["history"]
    ]
    print_table(("AT", "STATE", "SHEEP", "REASON"), history)
    if error and error["traceback"]:
        click.echo(f"\n{plain(error['traceback']).rstrip()}")


def _waited(job: JobInfo) -> str:
    reasons = sorted((job.get("waited") or {}).items(), key=lambda pair: -pair[1])
    return ", ".join(f"{span(seconds)} {reason}" for reason, seconds in reasons)


def _files(files: list[FileInfo]) -> str:
    more = [f"and {len(files) - 20:,} more"] if len(files) > 20 else []
    return ", ".join([f"{file['name']} ({size(file['size'])})" for file in files[:20]] + more)
