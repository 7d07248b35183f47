"""The database: the only truth about jobs, aliases and deployments."""

from shepherd.ledger.backlog import Backlog
from shepherd.ledger.claims import StandingClaim
from shepherd.ledger.ledger import Ledger
from shepherd.ledger.lookup import Filters
from shepherd.ledger.notices import Notice, NoticeKind
from shepherd.ledger.opening import open_ledger
from shepherd.ledger.roster import Peer
from shepherd.ledger.versions import Alias, Deployment, DeploymentState

__all__ = [
    "Alias",
    "Backlog",
    "Deployment",
    "DeploymentState",
    "Filters",
    "Ledger",
    "Notice",
    "NoticeKind",
    "Peer",
    "StandingClaim",
    "open_ledger",
]
