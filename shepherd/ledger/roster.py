"""The nodes that share the ledger: their leases, and what each says about itself."""

from collections.abc import Callable
from typing import NamedTuple

from shepherd.errors import ConfigError
from shepherd.ledger.database import Connection, Topic

FORGOTTEN_AFTER = 86400.0
"""Until then, jobs that only an absent node could run are accepted, and wait for it."""


class Member(NamedTuple):
    """This node."""

    id: str
    name: str
    boot: str
    """Names this run of it. Its jobs are held under this name."""
    lease: float


class Peer(NamedTuple):
    name: str
    live: bool
    epoch: int
    """The latest change of aliases that it has seen."""
    report: str
    """JSON, which the ledger does not read."""


def join(db: Connection, me: Member, *, alone: bool) -> None:
    """Take this node's row from its earlier boot, whose jobs thereby become orphans.

    The earlier report stands until the next one, or the others would fail the jobs that wait for this node.
    """
    if not alone and any(peer.live and peer.name == me.name for peer in peers(db, me)):
        raise ConfigError(f"Another node on this database is named `{me.name}`. Give each its own `node`.")
    earlier = db.execute("SELECT report FROM nodes WHERE id = ? OR name = ?", [me.id, me.name]).fetchall()
    report = earlier[0][0] if earlier else "{}"
    db.execute("DELETE FROM nodes WHERE id = ? OR name = ? OR ?", [me.id, me.name, alone])
    db.execute("INSERT INTO nodes VALUES (?, ?, ?, ledger_clock() + ?, 0, ?)", [*me, report])


def clock(db: Connection) -> float:
    """The time by which leases are measured."""
    return float(db.execute("SELECT ledger_clock()").fetchall()[0][0])


def renew(db: Connection, me: Member) -> bool:
    """False if another process has taken this node's place."""
    sql = "UPDATE nodes SET lease_until = ledger_clock() + ? WHERE id = ? AND boot = ?"
    return db.execute(sql, [me.lease, me.id, me.boot]).rowcount == 1


def shorten_leases(db: Connection, me: Member) -> None:
    """After the database's clock has stepped back, or a lost node would keep its jobs for that long."""
    sql = "UPDATE nodes SET lease_until = ledger_clock() + ? WHERE lease_until > ledger_clock() + ?"
    db.execute(sql, [me.lease, me.lease])


def leave(db: Connection, me: Member) -> None:
    db.execute("UPDATE nodes SET lease_until = ledger_clock() WHERE boot = ?", [me.boot])
    db.announce(Topic.NODES)


def forget_absent(db: Connection) -> None:
    db.execute("DELETE FROM nodes WHERE lease_until < ledger_clock() - ?", [FORGOTTEN_AFTER])


def peers(db: Connection, me: Member) -> list[Peer]:
    sql = "SELECT name, lease_until > ledger_clock(), epoch, report FROM nodes WHERE id <> ? ORDER BY name"
    return [Peer(name, bool(live), *rest) for name, live, *rest in db.execute(sql, [me.id])]


def publish(
    db: Connection, me: Member, epoch: int, report: str, provided: Callable[[list[Peer]], bool]
) -> tuple[bool, list[Peer]]:
    """Say whether it was published, and what the peers were saying at that moment."""
    present = peers(db, me)
    if published := provided(present):
        db.execute("UPDATE nodes SET epoch = ?, report = ? WHERE boot = ?", [epoch, report, me.boot])
        db.announce(Topic.NODES)
    return published, present
