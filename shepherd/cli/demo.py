"""`shepherd demo`: a node, two versions of a small model, and a few jobs over HTTP."""

import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import aiohttp
import click
import uvloop

from shepherd import examples
from shepherd.cli import terminal
from shepherd.cli.serve import catch_signals, obey_signals
from shepherd.config.settings import PoolSettings, PoolType, Settings
from shepherd.errors import ShepherdError
from shepherd.node import open_node

_SENTENCES = (
    "Can I open a bank account here?",
    "Der Zug nach Hamburg hat heute zwanzig Minuten Verspätung.",
    "Nous cherchons un petit restaurant près de la gare.",
)


@click.command(epilog=terminal.examples("shepherd demo", "shepherd demo --serve --port 5000"))
@click.option("--serve", is_flag=True, help="Stay up afterwards, for requests of your own.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port.  [default: any free one]")
def demo(serve: bool, port: int | None) -> None:
    """Run real jobs through two versions of a language identifier. Needs no Docker, GPU or download."""
    with tempfile.TemporaryDirectory(prefix="shepherd-demo-") as temporary:
        folder = Path(temporary)
        shutil.copytree(examples.FOLDER / "language", folder / "models" / "language")
        pool = PoolSettings("cpu", PoolType.BARE, models_dir=folder / "models")
        uvloop.run(_demo(Settings("demo", folder / "data", (pool,), port=port or 0), serve))


async def _demo(settings: Settings, serve: bool) -> None:
    signals = catch_signals()
    async with open_node(settings, lambda: settings) as node:
        click.echo(f"Shepherd is listening on {node.url}, with one sheep and two versions of `language`.")
        click.echo("Version 1 counts single letters, and is easily fooled. Version 2 counts runs of them.")
        async with aiohttp.ClientSession(node.url, timeout=aiohttp.ClientTimeout(120)) as http:
            for model in ("language:1", "language:2"):
                await _show(http, model, _SENTENCES)
            await _show(http, "language:1", _SENTENCES[1:2])
        if serve:
            _suggest(node.url)
            await obey_signals(node, signals)
        else:
            click.echo("\nTo see the dashboard and send jobs of your own, run `shepherd demo --serve`.")
            if sys.prefix != sys.base_prefix and not shutil.which("shepherd"):  # As after `make demo`.
                click.echo(f"First put it on your path: source {shlex.quote(f'{sys.prefix}/bin/activate')}")


async def _show(http: aiohttp.ClientSession, model: str, sentences: tuple[str, ...]) -> None:
    before = await _sheep(http)
    click.secho(f"\nPOST /v1/predict?model={model}", bold=True)
    for sentence in sentences:
        began = time.perf_counter()
        async with http.post("/v1/predict", params={"model": model}, data=sentence) as reply:
            result = await reply.json()
        if reply.status != 200:
            raise ShepherdError(f"The demo's job failed: {result['detail']}")
        took = 1000 * (time.perf_counter() - began)
        click.echo(f"  {sentence:<60} {result['language']:<8} {result['confidence']:>4.0%} {took:>7.1f} ms")
    after = await _sheep(http)
    what = (
        f"swapped {before['model']} for {after['model']}" if before["model"] else f"loaded {after['model']}"
    )
    how = "a cold start" if after["loads"] > before["loads"] else "woken from parking, with no load"
    click.secho(f"  {after['id']} {what} ({how})", fg="green")


async def _sheep(http: aiohttp.ClientSession) -> Any:
    async with http.get("/v1/sheep") as reply:
        return (await reply.json())["sheep"][0]


def _suggest(url: str) -> None:
    click.secho(
        f"\nWatch {url}/ in a browser, and try these in another terminal. Ctrl-C stops the node.", bold=True
    )
    click.echo(f"  export SHEPHERD_URL={url}")
    click.echo("  shepherd submit language --text 'Wo ist der Bahnhof?'")
    click.echo("  shepherd deploy language:1")
    click.echo("  shepherd status")
    click.secho("\nOr over HTTP:", bold=True)
    for command in (
        ["-d", "Wo ist der Bahnhof?", f"{url}/v1/predict?model=language:2"],
        ["-d", "The weather is fine today.", f"{url}/v1/jobs?model=language:1&id=first"],
        [f"{url}/v1/jobs/first/result?wait=10"],
        [f"{url}/v1/models"],
        [f"{url}/v1/sheep"],
    ):
        click.echo(f"  {shlex.join(['curl', *command])}")
