"""`shepherd mirror`: copies versions from the registry to `registry.fallback`."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from shepherd.cli.paths import LocalPath
from shepherd.cli.progress import Meter, meter, transfer
from shepherd.cli.remote import checked, complete_version, remote_fail_fast
from shepherd.cli.terminal import count, examples, one_line, say, size
from shepherd.client import Client
from shepherd.client.streams import parse_events
from shepherd.config import load_settings
from shepherd.errors import ConfigError, ShepherdError
from shepherd.images.mirror import Need, OnEvent, Outcome, Progress, copy_all, named_version, open_mirror


@click.command(
    epilog=examples("shepherd mirror hello:1", "shepherd mirror", "shepherd mirror hello:1 -c shepherd.yaml")
)
@click.argument(
    "versions",
    nargs=-1,
    metavar="[NAME:VERSION]...",
    callback=checked(named_version),
    shell_complete=complete_version,
)
@click.option(
    "-c",
    "--config",
    type=LocalPath(path_type=Path),
    help="Copy the named versions from here, between this config's registries, with no node.",
)
@remote_fail_fast
def mirror(client: Client, versions: tuple[str, ...], config: Path | None) -> None:
    """Have the node copy versions to its `registry.fallback`, digests and all.

    With none named, it copies every image that is deployed or that a rollback could return to.
    """
    outcomes: list[Outcome] = []
    with ExitStack() as screen:
        shown: Meter | None = None

        def on_event(event: Progress | Outcome) -> None:
            nonlocal shown
            if isinstance(event, Progress):
                shown = shown or screen.enter_context(meter())
                transfer(shown, f"Mirroring {event.name}")(event.done, event.total)
            else:
                shown = None
                screen.close()  # A bar would overwrite the line.
                outcomes.append(event)
                _show(event)

        if config and versions:
            asyncio.run(_copy_here(config, versions, on_event))
        else:
            _have_node_copy(client, versions, on_event)
    if not outcomes:
        say("Nothing is deployed. To copy a version all the same, name it.")
    elif failed := sum(outcome.state == "failed" for outcome in outcomes):
        raise ShepherdError(f"{count(failed, 'image')} could not be mirrored.")


async def _copy_here(config: Path, versions: Sequence[str], on_event: OnEvent) -> None:
    registry = load_settings(config).registry
    if registry is None or registry.fallback is None:
        raise ConfigError(f"{config} has no `registry.fallback` to copy to. Add one, with its `url`.")
    async with open_mirror(registry, registry.fallback) as copier:
        await copy_all(copier, dict.fromkeys(map(named_version, versions), Need.REQUIRED), on_event)


def _have_node_copy(client: Client, versions: Sequence[str], on_event: OnEvent) -> None:
    with client.request(
        "POST", "/v1/mirrors", {"versions": ",".join(versions) or None}, stream=True
    ) as reply:
        for _, event in parse_events(reply.chunks()):
            if event and event.kind == "end":
                return
            if event:
                on_event(Outcome(**event.data) if event.kind == "image" else Progress(**event.data))
    raise ShepherdError("The node's answer ended early. Run the command again, and it resumes.")


def _show(outcome: Outcome) -> None:
    if outcome.state == "failed":
        say(f"{outcome.name} failed. {outcome.detail}", "red")
    elif outcome.state == "skipped":
        say(f"{outcome.name} is left out. {outcome.detail}", "yellow")
    else:
        how = f"copied, {size(outcome.sent)} sent" if outcome.state == "copied" else "already there"
        click.echo(one_line(f"{outcome.name} {outcome.digest} {how}"))
