"""Runners that were written for Iterait's shepherd 0.5, in containers and as processes."""

from shepherd.sheep.runners.classic.container import ClassicContainer
from shepherd.sheep.runners.classic.process import ClassicProcess

__all__ = ["ClassicContainer", "ClassicProcess"]
