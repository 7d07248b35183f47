"""The SQL of versions: their aliases, their deployments, and what has been measured of each."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from enum import StrEnum
from functools import reduce

from shepherd.jobs import DEFAULT_ALIAS, Target
from shepherd.ledger.database import Connection, Topic
from shepherd.ledger.rows import Row, execute_values
from shepherd.runner.protocol import clean
from shepherd.scheduling import Profile

_COLUMNS = "id, model, version, digest, alias, weight, smoke, created_at, state, reason, log"


class DeploymentState(StrEnum):
    LOADING = "loading"
    LIVE = "live"
    SUPERSEDED = "superseded"
    """Never stored: it is a live one with a later one on top, and a rollback uncovers it."""
    FAILED = "failed"
    WITHDRAWN = "withdrawn"
    ROLLED_BACK = "rolled_back"


@dataclass(frozen=True)
class Deployment:
    id: str
    target: Target
    alias: str
    weight: int
    smoke: str | None
    created_at: float
    state: DeploymentState = DeploymentState.LOADING
    reason: str | None = None
    log: str | None = None


@dataclass(frozen=True)
class Alias:
    """Where an alias points. It follows from the model's first use and its live deployments."""

    stable: Target
    canary: Deployment | None = None

    def after(self, deployment: Deployment) -> "Alias":
        return Alias(deployment.target) if deployment.weight == 100 else Alias(self.stable, deployment)


def aliases(db: Connection, without: Collection[Deployment] = ()) -> dict[tuple[str, str], Alias]:
    """By model and name."""
    found = {(target.model, DEFAULT_ALIAS): Alias(target) for target in first_uses(db)}
    for row in db.execute(f"SELECT {_COLUMNS} FROM deployments WHERE state = 'live' ORDER BY number"):
        deployment = _to_deployment(row)
        if deployment in without:
            continue
        name = (deployment.target.model, deployment.alias)
        found[name] = found.get(name, Alias(deployment.target)).after(deployment)
    return found


def alias(db: Connection, model: str, name: str) -> Alias:
    """One that points somewhere."""
    select = "SELECT * FROM first_uses WHERE model = ?"
    first = db.execute(select, [model]).fetchone() if name == DEFAULT_ALIAS else None
    live = live_deployments(db, model, name)[::-1]
    return reduce(Alias.after, live, Alias(Target(*first) if first else live[0].target))


def latest_live(db: Connection) -> dict[Target, tuple[str, float]]:
    """The id and the time of each version's last deployment that is in effect."""
    select = (
        "SELECT model, version, digest, id, created_at FROM deployments WHERE state = 'live' ORDER BY number"
    )
    return {Target(*row[:3]): (row[3], row[4]) for row in db.execute(select)}


def first_uses(db: Connection) -> list[Target]:
    return [Target(*row) for row in db.execute("SELECT * FROM first_uses")]


def record_first_use(db: Connection, target: Target) -> None:
    db.execute(
        """
        INSERT INTO first_uses SELECT ?, ?, '' WHERE NOT EXISTS (
            SELECT 1 FROM deployments WHERE model = ? AND alias = ? AND state = 'live'
        ) ON CONFLICT DO NOTHING
        """,
        [target.model, target.version, target.model, DEFAULT_ALIAS],
    )


def has_first_use(db: Connection, model: str, alias: str) -> bool:
    found = db.execute("SELECT 1 FROM first_uses WHERE model = ?", [model]).fetchone()
    return alias == DEFAULT_ALIAS and found is not None


def pin_first_use(db: Connection, target: Target) -> None:
    """Stop following the tag, so that a rollback returns to the image that is serving now."""
    db.execute(
        "UPDATE first_uses SET digest = ? WHERE model = ? AND version = ? AND digest = ''",
        [target.digest, target.model, target.version],
    )


def epoch(db: Connection) -> int:
    return int(db.execute("SELECT epoch FROM ledger").fetchone()[0])


def next_epoch(db: Connection) -> None:
    db.execute("UPDATE ledger SET epoch = epoch + 1")
    db.announce(Topic.NODES)


def begin_deployment(db: Connection, new: Deployment, holder: str) -> None:
    db.execute(
        "UPDATE deployments SET state = 'failed', reason = ? "
        "WHERE state = 'loading' AND model = ? AND alias = ?",
        ["A later deployment took its place before it had proved itself.", new.target.model, new.alias],
    )
    (number,) = db.execute("SELECT coalesce(max(number), 0) + 1 FROM deployments").fetchone()
    row = (number, holder, new.id, *new.target, new.alias, new.weight, new.smoke, new.created_at, "loading")
    insert = f"INSERT INTO deployments (number, holder, {_COLUMNS}) VALUES {{values}}"
    execute_values(db, insert, [(*row, None, None)])


def set_state(db: Connection, changed: Deployment, was: DeploymentState) -> None:
    texts = [text and clean(text) for text in (changed.reason, changed.log)]
    db.execute(
        "UPDATE deployments SET state = ?, reason = ?, log = ? WHERE id = ? AND state = ?",
        [changed.state.value, *texts, changed.id, was.value],
    )


def deployment(db: Connection, deployment_id: str) -> Deployment | None:
    row = db.execute(f"SELECT {_COLUMNS} FROM deployments WHERE id = ?", [deployment_id]).fetchone()
    return _to_deployment(row) if row else None


def live_deployments(db: Connection, model: str, alias: str) -> list[Deployment]:
    """Newest first."""
    found = db.execute(
        f"SELECT {_COLUMNS} FROM deployments WHERE model = ? AND alias = ? AND state = 'live' "
        "ORDER BY number DESC",
        [model, alias],
    )
    return [_to_deployment(row) for row in found]


def history(db: Connection, model: str | None, limit: int) -> list[Deployment]:
    """Newest first."""
    found = db.execute(
        f"SELECT {_COLUMNS} FROM deployments WHERE model = coalesce(?, model) ORDER BY number DESC LIMIT ?",
        [model, limit],
    )
    deployments = [_to_deployment(row) for row in found]
    covered: dict[tuple[str, str], int] = {}
    for position, deployment in enumerate(deployments):
        if deployment.state is DeploymentState.LIVE:
            name = (deployment.target.model, deployment.alias)
            above = covered.get(name, 0)
            if above == 100 or (above and deployment.weight < 100):
                deployments[position] = replace(deployment, state=DeploymentState.SUPERSEDED)
            covered[name] = max(above, deployment.weight)
    return deployments


def fail_orphaned_deployments(db: Connection, lapsed_by: float) -> None:
    db.execute(
        "UPDATE deployments SET state = 'failed', reason = ? WHERE state = 'loading' "
        "AND holder NOT IN (SELECT boot FROM nodes WHERE lease_until > ?)",
        ["Its node was lost before the version had proved itself. Deploy it again.", lapsed_by],
    )


def _to_deployment(row: Row) -> Deployment:
    deployment_id, model, version, digest, alias, weight, smoke, created_at, state, reason, log = row
    target = Target(model, version, digest)
    return Deployment(
        deployment_id, target, alias, weight, smoke, created_at, DeploymentState(state), reason, log
    )


def profiles(db: Connection) -> dict[Target, Profile]:
    known = {field.name for field in fields(Profile)}
    return {
        Target(*target): Profile(**{name: value for name, value in json.loads(text).items() if name in known})
        for *target, text in db.execute("SELECT model, version, digest, profile FROM profiles")
    }


def save_profiles(db: Connection, changed: Mapping[Target, Profile]) -> None:
    execute_values(
        db,
        "INSERT INTO profiles VALUES {values} ON CONFLICT (model, version, digest) "
        "DO UPDATE SET profile = excluded.profile",
        [(*target, json.dumps(asdict(profile))) for target, profile in changed.items()],
    )
