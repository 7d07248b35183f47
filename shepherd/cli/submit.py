"""`shepherd submit`: one job, or a group with one for every file, line or object."""

from pathlib import Path
from typing import Any, cast

import click

from shepherd.cli.group_results import collect, prepare_output
from shepherd.cli.inputs import gather, input_options, is_piped
from shepherd.cli.options import duration, params_options
from shepherd.cli.paths import PathOrBucket, in_bucket
from shepherd.cli.progress import meter, transfer
from shepherd.cli.remote import checked, complete_sheep, complete_version, job_option, remote
from shepherd.cli.result import as_folder, await_job, deliver, follow_option, print_pieces
from shepherd.cli.terminal import examples, print_json, say
from shepherd.client import Client, GroupOptions, SubmitOptions, Unreachable
from shepherd.errors import ShepherdError
from shepherd.jobs import MAX_PRIORITY, MIN_PRIORITY, Reference
from shepherd.names import check_job_id

_OPTIONS = ("id", "priority", "timeout", "expires", "pool", "sheep", "after", "webhook", "snapshot", "path")
_FOR_ONE_JOB = ("text", "named", "follow", "stream", "after", "snapshot")
_REFUSED = {
    "--each": (*_FOR_ONE_JOB, "lines", "detach", "id"),
    "--lines": (*_FOR_ONE_JOB, "sheep"),
    "--each from a bucket": (*_FOR_ONE_JOB, "lines", "sheep", "parallel", "fresh"),
    "--each into a bucket": (*_FOR_ONE_JOB, "lines", "sheep", "fresh"),
    "an s3:// input": ("text", "named", "after"),
    "": (),
}
"""By the way to submit: the options that make no sense with it."""
_ONLY_WITH_EACH = ("match", "parallel", "fresh")


@click.command(
    epilog=examples(
        "shepherd submit hello photo.jpg",
        "shepherd submit whisper:2 talk.wav -p language=cs > talk.txt",
        "shepherd submit chat --text 'Tell me a story' --stream",
        "shepherd submit train data/ -p epochs=20 --follow -o run1/",
        "shepherd submit summarise --after $(shepherd submit whisper talk.wav --detach)",
        "shepherd submit hello photos/ --each --match '*.jpg' -o results/",
        "shepherd submit embed items.jsonl --lines -o results.jsonl",
        "shepherd submit whisper s3://corpus/in/ --each -o s3://results/out/ --detach",
    )
)
@click.argument("model", callback=checked(Reference.parse), shell_complete=complete_version)
@input_options(PathOrBucket)
@params_options
@click.option(
    "-o",
    "--output",
    type=PathOrBucket(),
    help="Save all outputs in this folder, or at this s3:// prefix. With --lines, also a file.",
)
@click.option("-d", "--detach", is_flag=True, help="Print the job's or group's id, and do not wait.")
@follow_option
@click.option("--stream", is_flag=True, help="Print what the model yields or emits, as it comes.")
@click.option("--json", "as_json", is_flag=True, help="Print the job, the group, or the summary of --each.")
@click.option("--lines", is_flag=True, help="Make a job of every line of a JSON Lines file, as one group.")
@click.option("--each", is_flag=True, help="Make a job of every file or object, also in folders.")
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
@job_option("--after", help="Wait for that job, and take its outputs as inputs.")
@click.option("--webhook", metavar="URL", help="Have the node tell this URL how the job ended.")
@click.option("--snapshot", metavar="NAME:VERSION", help="Keep a task's container as this version.")
@click.option("--path", metavar="/PATH", help="Where on an HTTP model's server the job goes.")
@remote
def submit(client: Client, /, model: str, files: tuple[str, ...], **given: Any) -> None:
    """Run MODEL on FILES, wait, and print the result.

    MODEL is NAME, NAME:VERSION or NAME@ALIAS. One file, or standard input, is the input named `input`.
    Several files, and those in a folder, keep their own names. An s3:// URL is read by the node.

    With --lines, each line is an item, such as {"name": "a", "input": "Some text."}.
    """
    _check_usage(files, given)
    options: SubmitOptions = {"params": given["params"] | given["param"] or None}
    options.update({name: given[name] for name in _OPTIONS})  # type: ignore[typeddict-item]
    output = given["output"]
    if in_bucket(output):
        options["to"], output = output, None
    if files and in_bucket(files[0]):
        options["from_"], files = files[0], ()
    if given["lines"] or (given["each"] and options.keys() & {"from_", "to"}):
        shared = {name: value for name, value in options.items() if value is not None}
        _submit_group(client, model, files, output, cast(GroupOptions, shared), given)
    elif given["each"]:
        from shepherd.cli.each import run_each  # It needs sqlite3, which a single job can do without.

        own = {name: given[name] for name in (*_ONLY_WITH_EACH, "as_json")}
        run_each(client, model, files, as_folder(output) or Path(), options, **own)
    else:
        _submit_job(client, model, files, as_folder(output), options, given)


def _submit_group(
    client: Client,
    model: str,
    files: tuple[str, ...],
    output: str | None,
    options: GroupOptions,
    given: dict[str, Any],
) -> None:
    from shepherd.cli.submit_group import submit_files, submit_list, submit_prefix

    place = prepare_output(f"{as_folder(output)}/" if output and given["each"] else output)
    if given["lines"]:
        group = submit_list(client, model, files[0] if files else "-", options)
    elif files:
        group = submit_files(client, model, files, given["match"], given["parallel"], options)
    else:
        group = submit_prefix(client, model, {**options, "match": given["match"]})
    if not given["detach"]:
        if not group.final:
            say(f"Submitted group {group.id}. It carries on if you leave.")
        collect(client, group, place, as_json=given["as_json"])
    elif given["as_json"]:
        print_json(group.info)
    else:
        click.echo(group.id)


def _submit_job(
    client: Client,
    model: str,
    files: tuple[str, ...],
    folder: Path | None,
    options: SubmitOptions,
    given: dict[str, Any],
) -> None:
    inputs = gather(files, given["text"], given["named"], may_read=not (given["after"] or "from_" in options))
    prepare_output(None if folder is None else f"{folder}/")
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
        if "to" in options and job.state == "done" and not given["as_json"]:
            say(f"The outputs are under {job.info['to']}.")
            return
        try:
            deliver(job, folder, as_json=given["as_json"], printed=has_printed)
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
    way, output = _way(files, given), given["output"]
    for name in _REFUSED[way]:
        if given[name]:
            raise click.UsageError(f"{flags[name]} cannot go with {way}.")
    for name in () if given["each"] else _ONLY_WITH_EACH:
        if given[name]:
            raise click.UsageError(f"{flags[name]} needs --each.")
    if given["lines"]:
        _check_list(files, output)
    elif any(map(in_bucket, files)):
        if len(files) > 1:
            raise click.UsageError(
                "An s3:// URL must be the only input. For several, use --lines with `from`."
            )
        if files[0].endswith("/") and not given["each"]:
            raise click.UsageError(f"{files[0]} is a prefix. For a job for each of its objects, add --each.")
    elif given["each"] and (not files or "-" in files or output is None):
        raise click.UsageError("--each needs files or folders to read, and -o FOLDER for the results.")
    if given["detach"] and ((output and not in_bucket(output)) or given["follow"]):
        raise click.UsageError("--detach does not wait. Give -o or --follow to `shepherd result` later.")
    for name in ("detach", "follow", "as_json"):
        if given["stream"] and given[name]:
            raise click.UsageError(f"{flags[name]} cannot go with --stream.")


def _way(files: tuple[str, ...], given: dict[str, Any]) -> str:
    from_bucket = any(map(in_bucket, files))
    if given["each"]:
        if from_bucket:
            return "--each from a bucket"
        return "--each into a bucket" if in_bucket(given["output"]) else "--each"
    if given["lines"]:
        return "--lines"
    return "an s3:// input" if from_bucket else ""


def _check_list(files: tuple[str, ...], output: str | None) -> None:
    if (
        len(files) > 1
        or any(in_bucket(file) or Path(file).is_dir() for file in files)
        or not (files or is_piped())
    ):
        raise click.UsageError("--lines needs one JSON Lines file on this machine, or - for standard input.")
    if files and output and files[0] != "-" and Path(output).resolve() == Path(files[0]).resolve():
        raise click.UsageError("The results would replace the list. Give -o another file.")
