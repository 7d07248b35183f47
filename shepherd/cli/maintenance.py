"""`shepherd drain` and `resume`."""

import time

import click

from shepherd.cli.progress import meter
from shepherd.cli.remote import complete_sheep, json_option, remote
from shepherd.cli.status import shown_state
from shepherd.cli.terminal import examples, one_line, print_json
from shepherd.client import Client, SheepInfo

_names = click.argument("names", metavar="SHEEP...", nargs=-1, required=True, shell_complete=complete_sheep)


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
        while wait and (busy := [sheep for sheep in flock if shown_state(sheep) == "draining"]):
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
        state = shown_state(sheep)
        words = state if sheep["state"] == "draining" else f"back in service, and {state}"
        click.echo(one_line(f"{sheep['id']} is {words}"))
