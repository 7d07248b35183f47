"""Errors, sorted by who must act. Each message says what happened, to what, and what to do."""


class ShepherdError(Exception):
    """An expected failure: its message is for a person, and its `code` is stable, for programs."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class Malformed(ShepherdError):
    """The caller's request makes no sense as it is written."""

    code = "malformed"


class Forbidden(ShepherdError):
    """The caller may not do this."""

    code = "forbidden"


class NotFound(ShepherdError):
    """The caller named a job, file, model, version or sheep that does not exist."""

    code = "not_found"


class Conflict(ShepherdError):
    """The request is well-formed, but the present state does not allow it."""

    code = "conflict"


class TooLarge(ShepherdError):
    """The request is past a stated limit."""

    code = "too_large"


class Unschedulable(ShepherdError):
    """No configured sheep could ever run the job."""

    code = "unschedulable"


class QueueFull(ShepherdError):
    """The queue is at its limit; the caller should come back later."""

    code = "queue_full"


class ConfigError(ShepherdError):
    """The operator must mend the config, or the machine that it describes."""

    code = "invalid_config"


class BrokenVersion(ShepherdError):
    """The model's author must mend a folder or an image: it cannot be built, installed or started."""

    code = "broken_version"

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class Unavailable(ShepherdError):
    """Storage, the database, the registry or Docker is down. Nobody is charged: wait and try again."""

    code = "unavailable"
