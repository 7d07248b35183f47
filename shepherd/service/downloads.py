"""What this node has fetched for its models: environments, caches and images; and what still needs each."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from shepherd.catalog import Catalog
from shepherd.config.settings import Settings
from shepherd.errors import BrokenVersion, Conflict, NotFound, Unavailable
from shepherd.groups import GroupState
from shepherd.images import Engine, pulled
from shepherd.images.names import Location
from shepherd.jobs import Target
from shepherd.ledger import Ledger
from shepherd.names import MODEL_NAME, new_key
from shepherd.sheep.flock import Flock
from shepherd.sheep.folders import remove, space_taken
from shepherd.sheep.launchers import Environments
from shepherd.sheep.launchers.environments import environment_key

_ENVIRONMENT = re.compile(r"[0-9a-f]{24}(\.evicted|\.discarded-[0-9a-f]+)?")
_PRUNED = ".pruned-"
_WORKING = "a runner, or unfinished jobs"


class Download(NamedTuple):
    kind: str
    name: str
    size: int
    needed_by: str | None
    """In words. None only if it is certain that nothing does."""
    remove: Callable[[], Awaitable[None]]
    """Raises `Conflict` if it has to stay after all."""
    model: str | None = None
    """The one that it was fetched for, if that is known."""


@dataclass(frozen=True)
class Downloads:
    ledger: Ledger
    catalog: Catalog
    flock: Flock
    environments: Environments
    engine: Engine
    caches: Path
    settings: Callable[[], Settings]

    async def survey(self) -> tuple[list[Download], list[str]]:
        """All of them, and what has kept any from being seen."""
        found = [*await self._environments(), *await self._caches()]
        try:
            return found + await self._images(), []
        except Unavailable as error:
            return found, [f"Images are left out. {error}"]

    async def _working(self) -> set[Target]:
        targets, _ = await self.ledger.targets()
        async for group in self.ledger.groups.each(GroupState.RUNNING):
            targets.update(*group.template.routes.values())
        for view in [sheep.view for sheep in self.flock.own_sheep()]:
            targets.update(view.parked, [view.target] if view.target else [])
        return {target.plain for target in targets}

    # Environments

    async def _environments(self) -> list[Download]:
        """Folders with the same requirements share one, so it is no one model's."""
        sizes = await asyncio.to_thread(_measure, self.environments.folder, _ENVIRONMENT.fullmatch)
        users, doubt = dict[str | None, str](), None
        try:
            await self.catalog.check_folders()
            for models_dir, versions in (await self.catalog.list_folders()).items():
                for version in versions:
                    key = await asyncio.to_thread(environment_key, models_dir / version.replace(":", "/"))
                    users.setdefault(key, version)
        except (Unavailable, BrokenVersion, OSError, ValueError) as error:
            doubt = f"perhaps a version that cannot be read: {error}"
        return [
            Download(
                "environment",
                folder.name,
                size,
                users.get(folder.name) or ("a runner" if self.environments.is_in_use(folder) else doubt),
                partial(self._remove_environment, folder),
            )
            for folder, size in sizes.items()
        ]

    async def _remove_environment(self, folder: Path) -> None:
        if self.environments.is_in_use(folder):
            raise Conflict("It has come into use.")
        await self.environments.evict(folder)

    # Caches

    async def _caches(self) -> list[Download]:
        sizes = await asyncio.to_thread(_measure, self.caches, _is_cache)
        working, found = {target.model for target in await self._working()}, []
        for folder, size in sizes.items():
            model = None if folder.name.startswith(_PRUNED) else folder.name.replace("+", "/")
            needed_by = model and (await self._existence(model) or (_WORKING if model in working else None))
            removal = partial(self._remove_cache, folder, model)
            found.append(Download("cache", model or folder.name, size, needed_by, removal, model))
        return found

    async def _existence(self, model: str) -> str | None:
        """A cache may hold what cannot be fetched again, so it stays while there is any sign of its model."""
        settings = self.settings()
        try:
            await self.catalog.check_folders()
            if self.catalog.images is not None:
                await self.catalog.images.check()
            if await self.catalog.versions(model):
                return "the model"
        except Unavailable as error:
            return f"perhaps the model: {error}"
        if any(key.partition(":")[0] == model for key in settings.models.written):
            return "the model's entry in the config"
        folders = [pool.models_dir / model for pool in settings.pools if pool.models_dir]
        return (
            "the model's folder" if await asyncio.to_thread(any, map(_may_hold_anything, folders)) else None
        )

    async def _remove_cache(self, folder: Path, model: str | None) -> None:
        """Renamed first, so that no model ever finds half of it."""
        if model is not None:
            if await self._existence(model):
                raise Conflict("Its model has come back.")
            folder = await asyncio.to_thread(folder.rename, self.caches / f"{_PRUNED}{new_key()}")
        await remove(folder)
        if await asyncio.to_thread(folder.exists):
            raise Conflict(
                f"{folder} has files of another user, such as a container's root. Remove it yourself."
            )

    # Images

    async def _images(self) -> list[Download]:
        images = await pulled.present(
            self.engine, await asyncio.to_thread(pulled.read_record, self.engine.pulls)
        )
        users = await self._image_users() if images else {}
        return [
            Download(
                "image",
                image.reference,
                image.size,
                users.get(image.reference.partition("@")[2])
                or users.get(image.id)
                or ("another name that it has in Docker" if image.has_other_names else None),
                partial(pulled.remove, self.engine, image),
                self._model_of(image.reference),
            )
            for image in images
        ]

    async def _image_users(self) -> dict[str, str]:
        """By digest, or by the engine's id."""
        users, rules = {}, self.settings().models
        for target in (await self.ledger.targets())[1]:
            with suppress(NotFound):
                digest = target.digest or (await self.catalog.locate(*target[:2], renew=True)).digest
                users[digest] = f"an alias of {target.model}, or its rollback"
        users |= {target.digest: _WORKING for target in await self._working()}
        for model, versions in rules.entries.items():
            for version, entry in versions.items():
                if entry.http and entry.http.image:
                    users[await self.engine.image_id(entry.http.image) or ""] = f"{model}:{version}"
        return {name: user for name, user in users.items() if name}

    def _model_of(self, reference: str) -> str | None:
        registry = self.settings().registry
        for each in filter(None, (registry, registry and registry.fallback)):
            if reference.startswith(prefix := Location.parse(each.url).repository("")):
                return re.split("[@:]", reference.removeprefix(prefix))[0]
        return None


def _measure(parent: Path, is_ours: Callable[[str], object]) -> dict[Path, int]:
    """A link, or a name that Shepherd would not choose, is someone else's doing. This blocks."""
    folders = [each for each in sorted(parent.glob("*")) if is_ours(each.name)]
    return {each: space_taken(each) for each in folders if each.is_dir() and not each.is_symlink()}


def _is_cache(name: str) -> object:
    return name.startswith(_PRUNED) or MODEL_NAME.fullmatch(name.replace("+", "/"))


def _may_hold_anything(folder: Path) -> bool:
    try:
        return any(folder.iterdir())
    except OSError as error:
        return not isinstance(error, FileNotFoundError) or folder.is_symlink()
