"""Makes the ledger, or brings it up to date: all of the missing migrations, or none."""

import re
import secrets
from pathlib import Path

from shepherd.errors import ConfigError
from shepherd.ledger.database import Connection

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(db: Connection, migrations: Path = MIGRATIONS) -> str:
    """Return the ledger's id."""
    scripts = sorted(migrations.glob("*.sql"))
    db.execute("CREATE TABLE IF NOT EXISTS migrations (number INTEGER NOT NULL PRIMARY KEY)")
    (applied,) = db.execute("SELECT coalesce(max(number), 0) FROM migrations").fetchone()
    if applied > len(scripts):
        raise ConfigError(
            f"The ledger has format {applied}, and this Shepherd knows formats up to {len(scripts)}. "
            "Upgrade Shepherd."
        )
    for number, script in enumerate(scripts[applied:], applied + 1):
        for statement in filter(str.strip, re.sub("--.*", "", script.read_text()).split(";")):
            db.execute(statement)
        db.execute("INSERT INTO migrations VALUES (?)", [number])
    if not applied:
        db.execute("INSERT INTO ledger VALUES (?, 0)", [secrets.token_hex(8)])
    return str(db.execute("SELECT id FROM ledger").fetchone()[0])
