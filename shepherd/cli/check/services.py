"""Checks of what a node talks to. Each has the deadline that a node's own calls have."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import Any

from shepherd.cli.check.findings import Finding
from shepherd.cli.check.machine import has_gpus
from shepherd.cli.terminal import count
from shepherd.config.settings import Mode, PoolType, RegistrySettings, Settings
from shepherd.errors import BrokenVersion, ConfigError, NotFound, ShepherdError, Unavailable
from shepherd.images import LOOKUP_TIMEOUT, Engine
from shepherd.images.registry import Registry
from shepherd.images.registry_client import RegistryClient, open_session
from shepherd.ledger.database import Connection
from shepherd.ledger.schema import MIGRATIONS
from shepherd.ledger.sqlite import SQLite
from shepherd.node.data_root import DataRoot
from shepherd.references import References
from shepherd.sheep.launchers.container_options import REMAPPED_FILES, as_node_user, has_option
from shepherd.sheep.launchers.host_paths import HostPaths
from shepherd.storage import open_objects, open_store


async def database(settings: Settings) -> list[Finding]:
    """It only reads: opening the ledger as a node does would migrate it, and take a running node's jobs."""
    try:
        return [await asyncio.to_thread(_postgres if settings.database else _sqlite, settings)]
    except (ShepherdError, OSError) as error:
        advice = ""
        if settings.database and not isinstance(error, ConfigError):
            refused = getattr(error, "code", None) == "database_refused"
            what = "the user, the password and the name" if refused else "that it runs, and the address"
            advice = f" Check {what} in `database`."
        return [Finding("database", "failed", f"{error}{advice}")]


async def storage(settings: Settings) -> list[Finding]:
    folder = DataRoot(settings.data_root).files
    if settings.s3 is None:
        return [Finding("storage", "ok", f"Files are kept in {folder}.")]
    try:
        # No ledger has this prefix, so no node sees the object that comes and goes.
        async with open_store(settings.s3, folder, f"check-{secrets.token_hex(8)}") as store:
            await store.check()
            async with aclosing(store.folders()) as pages:
                await anext(pages, None)
    except ShepherdError as error:
        advice = "" if "Check" in str(error) else " Check that it runs, and `storage`."
        return [Finding("storage", "failed", f"{error}{advice}")]
    return [Finding("storage", "ok", f"The bucket `{settings.s3.bucket}` can be written and listed.")]


async def references(settings: Settings) -> list[Finding]:
    """Nothing is written, since nothing in a user's bucket is ever deleted."""
    allowed, problems = settings.references, list(_beyond_the_node(settings))
    if settings.s3 is None or not any(allowed):
        return [Finding("references", "warning", problem) for problem in problems]
    async with open_objects(settings.s3) as objects:
        for prefix in dict.fromkeys(allowed.read + allowed.write):
            try:
                await objects.page(prefix, "")
            except NotFound as error:
                if prefix in allowed.read or "NoSuchBucket" in str(error):  # Keys may write, and not list.
                    problems.append(f"`{prefix}` cannot be listed: {error}")
            except Unavailable:
                return []  # The check of `storage` says why.
    findings = [Finding("references", "warning", problem) for problem in problems]
    return findings or [Finding("references", "ok", "Every bucket that it names is there.")]


def _beyond_the_node(settings: Settings) -> Iterator[str]:
    for token in settings.tokens:
        if token.references is None:
            continue
        for key, own, wider in zip(References._fields, token.references, settings.references, strict=True):
            for prefix in own:
                if not any(prefix.startswith(each) or each.startswith(prefix) for each in wider):
                    yield (
                        f"The token `{token.name}` cannot {key} `{prefix}`: a token only narrows what the "
                        f"node allows. Add it to the node's `references.{key}` too."
                    )


async def engine(settings: Settings) -> list[Finding]:
    pools = [pool for pool in settings.pools if pool.type is PoolType.DOCKER]
    if not pools:
        return []
    docker = Engine()
    try:
        info, paths = await docker.ask(lambda client: (client.info(), HostPaths.discover(client)))
    except ShepherdError as error:
        return [Finding("engine", "failed", str(error))]
    finally:
        await docker.close()
    runtimes = info.get("Runtimes") or {}
    findings = [Finding("engine", "ok", f"Docker {info.get('ServerVersion')} answers.")]
    modes = {rule.get("mode") for rule in settings.models.written.values()}
    foreign = bool(settings.classic or modes & {Mode.TASK, Mode.CLASSIC})
    findings += user_findings(info, os.getuid(), in_container=paths is not None, foreign=foreign)
    has_toolkit = "nvidia" in runtimes or shutil.which("nvidia-container-runtime-hook")
    if any(map(has_gpus, pools)) and not has_toolkit:
        advice = "Install the NVIDIA Container Toolkit, and restart Docker."
        findings.append(Finding("engine", "warning", f"Docker seems unable to give out GPUs. {advice}"))
    if any(pool.memory for pool in pools) and info.get("MemoryLimit") is False:
        advice = "Turn on the kernel's memory cgroup."
        findings.append(Finding("engine", "warning", f"Docker cannot enforce `memory`. {advice}"))
    for key, rule in settings.models.written.items():
        if (runtime := rule.get("runtime")) and runtime not in runtimes:
            detail = (
                f"`{key}` needs the runtime `{runtime}`. Install it, or choose among {', '.join(runtimes)}."
            )
            findings.append(Finding("engine", "failed", detail))
    return findings


def user_findings(info: dict[str, Any], uid: int, *, in_container: bool, foreign: bool) -> Iterator[Finding]:
    """For an engine whose user ids are not the host's. With `foreign`, there are tasks or classic runners."""
    try:
        as_node_user(info, uid, in_container=in_container)
    except BrokenVersion as error:
        yield Finding("engine", "warning" if foreign else "failed", str(error))
    if has_option(info, "userns") and uid != 0:
        yield Finding("engine", "failed" if foreign else "warning", REMAPPED_FILES)
    if has_option(info, "rootless") and not in_container:
        owner = None
        with suppress(OSError):
            owner = Path(info["DockerRootDir"]).stat().st_uid
        if owner != uid:
            detail = "Docker is rootless, and another user's, so its containers cannot open the node's files."
            yield Finding("engine", "failed", f"{detail} Run the node as that user.")


async def registries(settings: Settings) -> list[Finding]:
    if (first := settings.registry) is None:
        return []
    # Each by itself, or the fallback would hide the other's outage.
    both = {"registry": first, "registry.fallback": first.fallback}
    return await asyncio.gather(*(_registry(part, each) for part, each in both.items() if each))


async def _registry(part: str, registry: RegistrySettings) -> Finding:
    try:
        async with open_session() as session:
            images = Registry(Engine(), RegistryClient(registry, part, session), LOOKUP_TIMEOUT)
            await images.check()
            try:
                async with asyncio.timeout(LOOKUP_TIMEOUT):
                    models = await images.models()
            except (TimeoutError, Unavailable):
                detail = "Lists of models may lack some, and they still run by name."
                return Finding(
                    part, "warning", f"{images.name} is slow to give its catalog, or fails to. {detail}"
                )
    except ShepherdError as error:
        return Finding(part, "failed", str(error))
    listed = f", and lists {count(len(models), 'model')}" if models else ""
    return Finding(part, "ok", f"{images.name} grants access{listed}.")


def _sqlite(settings: Settings) -> Finding:
    def work(db: Connection) -> int:
        made = db.execute("SELECT count(*) FROM sqlite_master WHERE name = 'migrations'").fetchone()[0]
        return _format(db) if made else 0

    sqlite = SQLite(path := DataRoot(settings.data_root).ledger)
    if not path.exists():
        return _judge(f"SQLite in {path}", 0)
    with closing(sqlite.session()) as session:
        return _judge(f"SQLite in {path}", session.transact(work, False))


def _postgres(settings: Settings) -> Finding:
    from shepherd.ledger.postgres import PostgreSQL  # Importing psycopg would slow every other check.

    def work(db: Connection) -> Finding:
        version, standby, may_create, made = db.execute(
            "SELECT current_setting('server_version'), pg_is_in_recovery(), "
            "has_schema_privilege(current_schema(), 'CREATE'), to_regclass('migrations') IS NOT NULL"
        ).fetchone()
        name = f"PostgreSQL {version.split()[0]}"
        if standby:
            return Finding("database", "failed", f"{name} is a standby. Name the primary in `database`.")
        if not may_create:
            advice = "Make it the database's owner, or GRANT CREATE ON SCHEMA public to it."
            return Finding("database", "failed", f"{name} does not let this user make tables. {advice}")
        return _judge(name, _format(db) if made else 0)

    with closing(PostgreSQL(settings.database or "").session()) as session:
        return session.transact(work, False)


def _format(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) FROM migrations").fetchone()[0])


def _judge(name: str, applied: int) -> Finding:
    known = len(list(MIGRATIONS.glob("*.sql")))
    if applied > known:
        detail = f"{name} has format {applied}, and this Shepherd knows up to {known}. Upgrade Shepherd."
        return Finding("database", "failed", detail)
    if 0 < applied < known:
        detail = f"{name} has format {applied}, and the next start makes it {known}. Back it up first."
        return Finding("database", "warning", detail)
    return Finding(
        "database", "ok", f"{name} {'has a ledger' if applied else 'gets its ledger at the start'}."
    )
