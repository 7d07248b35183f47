"""Who may call which route."""

import hashlib
import hmac
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from aiohttp import hdrs, web

from shepherd.api.classic_edge import is_classic
from shepherd.api.gateway.errors import ANTHROPIC, OPENAI_FORMS, OPENAI_JSON
from shepherd.api.problems import Unauthorized
from shepherd.config.classic import EVERYWHERE
from shepherd.config.names import is_loopback
from shepherd.config.settings import Role, Settings
from shepherd.errors import Forbidden
from shepherd.names import quoted

OPEN = None
ANY = tuple(Role)
SUBMIT = (Role.SUBMIT, Role.DEPLOY, Role.ADMIN)
READ = (Role.READ, Role.DEPLOY, Role.ADMIN)
DEPLOY = (Role.DEPLOY, Role.ADMIN)
ADMIN = (Role.ADMIN,)

Roles = tuple[Role, ...] | None

CLASSIC: dict[str, Roles] = {
    "POST /start-job": SUBMIT,
    "GET /jobs/{id}/status": ANY,
    "GET /jobs/{id}/wait_ready": ANY,
    "GET /jobs/{id}/result": ANY,
    "GET /jobs/{id}/result/{name}": ANY,
    "GET /jobs/{id}/input": ANY,
    "GET /jobs/{id}/input/{name}": ANY,
    "GET /status": READ,
}

GATEWAY: dict[str, Roles] = {
    **{f"POST {path}": SUBMIT for path in (*OPENAI_JSON, *OPENAI_FORMS, *ANTHROPIC)},
    "POST /v1/files": SUBMIT,
    "GET /v1/files": ANY,
    "GET /v1/files/{id}": ANY,
    "GET /v1/files/{id}/content": ANY,
    "DELETE /v1/files/{id}": SUBMIT,
    "POST /v1/batches": SUBMIT,
    "GET /v1/batches": ANY,
    "GET /v1/batches/{id}": ANY,
    "POST /v1/batches/{id}/cancel": SUBMIT,
    "GET /v1/models/{name}": ANY,
    "POST /v2/models/{name}/infer": SUBMIT,
    "GET /v2/models/{name}": SUBMIT,
    "GET /v2/models/{name}/ready": ANY,
    "GET /v2": ANY,
    "GET /v2/health/live": OPEN,
    "GET /v2/health/ready": OPEN,
}

ROLES: dict[str, Roles] = {
    "POST /v1/predict": SUBMIT,
    "POST /v1/jobs": SUBMIT,
    "GET /v1/jobs": ANY,
    "GET /v1/jobs/{id}": ANY,
    "GET /v1/jobs/{id}/result": ANY,
    "GET /v1/jobs/{id}/logs": ANY,
    "GET /v1/jobs/{id}/events": ANY,
    "GET /v1/jobs/{id}/graphs": ANY,
    "GET /v1/jobs/{id}/out": ANY,
    "GET /v1/jobs/{id}/out/{name}": ANY,
    "GET /v1/jobs/{id}/inputs/{name}": ANY,
    "GET /v1/jobs/{id}/outputs/{name}": ANY,
    "POST /v1/jobs/{id}/cancel": SUBMIT,
    "POST /v1/jobs/{id}/retry": SUBMIT,
    "DELETE /v1/jobs/{id}": SUBMIT,
    "POST /v1/groups": SUBMIT,
    "GET /v1/groups": ANY,
    "GET /v1/groups/{id}": ANY,
    "GET /v1/groups/{id}/results": ANY,
    "GET /v1/groups/{id}/failures": ANY,
    "POST /v1/groups/{id}/close": SUBMIT,
    "POST /v1/groups/{id}/cancel": SUBMIT,
    "POST /v1/groups/{id}/retry": SUBMIT,
    "DELETE /v1/groups/{id}": SUBMIT,
    "POST /v1/cancellations": SUBMIT,
    "GET /v1/usage": ANY,
    "GET /v1/disk": ADMIN,
    "POST /v1/prunings": ADMIN,
    "GET /v1/canaries": READ,
    "GET /v1/models": ANY,
    "GET /v1/deployments": READ,
    "POST /v1/deployments": DEPLOY,
    "POST /v1/rollbacks": DEPLOY,
    "POST /v1/mirrors": DEPLOY,
    "GET /v1/sheep": READ,
    "GET /v1/sheep/{id}/logs": READ,
    "POST /v1/sheep/{id}/drain": ADMIN,
    "POST /v1/sheep/{id}/resume": ADMIN,
    "POST /v1/reload": ADMIN,
    "GET /v1/activity": READ,
    "GET /v1/whoami": ANY,
    "GET /metrics": READ,
    "GET /openapi.json": OPEN,
    "GET /": OPEN,
    "GET /dashboard/{name}": OPEN,
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    **GATEWAY,
    **CLASSIC,
    "* /{unknown}": ANY,
}
"""A node does not start with a route that is missing here."""


class Caller(NamedTuple):
    name: str | None
    role: Role

    @property
    def sees(self) -> str | None:
        """The only owner whose jobs exist for it, or None for all."""
        return self.name if self.role is Role.SUBMIT else None

    @property
    def controls(self) -> str | None:
        """The only owner whose jobs it may cancel, retry and delete, or None for all."""
        return None if self.role is Role.ADMIN else self.name


CALLER = web.RequestKey("caller", Caller)
_ANYONE = Caller(None, Role.ADMIN)
_CLASSIC_OWNER = "classic"


def route_name(route: web.AbstractRoute) -> str:
    method = hdrs.METH_GET if route.method == hdrs.METH_HEAD else route.method
    return f"{method} {route.resource.canonical if route.resource else ''}"


class Access:
    def __init__(self, router: web.UrlDispatcher, settings: Callable[[], Settings]) -> None:
        self._roles = {route: ROLES[route_name(route)] for route in router.routes()}
        self._present = settings
        self._adopt(settings())
        # The socket stays where it was bound, whatever a later config says.
        self._on_loopback = is_loopback(self._settings.host)

    def admit(self, request: web.Request) -> None:
        """Note in the request who its caller is, or refuse it."""
        if (settings := self._present()) is not self._settings:
            self._adopt(settings)
        if settings.classic_is_open and request.path not in ("/healthz", "/readyz"):
            if is_classic(request):
                request[CALLER] = self._classic_caller(request)
                return
            self._check_peer(request)
        if (roles := self._roles.get(request.match_info.route, ANY)) is OPEN:
            return
        caller = self._bearer(request) if self._callers else self._anyone(request)
        if caller.role not in roles:
            raise Forbidden(
                f"The token {quoted(caller.name or '')} has the role `{caller.role}`, "
                f"and this route needs {' or '.join(f'`{role}`' for role in roles)}."
            )
        request[CALLER] = caller

    def _adopt(self, settings: Settings) -> None:
        self._settings = settings
        self._callers = [(_digest(token.secret), Caller(token.name, token.role)) for token in settings.tokens]

    def _bearer(self, request: web.Request) -> Caller:
        scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        if scheme.lower() != "bearer" and not (token := request.headers.get("x-api-key", "")):
            raise Unauthorized(
                "This node needs a token. Send it as `Authorization: Bearer TOKEN`, or as `x-api-key`."
            )
        sent = _digest(token.strip())
        for digest, caller in self._callers:
            if hmac.compare_digest(sent, digest):
                return caller
        raise Unauthorized("The token is not one of this node's `auth.tokens`.")

    def _classic_caller(self, request: web.Request) -> Caller:
        """One whom the other routes would refuse sees only the jobs that came by the classic ones."""
        try:
            self._check_peer(request)
            return self._anyone(request)._replace(name=_CLASSIC_OWNER)
        except Forbidden:
            return Caller(_CLASSIC_OWNER, Role.SUBMIT)

    def _check_peer(self, request: web.Request) -> None:
        if not self._settings.open_to_all and not is_loopback(request.remote or ""):
            raise Forbidden(
                "Without tokens this route answers only callers on the node's own machine, over loopback. "
                "Add `auth.tokens` to its config.",
                code="not_loopback",
            )

    def _anyone(self, request: web.Request) -> Caller:
        """With no token to show, a browser would lend its place on the network to any page."""
        headers = request.headers
        host = headers.get(hdrs.HOST, "localhost")
        if not self._settings.open_to_all:
            if not self._on_loopback and not self._settings.classic_start:
                raise Forbidden(
                    "This node listens beyond loopback, and its config has lost its `auth`. "
                    "Put that back and send the node SIGHUP, or restart it.",
                    code="auth_removed",
                )
            as_started = self._settings.classic_start and host.partition(":")[0] == EVERYWHERE
            if not _names_loopback(host) and not as_started:
                raise Forbidden(
                    f"Without tokens this node answers only as localhost, and not as {quoted(host)}. "
                    "Add `auth.tokens`, or `auth: none`, to its config.",
                    code="foreign_host",
                )
        # The browser's own verdict comes first: it holds even where a proxy has rewritten `Host`.
        if (site := headers.get("Sec-Fetch-Site")) is not None:
            foreign = site not in ("same-origin", "none")
        else:
            origin = headers.get(hdrs.ORIGIN)
            foreign = origin is not None and origin.partition("://")[2].lower() != host.lower()
        if foreign:
            raise Forbidden(
                "Without tokens this node does not answer a web page from another origin.",
                code="cross_origin",
            )
        return _ANYONE


def _digest(token: str) -> bytes:
    """Digests are all of one length, so a comparison does not give away even a token's length."""
    return hashlib.blake2s(token.encode(errors="backslashreplace")).digest()


@lru_cache(maxsize=64)
def _names_loopback(host: str) -> bool:
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+?)\.?)(?::[0-9]*)?", host.lower())
    return match is not None and (is_loopback(name := match[1] or match[2]) or name.endswith(".localhost"))
