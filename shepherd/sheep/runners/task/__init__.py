"""Task jobs: any image, in a fresh container for each job."""

from shepherd.sheep.runners.task.runner import TaskRunner

__all__ = ["TaskRunner"]
