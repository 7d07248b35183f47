"""`shepherd status`, `drain` and `resume`: what each sheep is doing, and whether it is given work."""

import time
from typing import Any

import click

from shepherd.cli.progress import meter
from shepherd.cli.remote import complete_sheep, json_option, remote, remote_fail_fast
from shepherd.cli.tables import print_table, seconds_between
from shepherd.cli.terminal import count, examples, one_line, print_json, span
from shepherd.client import Client, JobInfo, RequestFailed, SheepInfo

_MOST_RUNNING, _SAMPLE = 1000, 100

_names = click.argument("names", metavar="SHEEP...", nargs=-1, required=True, shell_complete=complete_sheep)


@click.command(
    epilog=examples("shepherd status", "watch shepherd status", "shepherd status --json | jq .queues")
)
@json_option
@remote_fail_fast
def status(client: Client, as_json: bool) -> None:
    """Show what each sheep is doing, and why jobs wait."""
    flock = client.sheep()
    problem, warnings = _readiness(client)
    try:
        running = [job.info for job in client.jobs(state="running", limit=_MOST_RUNNING, files=as_json)]
        queues = _queues(client)
    except RequestFailed as error:
        if error.status != 503:
            raise
        running, queues, problem = [], None, problem or str(error)
    if as_json:
        state = {"url": client.url, "ready": problem is None, "problem": problem, "warnings": warnings}
        print_json({**state, "sheep": flock, "running": running, "queues": queues})
        return

    click.echo(f"{client.url} is {f'NOT READY. {one_line(problem)}' if problem else 'ready.'}\n")
    for warning in warnings:
        click.echo(f"WARNING: {one_line(warning)}\n")
    if flock:
        headings = ("SHEEP", "GPUS", "STATE", "MODEL", "LOADS", "PARKED", "JOB")
        print_table(headings, (_row(sheep, flock, running) for sheep in flock))
    else:
        click.echo("There are no sheep.")
    if queues:
        click.echo()
        rows = ((queue["model"], _queued(queue), "; ".join(_reasons(queue))) for queue in queues)
        print_table(("MODEL", "QUEUED", "WHY"), rows)
    elif queues is not None:
        click.echo("\nNo job is waiting.")


@click.command(epilog=examples("shepherd drain gpu-0", "shepherd drain barn.gpu-0 barn.gpu-1 --wait"))
@_names
@click.option("--wait", is_flag=True, help="Return only when they hold no model any more.")
@json_option
@remote
def drain(client: Client, names: tuple[str, ...], wait: bool, as_json: bool) -> None:
    """Let sheep finish their jobs, and give them no more. Among several nodes, write NODE.ID."""
    flock = [client.drain(name) for name in names]
    places = {(sheep["node"], sheep["id"]) for sheep in flock}
    with meter() as shown:
        while wait and (busy := [sheep for sheep in flock if _shown_state(sheep) == "draining"]):
            shown.show("Draining", None, ", ".join(sheep["id"] for sheep in busy))
            time.sleep(0.25)
            flock = [sheep for sheep in client.sheep() if (sheep["node"], sheep["id"]) in places]
    _report(flock, as_json)


@click.command(epilog=examples("shepherd resume gpu-0"))
@_names
@json_option
@remote
def resume(client: Client, names: tuple[str, ...], as_json: bool) -> None:
    """Give drained sheep work again."""
    _report([client.resume(name) for name in names], as_json)


def _report(flock: list[SheepInfo], as_json: bool) -> None:
    if as_json:
        print_json({"sheep": flock})
        return
    for sheep in flock:
        state = _shown_state(sheep)
        words = state if sheep["state"] == "draining" else f"back in service, and {state}"
        click.echo(one_line(f"{sheep['id']} is {words}"))


def _shown_state(sheep: SheepInfo) -> str:
    """The node says `draining` until a sheep is resumed. A person wants to know when it has let go."""
    drained = sheep["state"] == "draining" and not (sheep["model"] or sheep["parked"])
    return "drained" if drained else sheep["state"]


def _name(sheep: SheepInfo, flock: list[SheepInfo]) -> str:
    several = len({each["node"] for each in flock}) > 1
    return f"{sheep['node']}.{sheep['id']}" if several else sheep["id"]


def _readiness(client: Client) -> tuple[str | None, list[str]]:
    try:
        reply = client.request("GET", "/readyz", patient=False).json("status")
    except RequestFailed as error:
        return str(error), []
    return None, reply.get("warnings", [])


def _queues(client: Client) -> list[dict[str, Any]]:
    """The counts come with the models, which a registry's outage hides. The reasons come with the jobs."""
    newest = [job.info for job in client.jobs(state="queued", limit=_SAMPLE, files=False)]
    counts: dict[str, int | None] = dict.fromkeys(job["model"] for job in newest)
    if len(newest) == _SAMPLE:
        try:
            models = client.request("GET", "/v1/models", patient=False).json()["models"]
            counts |= {model["name"]: model["queued"] for model in models if model["queued"]}
        except RequestFailed as error:
            if error.status != 503:
                raise
    queues = []
    for model, queued in sorted(counts.items()):
        if len(newest) < _SAMPLE:
            queued = len(sample := [job for job in newest if job["model"] == model])
        else:
            sample = [
                job.info for job in client.jobs(state="queued", model=model, limit=_SAMPLE, files=False)
            ]
        # One sentence for each version and cause, though it may name another job each time.
        causes = {(job["version"], why["reason"]): why for job in sample if (why := job["waiting"])}
        waiting = [{"version": version, **why} for (version, _), why in causes.items()]
        queues.append({"model": model, "queued": queued, "waiting": waiting})
    return queues


def _queued(queue: dict[str, Any]) -> str:
    return "?" if queue["queued"] is None else f"{queue['queued']:,}"


def _reasons(queue: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(why["detail"] for why in queue["waiting"]))


def _row(sheep: SheepInfo, flock: list[SheepInfo], running: list[JobInfo]) -> tuple[object, ...]:
    gpus = ",".join(gpu[:12] for gpu in sheep["gpus"])
    doing = _doing([job for job in running if (job["node"], job["sheep"]) == (sheep["node"], sheep["id"])])
    parked = ",".join(sheep["parked"])
    return _name(sheep, flock), gpus, _shown_state(sheep), sheep["model"], sheep["loads"], parked, doing


def _doing(jobs: list[JobInfo]) -> str:
    if not jobs:
        return ""
    job = min(jobs, key=lambda job: job["started_at"] or "~")
    parts = [job["id"] + (f" for {span(seconds_between(job['started_at']))}" if job["started_at"] else "")]
    if job["progress"] is not None:
        parts.append(f"{job['progress']:.0%}")
    if len(jobs) > 1:
        parts.append(f"and {count(len(jobs) - 1, 'other')}")
    return ", ".join(parts)
