"""What a reload may change in a node that is running."""

from dataclasses import replace

from shepherd.config.names import is_loopback
from shepherd.config.settings import Settings
from shepherd.errors import ConfigError

_NEED_RESTART = {
    "host": "listen",
    "port": "listen",
    "node": "node",
    "data_root": "data_root",
    "database": "database",
    "lease": "lease",
    "retention": "retention",
    "s3": "storage",
    "inline_below": "storage",
    "registry": "registry",
    "log_level": "logging",
    "log_format": "logging",
    "classic": "sheep",
}
"""For each field of `Settings` that a reload leaves alone: its key in the file."""


def reloaded(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """The settings to carry on with, and the changed keys that need a restart."""
    if not (is_loopback(old.host) or new.tokens or new.open_to_all or old.classic_is_open):
        raise ConfigError(f"The node is listening on {old.host}, so it must keep its `auth`.")
    kept = {name: getattr(old, name) for name in _NEED_RESTART}
    pending = sorted({_NEED_RESTART[name] for name in kept if getattr(new, name) != kept[name]})
    return replace(new, **kept, secret_variables=new.secret_variables | old.secret_variables), pending
