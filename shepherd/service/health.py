"""Whether the node could accept a job now and, if not, what is down."""

import asyncio
from collections.abc import Awaitable, Callable

from shepherd.catalog import Catalog
from shepherd.errors import Unavailable
from shepherd.ledger import Ledger
from shepherd.service.admission import Admission
from shepherd.storage import Store

Check = Callable[[], Awaitable[None]]

_TO_CHECK = 9.0


class Health:
    def __init__(
        self, ledger: Ledger, store: Store, catalog: Catalog, admission: Admission, check_engine: Check
    ) -> None:
        self._ledger = ledger
        self._store = store
        self._catalog = catalog
        self._admission = admission
        self._check_engine = check_engine
        self._checking = asyncio.Lock()
        self._rounds = 0
        self._outage = ""

    async def check(self) -> None:
        """Raise `Unavailable` if a part is down. Anyone may ask, so those who ask together share a round."""
        self._admission.check_open()
        before = self._rounds
        async with self._checking:
            if self._rounds == before:
                problems = await asyncio.gather(*(_problem(*item) for item in self._parts().items()))
                self._outage = " ".join(dict.fromkeys(filter(None, problems)))
                self._rounds += 1
        if self._outage:
            raise Unavailable(self._outage)

    def _parts(self) -> dict[str, Check]:
        parts: dict[str, Check] = {"The ledger": self._ledger.check, "Storage": self._store.check}
        parts["A models folder"] = self._catalog.check_folders
        if self._catalog.images is not None:
            parts["The source of images"] = self._catalog.images.check
        if self._catalog.has_docker:
            parts["Docker"] = self._check_engine
        return parts


async def _problem(part: str, check: Check) -> str | None:
    try:
        async with asyncio.timeout(_TO_CHECK):
            await check()
    except TimeoutError:
        return f"{part} does not answer."
    except Unavailable as error:
        return str(error)
    return None
