"""`shepherd submit`: one job, or with `--each` one for every file."""

import os
from pathlib import Path
from typing import Any

import click

from shepherd.cli.inputs import gather, input_options
from shepherd.cli.options import duration, params_options
from shepherd.cli.progress import meter, transfer
from shepherd.cli.remote import checked, complete_job, complete_sheep, complete_version, remote
from shepherd.cli.result import await_job, deliver, follow_option, output_option, print_pieces
from shepherd.cli.terminal import examples, print_json, say
from shepherd.client import Client, SubmitOptions, Unreachable
from shepherd.errors import ShepherdError
from shepherd.jobs import MAX_PRIORITY, MIN_PRIORITY, Reference
from shepherd.names import check_job_id

_NOT_WITH_EACH = ("text", "named", "detach", "follow", "stream", "id", "after", "snapshot")
_ONLY_WITH_EACH = ("match", "parallel", "fresh")


@click.command(
    epilog=examples(
        "shepherd submit hello photo.jpg",
        "shepherd submit whisper:2 talk.wav -p language=cs > talk.txt",
        "shepherd submit chat --text 'Tell me a story' --stream",
        "shepherd submit train data/ -p epochs=20 --follow -o run1/",
        "shepherd submit summarise --after $(shepherd submit whisper talk.wav --detach)",
        "shepherd submit hello photos/ --each --match '*.jpg' -o results/",
    )
)
@click.argument("model", callback=checked(Reference.parse), shell_complete=complete_version)
@input_options
@params_options
@output_option
@click.option("-d", "--detach", is_flag=True, help="Print the job's id, and do not wait.")
@follow_option
@click.option("--stream", is_flag=True, help="Print what the model yields or emits, as it comes.")
@click.option("--json", "as_json", is_flag=True, help="Print the job, or the summary of --each.")
@click.option("--each", is_flag=True, help="Make a job of every file, also in folders. A rerun resumes.")
@click.option("--match", metavar="PATTERN", help="With --each: of a folder, only files named like this.")
@click.option(
    "-j",
    "--parallel",
    type=click.IntRange(1, 512),
    metavar="N",
    help="With --each: jobs at once.  [default: 64]",
)
@click.option("--fresh", is_flag=True, help="With --each: delete the earlier run's results, and start again.")
@click.option("--id", callback=checked(check_job_id), help="Your own id, which makes a repeat harmless.")
@click.option(
    "--priority",
    type=click.IntRange(MIN_PRIORITY, MAX_PRIORITY),
    metavar="N",
    help="Higher goes first; negative is background work.",
)
@click.option("--timeout", callback=duration, metavar="TIME", help="Fail it if it runs for longer.")
@click.option("--expires", callback=duration, metavar="TIME", help="Fail it if it has not started by then.")
@click.option("--pool", help="Run only in this pool.")
@click.option("--sheep", shell_complete=complete_sheep, help="Run only on this sheep.")
@click.option(
    "--after",
    metavar="JOB",
    callback=checked(check_job_id),
    shell_complete=complete_job,
    help="Wait for that job, and take its outputs as inputs.",
)
@click.option("--webhook", metavar="URL", help="Have the node tell this URL how the job ended.")
@click.option("--snapshot", metavar="NAME:VERSION", help="Keep a task's container as this version.")
@click.option("--path", metavar="/PATH", help="Where on an HTTP model's server the job goes.")
@remote
def submit(client: Client, /, model: str, files: tuple[str, ...], **given: Any) -> None:
    """Run MODEL on FILES, wait, and print the result.

    MODEL is NAME, NAME:VERSION or NAME@ALIAS. One file, or standard input, is the input named `input`.
    Several files, and those in a folder, keep their own names.
    """
    _check_usage(files, given)
    options: SubmitOptions = {"params": given["params"] | given["param"] or None}
    options.update({name: given[name] for name in SubmitOptions.__optional_keys__ - {"params"}})  # type: ignore[typeddict-item]
    if given["each"]:
        from shepherd.cli.each import run_each  # It needs sqlite3, which a single job can do without.

        own = {name: given[name] for name in (*_ONLY_WITH_EACH, "as_json")}
        run_each(client, model, files, given["output"], options, **own)
        return

    inputs = gather(files, given["text"], given["named"], may_read=given["after"] is None)
    if given["output"] is not None:
        _prepare(given["output"])
    body = inputs["input"] if inputs.keys() == {"input"} else inputs or None
    try:
        with meter() as shown:
            job = client.submit(model, body, on_bytes=transfer(shown, "Uploading"), **options)
    except Unreachable as error:
        if error.in_doubt:
            say(f"The job may have been accepted. To be sure of only one, repeat with `--id {error.job_id}`.")
        raise
    if not given["detach"]:
        has_printed = given["stream"] and print_pieces(job)
        await_job(job, follow=given["follow"])
        try:
            deliver(job, given["output"], as_json=given["as_json"], printed=has_printed)
        except ShepherdError as error:
            if job.error and job.error["kind"] == "input" and len(inputs) > 1 and not given["named"]:
                advice = "The files went to one job. For a job for each, add --each -o FOLDER."
                raise ShepherdError(f"{error}\n{advice}") from None
            raise
    elif given["as_json"]:
        print_json(job.info)
    else:
        click.echo(job.id)


def _check_usage(files: tuple[str, ...], given: dict[str, Any]) -> None:
    flags = {each.name: each.opts[-1] for each in submit.params}
    for name in _NOT_WITH_EACH if given["each"] else _ONLY_WITH_EACH:
        if given[name]:
            raise click.UsageError(f"{flags[name]} {'cannot go with' if given['each'] else 'needs'} --each.")
    if given["each"] and (not files or "-" in files or given["output"] is None):
        raise click.UsageError("--each needs files or folders to read, and -o FOLDER for the results.")
    if given["detach"] and (given["output"] or given["follow"]):
        raise click.UsageError("--detach does not wait. Give -o or --follow to `shepherd result` later.")
    for name in ("detach", "follow", "as_json"):
        if given["stream"] and given[name]:
            raise click.UsageError(f"{flags[name]} cannot go with --stream.")


def _prepare(folder: Path) -> None:
    """Find out now, and not after an hour's job."""
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise click.BadParameter(f"{str(folder)!r} is not writable.", param_hint="-o")
