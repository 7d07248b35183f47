"""What a user can ask for, and the upkeep that follows from it."""

from dataclasses import dataclass

from shepherd.ledger import Alias, Deployment, DeploymentState, Filters
from shepherd.service.activity import Activity
from shepherd.service.batches import Batches
from shepherd.service.classic import Classic
from shepherd.service.deployments import Deployments
from shepherd.service.disk import Disk
from shepherd.service.following import Following
from shepherd.service.gateway import Gateway
from shepherd.service.groups import Groups, Intakes
from shepherd.service.jobs import Jobs
from shepherd.service.metrics import Metrics
from shepherd.service.mirrors import Mirrors
from shepherd.service.operations import Operations
from shepherd.service.streams import Streams
from shepherd.service.submission import Submissions
from shepherd.service.tasks import Tasks

__all__ = ["Alias", "Deployment", "DeploymentState", "Filters", "Service"]


@dataclass(frozen=True)
class Service:
    submissions: Submissions
    jobs: Jobs
    intakes: Intakes
    groups: Groups
    batches: Batches
    following: Following
    streams: Streams
    gateway: Gateway
    tasks: Tasks
    deployments: Deployments
    mirrors: Mirrors
    operations: Operations
    activity: Activity
    metrics: Metrics
    classic: Classic
    disk: Disk
