"""Whom a container must run as, to be the node's user, on an engine whose user ids are not the host's."""

import os
from collections.abc import Mapping
from typing import Any

from shepherd.errors import BrokenVersion

REMAPPED_FILES = (
    "Docker has `userns-remap`, so a node that is not root cannot take the files of tasks and classic "
    "containers. Give those a node that runs as root, or use rootless Docker."
)


def node_user() -> str:
    return f"{os.getuid()}:{os.getgid()}"


def has_option(info: Mapping[str, Any], name: str) -> bool:
    """`info` is what the engine says of itself."""
    return f"name={name}" in (info.get("SecurityOptions") or ())


def as_node_user(info: Mapping[str, Any], uid: int, *, in_container: bool) -> dict[str, str]:
    """What to change in the arguments of `containers.create`. `in_container` is one of the same engine."""
    if has_option(info, "rootless"):
        # Its root is the user who runs it. In one of its containers, the node has the runners' ids already.
        return {} if in_container else {"user": "0:0"}
    if not has_option(info, "userns"):
        return {}
    if uid == 0:
        raise BrokenVersion(
            "Docker has `userns-remap`, and the node runs as root. Runners must be the node's user to open "
            "its files, and as root they would undo the remapping. Run the node as another user."
        )
    return {"userns_mode": "host"}
