"""From a file and the command line's overrides to `Settings`."""

import math
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shepherd.config import schema
from shepherd.config.auth import check_storage, read_references, read_tokens
from shepherd.config.classic import EVERYWHERE, modernised, read_sheep
from shepherd.config.document import read_document
from shepherd.config.mistakes import Mistakes
from shepherd.config.models import read_models
from shepherd.config.names import anchored, is_loopback, parse_host
from shepherd.config.pools import DEFAULT_POOLS, read_pools
from shepherd.config.settings import Limits, RegistrySettings, S3Settings, Settings, WebhookSettings
from shepherd.config.variables import variables_in
from shepherd.names import quoted


def load_settings(
    path: Path | None, *, host: str | None = None, port: int | None = None, classic_start: bool = False
) -> Settings:
    """Read the config, or take the defaults. A `ConfigError` has one line for each mistake."""
    mistakes = Mistakes(str(path or "the default config"))
    document = read_document(path, mistakes) if path else {}
    classic = "sheep" in document
    folder = path.parent.resolve() if path and not classic else Path.cwd()
    sheep = read_sheep(document["sheep"], folder, mistakes) if classic else ()
    document = modernised(document, mistakes) if classic else document
    top = schema.FileSchema.parse(document, "", mistakes)

    if classic_start:
        top.setdefault("listen", (EVERYWHERE, Settings.port))
    host, port = _address(top, host, port, mistakes, may_be_reached="auth" in document or classic_start)
    s3, inline_below = _storage(top.get("storage", {}), mistakes)
    registry = _registry(top.get("registry", {}), mistakes)
    pools = dict.fromkeys(pool.name for pool in sheep) if classic else top.get("pools", DEFAULT_POOLS)
    _check_sharing(document, top, mistakes)
    # A model may name the pools of other nodes; and unreadable `pools` are nothing to check against.
    pool_names = () if "database" in document or ("pools" in document and "pools" not in top) else pools
    auth = top.get("auth", {})
    retention = top.get("retention", Settings.retention)
    scheduler = schema.SchedulerSchema.parse(top.get("scheduler", {}), "scheduler", mistakes)
    gateway = schema.GatewaySchema.parse(top.get("gateway", {}), "gateway", mistakes)
    logging = schema.LoggingSchema.parse(top.get("logging", {}), "logging", mistakes)
    references = read_references(top.get("references", {}), "references", mistakes)
    check_storage(references, s3, mistakes)
    settings = Settings(
        node=top.get("node") or socket.gethostname(),
        data_root=anchored(top.get("data_root", Path("shepherd-data")), folder),
        pools=sheep if classic else read_pools(pools, folder, mistakes),
        host=host,
        port=port,
        tokens=() if auth == "none" else read_tokens(auth, mistakes),
        open_to_all=auth == "none",
        database=top.get("database"),
        s3=s3,
        inline_below=inline_below,
        registry=registry,
        models=read_models(
            top.get("models", {}), pool_names, folder, mistakes, privileges=top.get("allow_privileged", False)
        ),
        max_wait=scheduler.get("max_wait", Settings.max_wait),
        limits=Limits(**schema.LimitsSchema.parse(top.get("limits", {}), "limits", mistakes)),
        lease=top.get("lease", Settings.lease),
        shutdown_grace=top.get("shutdown_grace", Settings.shutdown_grace),
        shutdown_delay=top.get("shutdown_delay", Settings.shutdown_delay),
        retention=None if retention == math.inf else retention,
        gateway_retention=gateway.get("retention", Settings.gateway_retention),
        webhooks=_webhooks(top.get("webhooks", {}), mistakes),
        references=references,
        log_level=logging.get("level", Settings.log_level),
        log_format=logging.get("format", Settings.log_format),
        classic=classic,
        classic_start=classic_start,
        secret_variables=_secret_variables(document, top),
    )
    mistakes.raise_any()
    return settings


def _address(
    top: Mapping[str, Any], host: str | None, port: int | None, mistakes: Mistakes, *, may_be_reached: bool
) -> tuple[str, int]:
    written_host, written_port = top.get("listen", (Settings.host, Settings.port))
    where = "listen" if host is None else "--host"
    try:
        host = written_host if host is None else parse_host(host)
    except ValueError as error:
        mistakes.add(where, f"{quoted(host or '')} is not valid: {error}")
        host = Settings.host
    if not is_loopback(host) and not may_be_reached:
        mistakes.add(
            where,
            f"{host} is not a loopback address, so anyone who can reach it could run and read jobs; "
            "listen on 127.0.0.1, add `auth.tokens`, or allow it with `auth: none` in the config file",
        )
    if port is not None and not 0 <= port <= 65535:
        mistakes.add("--port", f"{port} is not valid: expected a whole number from 0 to 65535")
    return host, written_port if port is None else port


def _check_sharing(document: Mapping[str, Any], top: Mapping[str, Any], mistakes: Mistakes) -> None:
    if "database" in top and "url" not in top.get("storage", {}):
        mistakes.add(
            "database",
            "PostgreSQL needs S3 storage, since other nodes cannot read this one's folder; "
            "add `storage.url`, or remove `database`",
        )
    if top.get("pools") == {} and "database" not in document:
        mistakes.add(
            "pools",
            "is empty, which only a front end with a `database` may be; "
            "declare a pool, or remove the key for one bare sheep",
        )


def _storage(written: Mapping[str, Any], mistakes: Mistakes) -> tuple[S3Settings | None, int]:
    values = schema.StorageSchema.parse(written, "storage", mistakes)
    inline_below = values.pop("inline_below", 0 if "url" in written else Settings.inline_below)
    _check_service(written, values, "storage", ("access_key", "secret_key"), mistakes)
    if "credentials" in written and "access_key" in written:
        mistakes.add("storage.credentials", "takes the place of `access_key` and `secret_key`; keep one kind")
    return S3Settings(**values) if "url" in values else None, inline_below


def _registry(
    written: Mapping[str, Any], mistakes: Mistakes, where: str = "registry"
) -> RegistrySettings | None:
    values = schema.RegistrySchema.parse(written, where, mistakes)
    _check_service(written, values, where, ("username", "password"), mistakes)
    if "fallback" in values and where != "registry":
        mistakes.add(f"{where}.fallback", "a fallback has no fallback of its own; remove it")
    elif "fallback" in values:
        values["fallback"] = _registry(values["fallback"], mistakes, "registry.fallback")
    return RegistrySettings(**values) if "url" in values else None


def _webhooks(written: Mapping[str, Any], mistakes: Mistakes) -> WebhookSettings:
    values = schema.WebhooksSchema.parse(written, "webhooks", mistakes)
    if values.get("allow") and "secret" not in written:
        mistakes.add("webhooks.secret", "is required with `allow`; make one with `openssl rand -base64 32`")
    return WebhookSettings(values.get("allow", ()), values.get("secret", b""))


def _check_service(
    written: Mapping[str, Any],
    values: Mapping[str, Any],
    where: str,
    credentials: tuple[str, str],
    mistakes: Mistakes,
) -> None:
    if values and "url" not in written:
        mistakes.add(f"{where}.url", f"is required with {', '.join(f'`{key}`' for key in values)}")
    for given, other in (credentials, credentials[::-1]):
        if given in written and other not in written:
            mistakes.add(f"{where}.{other}", f"is required with `{given}`")


def _secret_variables(document: Mapping[str, Any], top: Mapping[str, Any]) -> frozenset[str]:
    names = {"SHEPHERD_TOKEN"}
    for section, key in (("storage", "access_key"), ("storage", "secret_key"), ("registry", "password")):
        names |= variables_in(str(top.get(section, {}).get(key, "")))
    if "credentials" in top.get("storage", {}):
        names |= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}
        names |= {"AWS_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_CONTAINER_AUTHORIZATION_TOKEN"}
    names |= variables_in(str(top.get("webhooks", {}).get("secret", "")))
    if isinstance(fallback := top.get("registry", {}).get("fallback"), dict):
        names |= variables_in(str(fallback.get("password", "")))
    if "database" in top:
        names |= variables_in(document["database"]) | {"PGPASSWORD"}
    if isinstance(auth := top.get("auth"), dict) and isinstance(tokens := auth.get("tokens"), list):
        for entry in tokens:
            names |= variables_in(str(entry.get("token", ""))) if isinstance(entry, dict) else set()
    return frozenset(names)
