"""What model authors import. It needs only Python 3.9 and, inside a sheep, pyzmq."""

from shepherd.runner.job import BadInput, Job
from shepherd.runner.model import Model
from shepherd.runner.trial import Trial, try_model

__all__ = ["BadInput", "Job", "Model", "Trial", "try_model"]
