from shepherd.ledger import Ledger
from shepherd.sheep.flock import Flock


class Metrics:
    def __init__(self, ledger: Ledger, flock: Flock) -> None:
        pass
