"""Loopback ports for programs that may load for minutes before they listen."""

import random
import socket
from contextlib import suppress

from shepherd.sheep.launchers.launcher import LOOPBACK

_PORTS = range(20_000, 25_000)
"""Below those that the kernel gives out. Not above them, since SGLang also wants its port plus 10,000."""


def claim_port() -> socket.socket:
    """Hold the UDP twin of a free TCP port.

    If any node of this machine gave the port to a second program, one model would answer the jobs of another.
    """
    claim = socket.socket(type=socket.SOCK_DGRAM)
    for port in random.sample(_PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind((LOOPBACK, port))
            claim.bind((LOOPBACK, port))
            return claim
    claim.close()
    raise OSError("it has no free port")
