"""Lists the prefixes of groups, a page at a time. Any node may add the next page, and only one does."""

import asyncio
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote, unquote

from shepherd.errors import NotFound, Unavailable
from shepherd.groups import MOST_ITEMS, Group, Item
from shepherd.ledger import Ledger
from shepherd.names import fit_file_name
from shepherd.sheep.retry import retrying
from shepherd.signals import wait_at_most

if TYPE_CHECKING:
    from shepherd.storage.objects import Objects

_LOOK_EVERY = 1.0


class Listings:
    def __init__(self, ledger: Ledger, objects: "Objects | None") -> None:
        self._groups = ledger.groups
        self._objects = objects
        self._due = asyncio.Event()

    def wake(self) -> None:
        self._due.set()

    async def keep(self) -> NoReturn:
        """The groups take turns, so a huge prefix holds up no other."""
        while True:
            self._due.clear()
            if not await retrying(self._list_each):
                await wait_at_most(self._due, _LOOK_EVERY)

    async def _list_each(self) -> bool:
        """Say whether any got further. One bucket's outage is not the others'."""
        moved, outage = False, None
        for group in await self._groups.listing():
            try:
                moved |= bool(await self._list_page(group))
            except Unavailable as error:
                outage = error
        if outage and not moved:
            raise outage
        return moved

    async def _list_page(self, group: Group) -> bool | None:
        prefix, match = group.template.extra["from"], group.template.extra["match"]
        try:
            if self._objects is None:
                raise NotFound("the node no longer has `storage.url`.")
            keys, more = await self._objects.page(prefix, unquote(group.bookmark))
        except NotFound as error:
            return await self._groups.fail(group, f"`{prefix}` cannot be listed: {error}")
        items = await asyncio.to_thread(items_of, prefix, keys, match)
        if group.listed + len(items) > MOST_ITEMS:
            message = f"A group may hold {MOST_ITEMS:,} items. Split `{prefix}` by prefix, or with `match`."
            return await self._groups.fail(group, message)
        bookmark = quote(keys[-1]) if more else None  # A key may hold NUL, and PostgreSQL's text may not.
        return await self._groups.extend(group, items, group.bookmark, bookmark)


def items_of(prefix: str, keys: list[str], match: str | None) -> list[Item]:
    """A key that ends in a slash only marks a folder."""
    return [
        Item(fit_file_name(key), "", None, options={"source": prefix + key})
        for key in keys
        if key and not key.endswith("/") and (match is None or fnmatchcase(key, match))
    ]
