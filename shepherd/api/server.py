"""The routes, put together behind the one layer that every request passes."""

from collections.abc import Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from shepherd.api.access import Access
from shepherd.api.bodies import UPLOADS
from shepherd.api.classic_edge import allow_any_origin, is_classic, preflight
from shepherd.api.classic_routes import ClassicRoutes
from shepherd.api.connections import BoundedRunner
from shepherd.api.dashboard_routes import DashboardRoutes
from shepherd.api.gateway.batches.routes import BatchRoutes
from shepherd.api.gateway.errors import in_callers_protocol
from shepherd.api.gateway.listings import ListingRoutes
from shepherd.api.gateway.routes import GatewayRoutes
from shepherd.api.group_routes import GroupRoutes
from shepherd.api.job_routes import JobRoutes
from shepherd.api.live_routes import LiveRoutes
from shepherd.api.node_routes import NodeRoutes
from shepherd.api.problems import explain
from shepherd.api.version_routes import VersionRoutes
from shepherd.config.settings import Settings
from shepherd.service import Service

_ROUTES = (
    JobRoutes,
    GroupRoutes,
    LiveRoutes,
    VersionRoutes,
    GatewayRoutes,
    BatchRoutes,
    ListingRoutes,
    NodeRoutes,
    DashboardRoutes,
    ClassicRoutes,
)


def make_server(service: Service) -> BoundedRunner:
    app = web.Application()
    app[UPLOADS] = set()
    routes = [route for kind in _ROUTES for route in kind(service).table()]
    for route in (*routes, web.route("*", r"/{unknown:[\s\S]*}", _no_route)):
        app.add_routes([web.route(route.method, route.path, route.handler, expect_handler=_not_yet)])
    settings = service.operations.settings
    app.middlewares.append(_boundary(Access(app.router, settings), settings))
    if settings().classic_start:
        allow_any_origin(app, settings)
    return BoundedRunner(app, shutdown_timeout=2)


def _boundary(access: Access, settings: Callable[[], Settings]) -> Middleware:
    @web.middleware
    async def admit_and_answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.method == hdrs.METH_OPTIONS and (answer := preflight(request, settings())) is not None:
                return answer
            access.admit(request)
            return await handler(request)
        except Exception as error:  # noqa: BLE001
            problem = explain(request, error, settings())
            if is_classic(request):
                reply = problem.reply_as({"message": problem.detail})
            else:
                reply = in_callers_protocol(request, problem)
            if not request.content.is_eof():  # The rest may never come, and a next request would pass for it.
                reply.force_close()
            return reply

    return admit_and_answer


async def _not_yet(request: web.Request) -> None:
    """`100 Continue` is sent when the body is first read, so that no refusal comes after an upload."""


async def _no_route(request: web.Request) -> web.StreamResponse:
    """aiohttp's own stand-in for a missing route would say `100 Continue`."""
    allowed: set[str] = set()
    for resource in request.app.router.resources():
        if resource is not request.match_info.route.resource:
            allowed |= (await resource.resolve(request))[1]
    raise web.HTTPMethodNotAllowed(request.method, allowed) if allowed else web.HTTPNotFound()
