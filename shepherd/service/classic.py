import asyncio
from collections.abc import Callable

from shepherd.config.settings import Settings
from shepherd.ledger import Ledger
from shepherd.service.errands import Errands
from shepherd.service.jobs import Jobs
from shepherd.service.submission import Submissions


class Classic:
    def __init__(
        self,
        settings: Callable[[], Settings],
        ledger: Ledger,
        submissions: Submissions,
        jobs: Jobs,
        errands: Errands,
        tasks: asyncio.TaskGroup,
    ) -> None:
        pass
