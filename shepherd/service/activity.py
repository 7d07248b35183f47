from shepherd.ledger import Ledger
from shepherd.service.errands import Errands


class Activity:
    def __init__(self, ledger: Ledger, errands: Errands) -> None:
        pass
