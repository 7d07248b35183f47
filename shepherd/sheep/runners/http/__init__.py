"""Any HTTP server as a runner: a job is a request, and its result the answer."""

from shepherd.sheep.runners.http.runner import HttpRunner

__all__ = ["HttpRunner"]
