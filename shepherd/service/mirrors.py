"""Mirrors images with the node's own logins, for as long as the caller listens."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Sequence

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Conflict
from shepherd.images.mirror import Need, Outcome, Progress, copy_all, named_version, open_mirror
from shepherd.jobs import Target
from shepherd.ledger import DeploymentState
from shepherd.ledger.aliases import Aliases
from shepherd.service.following import KEEP_AWAKE, Event

_HISTORY = 1000
_TELL_EVERY = 0.25


class Mirrors:
    def __init__(self, registry: RegistrySettings | None, aliases: Aliases) -> None:
        self._registry = registry
        self._aliases = aliases

    async def copy(self, versions: Sequence[str]) -> AsyncGenerator[list[Event], None]:
        """Each is a `NAME:VERSION`. With none, copy all that is deployed."""
        named = dict.fromkeys(map(named_version, versions), Need.REQUIRED)
        if self._registry is None or self._registry.fallback is None:
            raise Conflict(
                "The node has no `registry.fallback` to copy to. Add one, with its `url`, and restart it.",
                code="no_fallback",
            )
        wanted = named or await self._deployed()
        untold: list[Progress | Outcome] = []

        def tell(news: Progress | Outcome) -> None:
            if untold and isinstance(untold[-1], Progress):
                untold.pop()
            untold.append(news)

        async with open_mirror(self._registry, self._registry.fallback) as mirror:
            copying = asyncio.create_task(copy_all(mirror, wanted, tell))
            spoke_at = time.monotonic()
            try:
                while untold or not copying.done():
                    await asyncio.wait([copying], timeout=_TELL_EVERY)
                    events, untold[:] = list(map(_event, untold)), []
                    if events or time.monotonic() - spoke_at >= KEEP_AWAKE:
                        yield events
                        spoke_at = time.monotonic()
                copying.result()
            finally:
                copying.cancel()
                await asyncio.wait([copying])
        yield [Event("end", b"{}")]

    async def _deployed(self) -> dict[Target, Need]:
        aliases = dict(self._aliases.current)
        needs = dict.fromkeys(await self._aliases.first_uses(), Need.FOR_A_ROLLBACK)
        for model in sorted({model for model, _ in aliases}):
            for deployment in await self._aliases.history(model, _HISTORY):
                if deployment.state is DeploymentState.SUPERSEDED:
                    needs[deployment.target] = Need.FOR_A_ROLLBACK
        for alias in aliases.values():
            needs[alias.stable] = Need.REQUIRED
            if alias.canary:
                needs[alias.canary.target] = Need.REQUIRED
        # Jobs that name a version go by its tag.
        tags = {target._replace(digest=""): Need.NOTHING for target in needs}
        return tags | {
            target: need if target.digest else Need.UNLESS_A_FOLDER for target, need in needs.items()
        }


def _event(news: Progress | Outcome) -> Event:
    return Event("progress" if isinstance(news, Progress) else "image", json.dumps(news._asdict()).encode())
