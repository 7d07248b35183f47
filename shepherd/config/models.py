"""The `models` section, and the rules that span its keys."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shepherd.config.document import Blank
from shepherd.config.mistakes import Mistakes, nearest
from shepherd.config.names import anchored
from shepherd.config.schema import ModelSchema
from shepherd.config.servers import HTTP_KEYS
from shepherd.config.settings import TASK_KEYS, Mode, ModelRules
from shepherd.errors import Malformed
from shepherd.names import check_model, check_version, quoted

_MODE_KEYS = {Mode.TASK: (TASK_KEYS, "tasks"), Mode.HTTP: (HTTP_KEYS, "HTTP servers")}
_NEEDS = (("sleep", "wake"), ("wake", "sleep"), ("ready_if", "ready"), ("broken_if", "ready"))


def read_models(
    section: Mapping[str, Any], pools: Collection[str], folder: Path, mistakes: Mistakes, *, privileges: bool
) -> ModelRules:
    rules: dict[str, dict[str, Any]] = {}
    for key, written in section.items():
        where = f"models.{key}"
        _check_name(key, where, mistakes)
        if isinstance(written, Blank):
            rules[key] = {}
            continue
        if not isinstance(written, dict):
            mistakes.add(where, "expected the model's keys below it, such as `timeout: 10m`")
            continue
        rule = ModelSchema.parse(written, where, mistakes)
        if ":" in key and "max_concurrency" in rule:
            cause = f"counts all of a model's versions; put it under {quoted(key.partition(':')[0])}"
            mistakes.add(f"{where}.max_concurrency", cause)
        if "pools" in rule:
            _check_pools(rule["pools"], pools, f"{where}.pools", mistakes)
        if mounts := rule.get("mounts"):
            rule["mounts"] = tuple(replace(mount, source=anchored(mount.source, folder)) for mount in mounts)
            for target, count in Counter(mount.target for mount in mounts).items():
                if count > 1:
                    mistakes.add(f"{where}.mounts", f"{quoted(target)} is mounted twice; keep one")
        if secrets := rule.get("secrets"):
            rule["secrets"] = {name: anchored(file, folder) for name, file in secrets.items()}
        if "mode" in rule:
            rule["mode"] = Mode(rule["mode"])
        for name in ("privileged", "capabilities", "devices"):
            if rule.get(name) and not privileges:
                cause = "lets a container reach into the machine; allow that with `allow_privileged: true`"
                mistakes.add(f"{where}.{name}", cause)
        rules[key] = rule
    models = ModelRules(rules, folder)
    _check_warmth(models, mistakes)
    _check_mode_keys(models, mistakes)
    _check_servers(models, mistakes)
    _check_preprocessing(models, mistakes)
    return models


def _check_name(key: str, where: str, mistakes: Mistakes) -> None:
    if key == "*":
        return
    model, colon, version = key.partition(":")
    try:
        check_model(model)
        if colon:
            check_version(version)
    except Malformed as error:
        mistakes.add(where, f'{error} A key here is "*", NAME or NAME:VERSION.')


def _check_pools(named: Collection[str], pools: Collection[str], where: str, mistakes: Mistakes) -> None:
    if not named:
        mistakes.add(where, "is empty, so nothing could run the model; name a pool, or remove the key")
    for pool in named:
        if pools and pool not in pools:
            mistakes.add(where, f"there is no pool {quoted(pool)}; {nearest(pool, pools)}")


def _check_warmth(models: ModelRules, mistakes: Mistakes) -> None:
    for key, rule in models.written.items():
        model, _, version = key.partition(":")
        settings = models.settings_for(model, version)
        limit = settings.max_concurrency
        for wish, count in (("min_warm", settings.min_warm), ("reserved", settings.reserved)):
            blamed = next((name for name in (wish, "max_concurrency") if name in rule), None)
            if blamed and limit is not None and count > limit:
                cause = f"`{wish}` ({count}) cannot be above `max_concurrency` ({limit})"
                mistakes.add(f"models.{key}.{blamed}", cause)


def _check_mode_keys(models: ModelRules, mistakes: Mistakes) -> None:
    """A rule may hold a mode's keys for the narrower rules below it that have that mode."""
    modes: dict[str, set[Mode]] = {}
    for key in models.written:
        model, _, version = key.partition(":")
        for wider in ("*", model, key):
            modes.setdefault(wider, set()).add(models.settings_for(model, version).mode)
    for key, rule in models.written.items():
        for name in rule:
            owners = [mode for mode, (keys, _) in _MODE_KEYS.items() if name in keys]
            if owners and modes[key].isdisjoint(owners):
                kinds = " and ".join(_MODE_KEYS[mode][1] for mode in owners)
                mends = " or ".join(f"`mode: {mode}`" for mode in owners)
                mistakes.add(f"models.{key}.{name}", f"is only for {kinds}; add {mends}, or remove it")


def _check_servers(models: ModelRules, mistakes: Mistakes) -> None:
    for key, rule in models.written.items():
        if not (http := models.settings_for(*key.partition(":")[::2]).http):
            continue
        for name, needed in _NEEDS:
            if rule.get(name) and not getattr(http, needed):
                mistakes.add(f"models.{key}.{name}", f"needs `{needed}` too; add that, or remove it")
        for name, paths in (("path", [http.path]), ("paths", http.paths)):
            if name in rule and any(map(http.is_reserved, paths)):
                mistakes.add(f"models.{key}.{name}", "names `sleep` or `wake`, which no job may reach")
    for model, versions in models.entries.items():
        for version, entry in versions.items():
            if entry.http and (port := entry.http.own_port):
                key = f"{model}:{version}" if f"{model}:{version}" in models.written else model
                cause = f"Shepherd gives a process a free port; write `{{port}}` in place of {port}"
                mistakes.add(f"models.{key}.command", cause)


def _check_preprocessing(models: ModelRules, mistakes: Mistakes) -> None:
    """What an alias stands for is not known here, so a circle through one is refused on submission."""
    for key in (key for key, rule in models.written.items() if "preprocess" in rule):
        seen = [key.partition(":")[::2]]
        while first := models.settings_for(*seen[-1]).preprocess:
            if (step := (first.model, first.version or "")) in seen:
                mistakes.add(f"models.{key}.preprocess", f"goes in a circle through {quoted(first.model)}")
                break
            seen.append(step)
