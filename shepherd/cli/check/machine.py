"""Checks of this machine: its GPUs, its port, and the files that a config names. They change nothing."""

import errno
import logging
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

from shepherd.catalog import folders
from shepherd.cli.check.findings import Finding
from shepherd.cli.terminal import count, size
from shepherd.client import Client
from shepherd.config.settings import GiB, PoolSettings, Settings
from shepherd.errors import BrokenVersion, ShepherdError
from shepherd.jobs import Pin
from shepherd.sheep import layout
from shepherd.sheep.runners.secrets import read_secrets
from shepherd.sheep.slots import Slot

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
NODE_FOUND = "A node is running"
_TO_ANSWER = 3.0


def sheep(settings: Settings) -> tuple[list[Slot], list[Finding]]:
    """Raises `ConfigError` if two names turn out to be one GPU."""
    with _warnings_of(layout.logger) as warnings:
        gpus = layout.discover_gpus()
        if not any(map(has_gpus, settings.pools)):
            warnings.clear()  # It needs no driver.
        flock = layout.lay_out(settings.pools, gpus)
    return flock, list(_about_sheep(settings, flock, gpus, warnings))


def _about_sheep(
    settings: Settings, flock: list[Slot], gpus: list[layout.Gpu], warnings: list[logging.LogRecord]
) -> Iterator[Finding]:
    for pool in settings.pools:
        names = [slot.id for slot in flock if slot.pool == pool]
        listed = ", ".join(names) if len(names) <= 8 else f"{names[0]} to {names[-1]}"
        kind = "bare and docker" if pool.also_bare else pool.type
        if names:
            yield Finding("pools", "ok", f"{pool.name} has {len(names)} {kind} sheep: {listed}.")
    for gpu in gpus:
        memory = f", {size(gpu.memory)}" if gpu.memory else ""
        verb, hidden = "has the slice" if gpu.card else "is", ", hidden by CUDA_VISIBLE_DEVICES" * gpu.hidden
        yield Finding("GPUs", "ok", f"{gpu.index} {verb} {gpu.name}{memory}, {gpu.uuid}{hidden}.")
    local = [pool for pool in settings.pools if not pool.pods]
    if local and not any(map(has_gpus, local)) and not all(gpu.hidden for gpu in gpus):
        yield Finding("GPUs", "warning", "No pool has `gpus`, so no model sees one. Give a pool `gpus: all`.")
    advice = " Compare with `nvidia-smi -L`." if gpus else ""
    yield from (Finding("GPUs", "warning", f"{warning.getMessage()}.{advice}") for warning in warnings)

    for key in settings.models.written if flock and not settings.database else ():
        name, _, version = key.partition(":")
        if not version and any(each != "latest" for each in settings.models.entries.get(name, ())):
            continue  # It only holds defaults for its entries.
        if key == "*" and settings.models.entries:
            continue
        refusals = [slot.refusal(settings.models.settings_for(name, version), Pin()) for slot in flock]
        if all(refusals):
            causes = "; ".join(dict.fromkeys(filter(None, refusals)))
            yield Finding(
                "models", "warning", f"No sheep can run `{key}`: {causes}. Change `models`, or a pool."
            )
    reserved = sum(rule.get("reserved", 0) for key, rule in settings.models.written.items() if key != "*")
    if 0 < len(flock) <= reserved and not settings.database:
        detail = "`reserved` takes every sheep, so other models would never run. Use `min_warm` instead."
        yield Finding("models", "warning", detail)


def has_gpus(pool: PoolSettings) -> bool:
    return bool(pool.gpus or (pool.classic and pool.classic.devices))


def address(settings: Settings) -> Iterator[Finding]:
    host, port = settings.host, settings.port
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            # Bound like this, and not listening, it is in the way of no node that starts meanwhile.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            yield Finding(
                "listen", "failed", f"{host}:{port} cannot be used: {error.strerror}. Change `listen`."
            )
        elif _is_node(_LOOPBACK.get(host, host), port):
            yield Finding("listen", "ok", f"{NODE_FOUND} on {host}:{port}.")
        else:
            yield Finding(
                "listen", "warning", f"Another program has {host}:{port}. Stop it, or change `listen`."
            )
    else:
        yield Finding("listen", "ok", f"{host}:{port} is free.")


def files(settings: Settings) -> Iterator[Finding]:
    yield _data_root(settings.data_root)
    for folder in dict.fromkeys(pool.models_dir for pool in settings.pools if pool.models_dir):
        if os.path.lexists(folder) or not settings.models.entries:
            yield from _models_dir(folder)
    rules = settings.models.written.values()
    for name, file in dict.fromkeys(item for rule in rules for item in rule.get("secrets", {}).items()):
        yield _secret(name, file)
    for source in dict.fromkeys(mount.source for rule in rules for mount in rule.get("mounts", ())):
        if os.path.exists(source):  # noqa: PTH110 (`Path.exists` raises without permission)
            yield Finding("mounts", "ok", f"{source} exists.")
        else:
            advice = "Make it, unless the engine runs on another file system, and has it there."
            yield Finding("mounts", "warning", f"There is no {source} here. {advice}")


def _data_root(root: Path) -> Finding:
    nearest = next(path for path in (root, *root.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(bytes(4096))
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        advice = "Let this user write there, or change `data_root`."
        return Finding("data root", "failed", f"{root} cannot be written: {error.strerror}. {advice}")
    state = f"{root} {'is writable' if nearest == root else 'can be made'}"
    if free < GiB:
        advice = "Free some space, shorten `retention`, or change `data_root`."
        return Finding("data root", "warning", f"{state}, but only {size(free)} is free. {advice}")
    return Finding("data root", "ok", f"{state}, with {size(free)} free.")


def _models_dir(folder: Path) -> Iterator[Finding]:
    start = f"Start a model with `shepherd init {folder}/hello/1`, or change `models_dir`."
    try:
        children = list(folder.iterdir())
    except FileNotFoundError:
        yield Finding("models_dir", "warning", f"There is no folder {folder} yet. {start}")
        return
    except OSError as error:
        advice = "Let this user read it, or change `models_dir`."
        yield Finding("models_dir", "failed", f"{folder} cannot be read: {error.strerror}. {advice}")
        return
    versions = {model: folders.versions(folder, model) for model in folders.models(folder)}
    if versions:
        found = f"{count(len(versions), 'model')} in {count(sum(map(len, versions.values())), 'version')}"
        yield Finding("models_dir", "ok", f"{folder} has {found}.")
    else:
        yield Finding("models_dir", "warning", f"{folder} has no NAME/VERSION/model.py. {start}")
    for child in sorted(children):
        if os.path.isfile(child / "model.py"):  # noqa: PTH113 (as above)
            yield Finding(
                "models_dir", "warning", f"{child}/model.py has no version. Move it into {child}/1."
            )
    places = [folder / model / version for model, found in versions.items() for version in found]
    if (classic := [place for place in places if not (place / "model.py").exists()]) and not shutil.which(
        "shepherd-runner"
    ):
        advice = "Install the classic package in an environment of its own, and add its bin/ to PATH."
        yield Finding(
            "models_dir", "warning", f"{classic[0]} is classic, and there is no `shepherd-runner`. {advice}"
        )
    for model, version in sorted((name, each) for name, found in versions.items() for each in found):
        if mistake := _syntax_error(folder / model / version / "model.py"):
            yield Finding(
                "models_dir", "warning", f"{model}:{version} will not load until this is mended: {mistake}"
            )


def _syntax_error(file: Path) -> str | None:
    try:
        compile(file.read_bytes(), file, "exec", dont_inherit=True)
    except FileNotFoundError:  # A classic folder has none.
        return None
    except SyntaxError as error:
        return f"{file}, line {error.lineno}: {error.msg}."
    except (OSError, ValueError) as error:
        return f"{error}."
    return None


def _secret(name: str, file: Path) -> Finding:
    try:
        value = read_secrets([(name, file)])[name]
    except BrokenVersion as error:
        return Finding("secrets", "failed", f"{error} Put its value there, for this user to read.")
    if not value:
        return Finding("secrets", "warning", f"{file} is empty. Put the value of {name} there.")
    return Finding("secrets", "ok", f"{name} can be read from {file}.")


def _is_node(host: str, port: int) -> bool:
    try:
        with Client(
            f"http://{f'[{host}]' if ':' in host else host}:{port}", "", patience=0, timeout=_TO_ANSWER
        ) as client:
            return bool(client.request("GET", "/healthz").json("status")["status"] == "alive")
    except ShepherdError:
        return False


@contextmanager
def _warnings_of(logger: logging.Logger) -> Iterator[list[logging.LogRecord]]:
    handler = BufferingHandler(capacity=10_000)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
