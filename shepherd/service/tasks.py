from shepherd.service.errands import Errands
from shepherd.service.jobs import Jobs


class Tasks:
    def __init__(self, jobs: Jobs, errands: Errands) -> None:
        pass
