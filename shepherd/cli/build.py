"""`shepherd build`: a model's folder becomes an image."""

from contextlib import closing
from pathlib import Path

import click

from shepherd.cli.engine_log import engine_log
from shepherd.cli.folders import version_folder, written_out
from shepherd.cli.paths import LocalPath
from shepherd.cli.terminal import examples
from shepherd.config import load_settings
from shepherd.config.settings import RegistrySettings
from shepherd.errors import ConfigError, Malformed
from shepherd.images.build import DEFAULT_BASE, build_image, push_image
from shepherd.images.engine import connect
from shepherd.images.names import Location
from shepherd.names import check_model, check_version

# Committing or compiling large requirements is silent work.
SILENCE = 3600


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
        with engine_log(f"Building {tag}") as log:
            build_image(client, folder, tag, base=base, wheelhouse=wheelhouse, log=log)
        if registry:
            with engine_log(f"Pushing {tag}") as log:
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
