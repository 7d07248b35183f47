"""What a user can ask for, and the upkeep that follows from it."""

from dataclasses import dataclass

from shepherd.ledger import Alias, Deployment, DeploymentState
from shepherd.service.deployments import Deployments
from shepherd.service.jobs import Jobs
from shepherd.service.operations import Operations
from shepherd.service.submission import Submissions

__all__ = ["Alias", "Deployment", "DeploymentState", "Service"]


@dataclass(frozen=True)
class Service:
    submissions: Submissions
    jobs: Jobs
    deployments: Deployments
    operations: Operations
