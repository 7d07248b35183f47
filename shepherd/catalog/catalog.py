"""Resolves a caller's name for a model to the version, and the image, that will run the job."""

import asyncio
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

from shepherd.catalog import folders
from shepherd.catalog.edits import Edits
from shepherd.catalog.entries import Entries
from shepherd.catalog.presence import Presence
from shepherd.catalog.recent import Recent
from shepherd.config.settings import ModelRules, PoolSettings, PoolType
from shepherd.errors import NotFound, Unavailable
from shepherd.images import ImageSource
from shepherd.jobs import DEFAULT_ALIAS, Reference, Target
from shepherd.ledger.aliases import Aliases
from shepherd.signals import Signal

_MOST_LISTED = 30


class Catalog:
    def __init__(
        self,
        pools: Iterable[PoolSettings],
        images: ImageSource,
        aliases: Aliases,
        check_engine: Callable[[], Awaitable[None]] | None = None,
        image_id: Callable[[str], Awaitable[str | None]] | None = None,
        known_folders: Path | None = None,
    ) -> None:
        """With `check_engine`, a version that is only an image is unavailable while that fails.

        `image_id` says what the engine has under the name that an entry of the config gives.
        """
        self.changed = Signal[[]]()
        """A folder turns out to be new, edited or gone."""
        self.elsewhere: Mapping[str, set[str]] = {}
        """By model: the versions that are folders or entries on other nodes."""
        self._all_images = images
        self._aliases = aliases
        self._presence = Presence(known_folders)
        self._edits: dict[tuple[Path, str, str], Edits] = {}
        self._revisions = Recent[tuple[Path, str, str]](self._folder_revision, self.changed)
        self._digests = Recent[tuple[str, str]](lambda key: images.digest(*key))
        self._engine_check = Recent[None](lambda _: check_engine()) if check_engine else None
        self._image_id = image_id
        self.entries = Entries(self._local_image, self.changed)
        self.use(pools)

    def use(
        self, pools: Iterable[PoolSettings], rules: ModelRules | None = None, *, registry: bool = False
    ) -> None:
        """With `registry`, images count even if only other nodes could run them."""
        pools = list(pools)
        self.entries.use(rules or ModelRules())
        self._folders = list(dict.fromkeys(pool.models_dir for pool in pools if pool.models_dir))
        self.has_docker = any(pool.type is PoolType.DOCKER for pool in pools)
        # Pods run images with no engine.
        self._engine = None if any(pool.pods for pool in pools) else self._engine_check
        self.images = self._all_images if registry or self.has_docker else None

    async def resolve(self, reference: Reference) -> Target:
        """A caller must commit its job with no wait in between, or a rollback could miss it."""
        model, version, name = reference
        if version is not None:
            return await self.locate(model, version)
        key = (model, name or DEFAULT_ALIAS)
        while True:
            alias = self._aliases.current.get(key)
            if alias is None:
                await self._aliases.record_first_use(await self.first_choice(*key))
                continue
            canary = alias.canary
            target = canary.target if canary and random.randrange(100) < canary.weight else alias.stable
            target = await self.follow(target)
            if self._aliases.current.get(key) is alias:
                return target

    async def follow(self, target: Target) -> Target:
        """What an alias's target stands for now: its recorded image, or else the folder or tag of today."""
        if not target.digest or self.entries.get(target):
            return await self.locate(target.model, target.version)
        if not await self.look_at_folders(target) and self._engine and self.has_docker:
            await self._engine.get(None)
        return target

    async def first_choice(self, model: str, alias: str = DEFAULT_ALIAS) -> Target:
        versions = await self.versions(model)
        if not versions:
            await self.check_folders()
            raise await self._no_such_model(model)
        if alias != DEFAULT_ALIAS:
            known = {DEFAULT_ALIAS} | {name for owner, name in self._aliases.current if owner == model}
            raise NotFound(
                f"Model `{model}` has no alias `{alias}`; it has {_listed(sorted(known))}.",
                code="unknown_alias",
            )
        return Target(model, "latest" if "latest" in versions else versions[-1])

    async def locate(self, model: str, version: str, *, renew: bool = False) -> Target:
        target = Target(model, version)
        in_folder = await self.look_at_folders(target, renew=renew)
        if entry := self.entries.get(target):
            if entry.http.image and self._engine and self.has_docker:
                await self._engine.get(None)
            return target
        in_folder |= version in self.elsewhere.get(model, ())
        digest = None
        if self.images is not None:
            try:
                digest = await self._digests.get((model, version), renew=renew)
            except Unavailable:
                if not in_folder:
                    self._forget(model, version)
                    raise
        if digest and not in_folder and self._engine:
            await self._engine.get(None)
        if in_folder or digest:
            return Target(model, version, digest or "")

        if any(self._revisions.failed((folder, model, version)) for folder in self._folders):
            await self.check_folders()
            return await self.locate(model, version, renew=True)  # It has just come back.
        self._forget(model, version)  # So that it is found as soon as it exists, and typos take no memory.
        if versions := await self.versions(model):
            raise NotFound(
                f"Model `{model}` has no version `{version}`; it has {_listed(versions)}.",
                code="unknown_version",
            )
        raise await self._no_such_model(model)

    async def look_at_folders(self, target: Target, *, renew: bool = False) -> bool:
        """Bring `revision` up to date, and say whether the version is a folder anywhere.

        A `models_dir` that is away has none, but the revisions last seen in it stand.
        """
        if entry := self.entries.get(target):
            await self.entries.look(entry, renew=renew)
            return False
        found = False
        for models_dir in self._folders:
            key = (models_dir, target.model, target.version)
            try:
                found |= await self._revisions.get(key, renew=renew) is not None
            except Unavailable:
                continue
        return found

    @asynccontextmanager
    async def loading(self, models_dir: Path | None, target: Target) -> AsyncIterator[None]:
        """What appears in the version's folder during this block is taken for its model's own work."""
        edits = self._edits.get((models_dir, target.model, target.version)) if models_dir else None
        if edits is None:
            yield
            return
        with edits.loading():
            yield
            await self.look_at_folders(target, renew=True)

    async def check_folders(self) -> None:
        """Raise `Unavailable` if a `models_dir` is away."""
        for models_dir in self._folders:
            await asyncio.to_thread(self._presence.check, models_dir)

    def outage(self, models_dir: Path | None) -> str | None:
        """Why that folder was away when it was last looked at, if it was."""
        return self._presence.outages.get(models_dir) if models_dir else None

    def has_looked_at(self, target: Target) -> bool:
        """Not while the version is found nowhere, and may be in a folder that is away."""
        if entry := self.entries.get(target):
            return self.entries.has_looked_at(entry)
        keys = [(models_dir, target.model, target.version) for models_dir in self._folders]
        found = target.plain.digest or any(map(self._revisions.last, keys))
        if not found and any(map(self._revisions.failed, keys)):
            return False
        return all(key in self._revisions for key in keys)

    def revision(self, pool: PoolSettings, target: Target) -> str | None:
        """What a pool of one type would run for the target, as last seen. None if it does not have it."""
        if entry := self.entries.get(target):
            return self.entries.revision(entry) if entry.http.is_process == bool(pool.models_dir) else None
        if self.entries.is_elsewhere(target):
            return None
        if pool.models_dir is None:
            return target.plain.digest or None
        return self._revisions.last((pool.models_dir, target.model, target.version))

    async def models(self) -> list[str]:
        """Those that have gone but still have an alias too."""
        return sorted(await self._present() | {model for model, _ in self._aliases.current})

    async def _present(self, most: int | None = None) -> set[str]:
        """With `most`, no more than that many are looked for in any one folder."""
        names = (
            await self._gather(lambda folder: islice(folders.models(folder), most))
            | self.entries.by_model.keys()
        )
        if self.images is not None:
            names.update(await self.images.models())
        # An alias keeps to its image whatever becomes of the tag, and some registries list no models.
        names.update(model for (model, _), alias in self._aliases.current.items() if alias.stable.digest)
        return names | self.elsewhere.keys()

    async def versions(self, model: str) -> list[str]:
        """In natural order. An outage hides the images of a model that is also a folder."""
        found = await self._gather(lambda models_dir: folders.versions(models_dir, model))
        found.update(self.elsewhere.get(model, ()), self.entries.by_model.get(model, ()))
        if self.images is not None:
            try:
                found.update(await self.images.versions(model))
            except Unavailable:
                if not found:
                    raise
        return sorted(found, key=_natural_order)

    async def list_folders(self) -> dict[Path, list[str]]:
        """By `models_dir`: every `NAME:VERSION` in it, or that was in it before it went away."""

        def list_one(place: Path) -> list[str]:
            models = folders.models(place)
            found = sorted(
                f"{model}:{version}" for model in models for version in folders.versions(place, model)
            )
            return self._presence.versions(place, found)

        return await asyncio.to_thread(lambda: {place: list_one(place) for place in self._folders})

    async def _local_image(self, name: str) -> str | None:
        return await self._image_id(name) if self._image_id and self.has_docker else None

    async def _folder_revision(self, key: tuple[Path, str, str]) -> str | None:
        def read(models_dir: Path, model: str, version: str) -> dict[Path, bytes] | None:
            sources = folders.sources(models_dir / model / version)
            self._presence.check(models_dir)  # Afterwards, since it may have gone while it was read.
            return sources

        sources = await asyncio.to_thread(read, *key)
        if sources is None:
            self._edits.pop(key, None)
            return None
        return self._edits.setdefault(key, Edits()).revision(sources)

    async def _gather(self, names_in: Callable[[Path], Iterable[str]]) -> set[str]:
        return await asyncio.to_thread(
            lambda: {name for folder in self._folders for name in names_in(folder)}
        )

    def _forget(self, model: str, version: str) -> None:
        self._digests.forget((model, version))
        for models_dir in self._folders:
            self._revisions.forget((models_dir, model, version))

    async def _no_such_model(self, model: str) -> NotFound:
        others = sorted(await self._present(_MOST_LISTED + 2) - {model})
        if len(others) > _MOST_LISTED:
            hint = f"the models are {', '.join(others[:_MOST_LISTED])} and more. `GET /v1/models` lists them"
        elif others:
            hint = f"the models are {_listed(others)}"
        elif self._folders:
            hint = f"there are none yet. Make one as {self._folders[0]}/NAME/VERSION/model.py"
        else:
            hint = "there are none yet. Make an image with `shepherd build`"
            hint += ", or give that of your own runner the label `shepherd.runner=1`"
        return NotFound(f"There is no model `{model}`; {hint}.", code="unknown_model")


def _natural_order(version: str) -> tuple[list[str | int], str]:
    """Sort `1.9` before `1.10`."""
    parts = re.split(r"([0-9]+)", version)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], version


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(list(names)[-_MOST_LISTED:])
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"
