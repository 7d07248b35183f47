"""`shepherd check`: tries a config and every part that it names, beside a running node or before one."""

from shepherd.cli.check.command import check

__all__ = ["check"]
