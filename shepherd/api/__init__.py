"""HTTP only: it reads requests, asks the service, and writes replies."""

from shepherd.api.server import make_server

__all__ = ["make_server"]
