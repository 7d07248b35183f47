"""`shepherd init`: a small model that works, to be edited into a real one."""

import re
import shlex
from pathlib import Path
from string import Template

import click

from shepherd.cli.paths import MODELS, LocalPath, written_out
from shepherd.cli.terminal import examples, plain, say
from shepherd.errors import Conflict, Malformed
from shepherd.names import check_model, check_version

_MODEL = Template('''\
"""Describes its input. Replace that with your own model.

List the packages that it needs in a requirements.txt beside this file.
"""

from shepherd.runner import BadInput, Job, Model


class $name(Model):
    def load(self):
        # Runs once, before the first job, in this folder. Keep downloads in `self.cache`.
        self.greeting = "Hello"

    def predict(self, job: Job):
        data = job.bytes()  # Or job.text() or job.json(). All the input files are in `job.inputs`.
        if not data:
            raise BadInput("The input is empty.")  # The caller's mistake, and not the model's.
        print(f"Read {len(data)} bytes.")  # This goes to the job's log.

        # Return bytes, text, or anything that JSON can hold. Files left in `job.outputs` are kept too.
        return {
            "message": f"{self.greeting}, {job.params.get('name', 'world')}!",
            "bytes": len(data),
            "words": len(data.split()),
        }
''')


@click.command(epilog=examples("shepherd init models/hello/1", "shepherd init hello    # the same"))
@click.argument("folder", type=LocalPath(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a small working model into FOLDER, whose last two parts are its name and its version."""
    if len(folder.parts) == 1 and not folder.exists() and not folder.name.isdecimal():
        name, _, version = folder.name.partition(":")
        folder = MODELS / name / (version or "1")
    path = written_out(folder)
    try:
        if path.parent.name == "models":
            raise Malformed(f"{folder} lacks a version.")
        model, version = check_model(path.parent.name), check_version(path.name)
    except Malformed as error:
        raise click.UsageError(f"{error} Name a folder such as models/hello/1.") from None

    folder.mkdir(parents=True, exist_ok=True)
    try:
        with (folder / "model.py").open("x") as file:
            file.write(_MODEL.substitute(name=_class_name(model)))
    except FileExistsError:
        advice = "For a new version, copy its folder under another number."
        raise Conflict(f"{folder / 'model.py'} exists already, and is left as it is. {advice}") from None
    click.echo(plain(str(folder / "model.py")))
    if path.is_relative_to(usual := MODELS.absolute()):
        model, serve = path.parent.relative_to(usual).as_posix(), "shepherd serve"
    else:
        serve = f"shepherd serve -c CONFIG    # with `models_dir: {path.parent.parent}` in a bare pool"
    say(
        f"Try it with no server:\n  shepherd run {shlex.quote(str(folder))} --text 'Good morning'\n"
        f"Or serve it, and send a job from another terminal:\n  {serve}\n"
        f"  shepherd submit {model}:{version} --text 'Good morning' -p name=Ada"
    )


def _class_name(model: str) -> str:
    name = "".join(word.capitalize() for word in re.findall("[a-z0-9]+", model))
    taken = ("Model", "Job", "BadInput", "None", "True", "False")
    return name if name.isidentifier() and name not in taken else f"My{name}"
