"""A classic config, which has `sheep` in place of `pools`. Each sheep becomes a pool of its own."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shepherd.config.document import Blank
from shepherd.config.fields import Choice, Flag, Value, Values
from shepherd.config.mistakes import Mistakes
from shepherd.config.names import anchored, is_loopback, parse_path
from shepherd.config.schema import Schema
from shepherd.config.settings import ClassicSheep, PoolSettings, PoolType
from shepherd.config.units import parse_count
from shepherd.config.variables import expand

EVERYWHERE = "0.0.0.0"

_GPU = re.compile(r"/dev/nvidia([0-9]{1,4})")
_LEVELS = {"notset": "debug", "warn": "warning", "critical": "error", "fatal": "error"}


class SheepSchema(Schema):
    type = Choice(PoolType.BARE, PoolType.DOCKER)
    port = Value(parse_count, least=1, most=65535)
    devices = Values(Value())
    autoremove_containers = Flag()
    working_directory = Value(parse_path)
    stdout_file = Value(parse_path)
    stderr_file = Value(parse_path)


def modernised(document: Mapping[str, Any], mistakes: Mistakes) -> dict[str, Any]:
    """All but `sheep`, as a native config would write it."""
    native = {key: value for key, value in document.items() if key != "sheep"}
    if "pools" in native:
        mistakes.add("sheep", "cannot go with `pools`; keep one of the two")
    for name in ("storage", "registry", "logging"):
        if isinstance(native.get(name), dict):
            native[name] = section = _filled(native[name])
            if isinstance(section.get("url"), str):
                section["url"] = _with_scheme(section["url"])
            if isinstance(level := section.get("level"), str):
                section["level"] = _LEVELS.get(level.lower(), level)
    return native


def read_sheep(section: Any, folder: Path, mistakes: Mistakes) -> tuple[PoolSettings, ...]:
    if not isinstance(section, dict) or not section:
        mistakes.add("sheep", "expected each sheep's id below it, and below that keys such as `type: docker`")
        return ()
    pools = []
    ports: dict[int, str] = {}
    for name, written in section.items():
        where = f"sheep.{name}"
        if not 0 < len(name) <= 128 or not name.isprintable() or "/" in name:
            mistakes.add("sheep", "an id takes 1 to 128 characters, on one line and with no `/`")
        elif not isinstance(written, dict):
            mistakes.add(where, "expected the sheep's keys below it, such as `type: docker`")
        else:
            written = _filled(written)
            values = SheepSchema.parse(written, where, mistakes)
            if "type" not in written:
                mistakes.add(f"{where}.type", "is required: `bare` or `docker`")
            if values.get("type") == PoolType.BARE and "working_directory" not in written:
                mistakes.add(f"{where}.working_directory", "is required: the folder with NAME/VERSION/ in it")
            if "port" in values and (other := ports.setdefault(values["port"], where)) != where:
                mistakes.add(f"{where}.port", f"is the same as in {other}; each sheep needs its own")
            pools.append(_pool(name, values, folder))
    return tuple(pools)


def _pool(name: str, values: Mapping[str, Any], folder: Path) -> PoolSettings:
    kind = PoolType(values.get("type", PoolType.DOCKER))
    paths = {key: anchored(value, folder) for key, value in values.items() if isinstance(value, Path)}
    numbers = [int(match[1]) for device in values.get("devices", ()) if (match := _GPU.fullmatch(device))]
    sheep = ClassicSheep(
        port=values.get("port"),
        devices=tuple(dict.fromkeys(numbers)),
        keep_containers=values.get("autoremove_containers") is False,
        stdout_file=paths.get("stdout_file"),
        stderr_file=paths.get("stderr_file"),
    )
    models_dir = paths.get("working_directory", folder) if kind is PoolType.BARE else None
    gpus = (tuple(f"/dev/nvidia{number}" for number in sheep.devices),) if sheep.devices else ()
    return PoolSettings(name, kind, gpus, models_dir=models_dir, classic=sheep)


def _filled(section: Mapping[str, Any]) -> dict[str, Any]:
    """The old tool took a key with no value for one that is not there."""
    return {key: value for key, value in section.items() if not isinstance(value, Blank)}


def _with_scheme(written: str) -> str:
    """Plain HTTP on this machine, and HTTPS anywhere else."""
    with suppress(ValueError):  # The schema reports it.
        if "://" not in (url := expand(written)):
            host = urlsplit(f"//{url}").hostname or ""
            return f"{'http' if is_loopback(host) or host == EVERYWHERE else 'https'}://{written}"
    return written
