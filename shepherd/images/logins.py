"""The login for a registry: the config's, or else Docker's own, which may change at any time."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator

from docker.auth import load_config
from docker.errors import DockerException

from shepherd.images.engine import in_thread

logger = logging.getLogger(__name__)

Login = dict[str, str] | None
"""As the engine wants it: `username` and `password`, or `identitytoken`."""

FRESH = 2.0
"""Registries deny mistyped names too, and each of those is not worth a run of a credential helper."""
HELPER_DEADLINE = 30.0


class Logins:
    def __init__(self, host: str, configured: Login) -> None:
        self.current = configured
        self.configured = configured is not None
        self.trouble: str | None = None
        """Why Docker could not say, when it was last asked."""
        self._refused: Login = None
        self._host = host
        self._asked_at = -math.inf
        self._asking: asyncio.Future[Login] | None = None

    @property
    def is_stale(self) -> bool:
        """The registry has refused Docker's login itself, and not just a repository to it."""
        return self.current is not None and self.current == self._refused

    def judged(self, login: Login, *, good: bool) -> None:
        if login is None or self.configured:
            return
        if not good and login != self._refused:
            logger.warning(
                "%s refuses Docker's login, so only its public images can be had. "
                "Run `docker login` or `docker logout` for it.",
                self._host,
            )
        self._refused = None if good else login

    async def candidates(self) -> AsyncGenerator[Login, None]:
        """The one in use; and for a caller who was refused with that, a newer one, and then none at all.

        A forgotten `docker login` must not stand in the way of a public image.
        """
        first = self.current if self.current or self._asked_at > -math.inf else await self.renewed()
        yield first
        if (second := await self.renewed()) != first:
            yield second
        if second and not self.configured:
            yield None

    async def renewed(self) -> Login:
        """Ask Docker again. A slow helper runs on when its caller gives up, and the next has its answer."""
        if self.configured:
            return self.current
        if self._asking is None and time.monotonic() - self._asked_at > FRESH:
            self._asking = in_thread(lambda: _docker_login(self._host))
            self._asking.add_done_callback(self._note)
            asyncio.get_running_loop().call_later(HELPER_DEADLINE, self._asking.cancel)
        if self._asking is not None:
            await asyncio.wait([self._asking])
        return self.current

    def _note(self, answer: asyncio.Future[Login]) -> None:
        self._asking, self._asked_at = None, time.monotonic()
        error = f"no answer in {HELPER_DEADLINE:g} s" if answer.cancelled() else answer.exception()
        if error is None:
            self.current, self.trouble = answer.result(), None
            return
        if self.trouble is None:
            logger.warning("Docker's login for %s cannot be had: %s", self._host, error)
        self.trouble = str(error)


def _docker_login(host: str) -> Login:
    try:
        found = load_config().resolve_authconfig(host) or {}
    except DockerException as error:
        raise error.__cause__ or error from None  # The SDK wraps a helper's words in a `repr`.
    wanted = ("username", "password", "identitytoken")
    return {key.lower(): value for key, value in found.items() if key.lower() in wanted} or None
