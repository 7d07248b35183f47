"""`shepherd mirror`: copies versions from the registry to `registry.fallback`."""

import asyncio
from enum import Enum, auto
from pathlib import Path

import click

from shepherd.cli.progress import meter, transfer
from shepherd.cli.remote import checked, complete_version, remote
from shepherd.cli.terminal import count, examples, one_line, say, size
from shepherd.client import Client
from shepherd.config import load_settings
from shepherd.config.settings import RegistrySettings
from shepherd.errors import ConfigError, Malformed, NotFound, ShepherdError
from shepherd.images.mirror import Copied, Mirror
from shepherd.images.registry_client import RegistryClient, open_session
from shepherd.jobs import Reference, Target

_HISTORY = 1000


class _Need(Enum):
    """What it means if the registry lacks an image."""

    REQUIRED = auto()
    FOR_A_ROLLBACK = auto()
    UNLESS_A_FOLDER = auto()
    NOTHING = auto()


def _named(text: str) -> Target:
    model, version, _ = Reference.parse(text)
    if version is None:
        raise Malformed(f"say which version, as in `{model}:2`, or name none to copy all that is deployed.")
    return Target(model, version)


@click.command(
    epilog=examples("shepherd mirror hello:1 -c shepherd.yaml", "shepherd mirror -c shepherd.yaml")
)
@click.argument(
    "versions",
    nargs=-1,
    metavar="[NAME:VERSION]...",
    callback=checked(_named),
    shell_complete=complete_version,
)
@click.option(
    "-c",
    "--config",
    envvar="SHEPHERD_CONFIG",
    show_envvar=True,
    required=True,
    type=click.Path(path_type=Path),
    help="The config that names both registries.",
)
@remote
def mirror(client: Client, versions: tuple[str, ...], config: Path) -> None:
    """Copy versions to `registry.fallback`, digests and all.

    With none named, ask the node, and copy every image that is deployed or that a rollback could return to.
    """
    registry = load_settings(config).registry
    if registry is None or registry.fallback is None:
        raise ConfigError(f"{config} has no `registry.fallback` to copy to. Add one, with its `url`.")
    wanted = dict.fromkeys(map(_named, versions), _Need.REQUIRED) if versions else _deployed(client)
    if not wanted:
        say("Nothing is deployed. To copy a version all the same, name it.")
    elif failed := asyncio.run(_copy_all(registry, registry.fallback, wanted)):
        raise ShepherdError(f"{count(failed, 'image')} could not be mirrored.")


def _deployed(client: Client) -> dict[Target, _Need]:
    """A target with a digest is that very image; one without is whatever its tag stands for now."""
    wanted: dict[Target, _Need] = {}
    for model in client.models():
        if not model["aliases"]:
            continue
        query = {"model": model["name"], "limit": _HISTORY}
        history = client.request("GET", "/v1/deployments", query).json("deployments")
        serving = {version for shares in model["aliases"].values() for version in shares}
        live = [each for each in history["deployments"] if each["state"] == "live"]
        earlier = [each for each in history["deployments"] if each["state"] == "superseded"]
        for each in (*live, *earlier, *history.get("first_uses", ())):
            target = Target(model["name"], each["version"], each["digest"] or "")
            if target.digest:
                wanted.setdefault(target, _Need.REQUIRED if each in live else _Need.FOR_A_ROLLBACK)
                # Jobs that name the version go by its tag.
                wanted.setdefault(target._replace(digest=""), _Need.NOTHING)
            else:
                wanted.setdefault(target, _Need.UNLESS_A_FOLDER)
        for version in sorted(serving):
            wanted.setdefault(Target(model["name"], version), _Need.UNLESS_A_FOLDER)
    return wanted


async def _copy_all(main: RegistrySettings, fallback: RegistrySettings, wanted: dict[Target, _Need]) -> int:
    """Return how many failed. One that fails does not keep the rest from being copied."""
    failed, copied = 0, set[Target]()
    async with open_session() as session:
        copier = Mirror(
            RegistryClient(main, "registry", session), RegistryClient(fallback, "registry.fallback", session)
        )
        await copier.check()
        # Tags go first, since most of them still stand for the image that was deployed.
        for target in sorted(wanted, key=lambda target: bool(target.digest)):
            if target in copied:
                continue
            name = f"{target.model}:{target.version}"
            try:
                digest, sent = await _copy(copier, target)
            except ShepherdError as error:
                need = wanted[target] if isinstance(error, NotFound) else _Need.REQUIRED
                failed += need is _Need.REQUIRED
                _explain(name, need, error)
                continue
            copied.add(target._replace(digest=digest))
            outcome = "already there" if sent is None else f"copied, {size(sent)} sent"
            click.echo(one_line(f"{name} {digest} {outcome}"))
    return failed


async def _copy(copier: Mirror, target: Target) -> Copied:
    with meter() as shown:
        shown.show(doing := f"Mirroring {target.model}:{target.version}")
        if target.digest:
            return await copier.copy_digest(*target, transfer(shown, doing))
        return await copier.copy_tag(target.model, target.version, transfer(shown, doing))


def _explain(name: str, need: _Need, error: ShepherdError) -> None:
    if need is _Need.REQUIRED:
        say(f"{name} failed. {error}", "red")
    elif need is _Need.FOR_A_ROLLBACK:
        say(f"{name} is left out. {error} Only a rollback would need it.", "yellow")
    elif need is _Need.UNLESS_A_FOLDER:
        say(f"{name} is left out: it is not in the registry, so it is taken for a folder.")
