"""HTTP only: it reads requests, asks the service, and writes replies."""

from aiohttp import web

from shepherd.api.flock_routes import FlockRoutes
from shepherd.api.job_routes import JobRoutes
from shepherd.api.problems import answer_with_problems
from shepherd.api.query import LONGEST_URL
from shepherd.api.version_routes import VersionRoutes
from shepherd.service import Service


def make_server(service: Service) -> web.AppRunner:
    app = web.Application(middlewares=[answer_with_problems])
    app.add_routes(JobRoutes(service.submissions, service.jobs).table())
    app.add_routes(VersionRoutes(service.deployments, service.operations).table())
    app.add_routes(FlockRoutes(service.operations).table())
    return web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,  # An input is the bytes that were sent.
        handler_cancellation=True,  # A waiter that hangs up is forgotten; its job carries on.
        max_line_size=LONGEST_URL,
        shutdown_timeout=2,
    )
