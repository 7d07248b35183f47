"""Overhead on other set-ups, each beside the default one: a bare sheep, SQLite and a folder."""

from collections.abc import Sequence

from tests.bench import services
from tests.bench.contestants import Shepherd
from tests.bench.field import field
from tests.bench.outcome import Outcome, ratio
from tests.bench.run import Run

DEFAULT = Shepherd("default")
INLINE = {"inline_below": "64KiB"}


def on_docker(run: Run) -> Outcome:
    with services.image("noop") as name:
        return _compare(run, [Shepherd("Docker sheep", {"pools": {"cpu": {"type": "docker"}}}, image=name)])


def on_minio(run: Run) -> Outcome:
    with services.minio() as minio:
        plain = Shepherd("MinIO", {"storage": services.bucket(minio)})
        inline = Shepherd("MinIO, inline_below 64KiB", {"storage": services.bucket(minio) | INLINE})
        return _compare(run, [plain, inline])


def on_postgres(run: Run) -> Outcome:
    """Nodes must share their storage. The files are inline, so that this measures the ledger alone."""
    with services.minio() as minio, services.postgres() as postgres:

        def cluster(name: str, nodes: int) -> Shepherd:
            config = {"database": postgres.database(), "storage": services.bucket(minio) | INLINE}
            return Shepherd(name, config, nodes)

        return _compare(run, [cluster("PostgreSQL, 1 node", 1), cluster("PostgreSQL, 2 nodes", 2)])


def _compare(run: Run, setups: Sequence[Shepherd]) -> Outcome:
    with field(run, "noop", [DEFAULT, *setups]) as race:
        rate = race.rates()
    return Outcome([*rate.values(), *(ratio(rate[setup], rate[DEFAULT]) for setup in setups)])
