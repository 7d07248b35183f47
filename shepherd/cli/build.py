"""`shepherd build`: a model's folder becomes an image."""

import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from shepherd.cli.paths import LocalPath, version_folder, written_out
from shepherd.cli.progress import Meter, meter
from shepherd.cli.terminal import examples, is_screen, say
from shepherd.config import load_settings
from shepherd.config.settings import RegistrySettings
from shepherd.errors import ConfigError, Malformed
from shepherd.images.build import DEFAULT_BASE, build_image, push_image
from shepherd.images.engine import Log, connect
from shepherd.images.names import Location
from shepherd.names import check_model, check_version

# Committing or compiling large requirements is silent work.
SILENCE = 3600

_STEP = re.compile(r"Step (\d+)/([1-9]\d*) : ")
_LAYER = re.compile(r"([0-9a-f]{12}): (.*)")
_SETTLED = ("Pull complete", "Already exists", "Pushed", "Layer already exists", "Mounted from")


@click.command(
    epilog=examples(
        "shepherd build models/hello/1",
        "shepherd build models/hello/1 --push -c shepherd.yaml",
        "shepherd build . --tag hello:2 --base pytorch/pytorch --wheelhouse wheels/",
    )
)
@click.argument("folder", type=LocalPath(file_okay=False, path_type=Path), callback=version_folder)
@click.option(
    "--base", metavar="IMAGE", help=f"An image with Python 3.9+ and pip.  [default: {DEFAULT_BASE}]"
)
@click.option(
    "--wheelhouse",
    type=LocalPath(exists=True, file_okay=False, path_type=Path),
    help="Install from these wheels only, with no network.",
)
@click.option(
    "--tag", metavar="NAME:VERSION", help="The image's name.  [default: from FOLDER's last two parts]"
)
@click.option("--push", is_flag=True, help="Push the image to the config's registry, or to --registry.")
@click.option("-c", "--config", type=LocalPath(path_type=Path), help="The config that names the registry.")
@click.option("--registry", "url", metavar="URL", help="A registry to push to, with Docker's own login.")
def build(
    folder: Path,
    base: str | None,
    wheelhouse: Path | None,
    tag: str | None,
    push: bool,
    config: Path | None,
    url: str | None,
) -> None:
    """Make an image of the model in FOLDER: models/hello/1 becomes hello:1."""
    tag = _tag(folder, tag)
    if url and not push:
        raise click.UsageError("--registry says where --push goes; add --push.")
    registry = _registry(config, url) if push else None
    with closing(connect(SILENCE)) as client:
        with _engine_log(f"Building {tag}") as log:
            build_image(client, folder, tag, base=base, wheelhouse=wheelhouse, log=log)
        if registry:
            with _engine_log(f"Pushing {tag}") as log:
                tag = push_image(client, tag, registry, log=log)
    click.echo(tag)


def _tag(folder: Path, written: str | None) -> str:
    path = written_out(folder)
    model, _, version = written.partition(":") if written is not None else (path.parent.name, "", path.name)
    try:
        return f"{check_model(model)}:{check_version(version)}"
    except Malformed as error:
        raise click.UsageError(f"{error} Build a folder NAME/VERSION, or give --tag NAME:VERSION.") from None


def _registry(config: Path | None, url: str | None) -> RegistrySettings:
    if url:
        try:
            Location.parse(url)
        except ValueError:
            raise click.BadParameter("it is not a registry's URL.", param_hint="--registry") from None
        return RegistrySettings(url)
    if config is None:
        raise click.UsageError("--push needs a registry: give -c CONFIG, or --registry URL.")
    if registry := load_settings(config).registry:
        return registry
    raise ConfigError(f"{config} has no `registry` to push to. Add one, or give --registry URL.")


@contextmanager
def _engine_log(doing: str) -> Iterator[Log]:
    """In a terminal, the lines about layers become a bar. All else is printed, since a failure needs it."""
    if not is_screen(sys.stderr):
        yield say
        return
    with meter() as shown:
        shown.show(doing)
        yield EngineLog(shown, doing)


class EngineLog:
    """Shows what the engine says during a build or a push."""

    def __init__(self, shown: Meter, doing: str) -> None:
        self._shown = shown
        self._doing = doing
        self._layers: dict[str, bool] = {}

    def __call__(self, line: str) -> None:
        if layer := _LAYER.fullmatch(line):
            self._layers[layer[1]] = layer[2].startswith(_SETTLED)
            done, total = sum(self._layers.values()), len(self._layers)
            self._shown.show(self._doing, done / total, f"{done} of {total} layers; {line}")
            return
        say(line)
        if step := _STEP.match(line):
            self._layers.clear()
            self._shown.show(self._doing, (int(step[1]) - 1) / int(step[2]), line)
        elif line.startswith(("Successfully built", "Status: ")):
            self._shown.show(self._doing)
