"""Makes the ledger, or brings it up to date: all of the missing migrations, or none."""

import re
import secrets
from pathlib import Path

from shepherd.errors import ConfigError
from shepherd.ledger.database import Connection

MIGRATIONS = Path(__file__).with_name("migrations")
NEWEST = len(list(MIGRATIONS.glob("*.sql")))


def present_format(db: Connection) -> int:
    """0 if there is no ledger yet."""
    db.execute("CREATE TABLE IF NOT EXISTS migrations (number INTEGER NOT NULL PRIMARY KEY)")
    return int(db.execute("SELECT coalesce(max(number), 0) FROM migrations").fetchone()[0])


def check_format(number: int, newest: int = NEWEST) -> None:
    if number > newest:
        raise ConfigError(
            f"The ledger has format {number}, and this Shepherd knows formats up to {newest}. "
            "Upgrade Shepherd."
        )


def migrate(db: Connection, migrations: Path = MIGRATIONS, up_to: int | None = None) -> str:
    """Return the ledger's id."""
    scripts = sorted(migrations.glob("*.sql"))[:up_to]
    check_format(applied := present_format(db), len(scripts))
    for number, script in enumerate(scripts[applied:], applied + 1):
        db.migrating = True
        for statement in filter(str.strip, re.sub("--.*", "", script.read_text()).split(";")):
            db.execute(statement)
        db.execute("INSERT INTO migrations VALUES (?)", [number])
    if not applied:
        db.execute("INSERT INTO ledger VALUES (?, 0)", [secrets.token_hex(8)])
    return identity(db)


def identity(db: Connection) -> str:
    return str(db.execute("SELECT id FROM ledger").fetchone()[0])
