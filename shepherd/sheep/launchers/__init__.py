"""The ways to start a runner, and the guard that keeps any of them from outliving the node."""

from shepherd.sheep.launchers.bare import BareLauncher
from shepherd.sheep.launchers.containers import Containers
from shepherd.sheep.launchers.docker import DockerLauncher
from shepherd.sheep.launchers.environments import Environments
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.launcher import Exit, Launcher, LaunchSpec, Process, Server, ServerSpec

__all__ = [
    "BareLauncher",
    "Containers",
    "DockerLauncher",
    "Environments",
    "Exit",
    "Guard",
    "LaunchSpec",
    "Launcher",
    "Process",
    "Server",
    "ServerSpec",
]
