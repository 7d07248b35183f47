"""The SQL for what has been measured of each version."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields

from shepherd.jobs import Target
from shepherd.ledger.database import Connection
from shepherd.ledger.rows import execute_values
from shepherd.scheduling import Profile


def read(db: Connection) -> dict[Target, Profile]:
    known = {field.name for field in fields(Profile)}
    return {
        Target(*target): Profile(**{name: value for name, value in json.loads(text).items() if name in known})
        for *target, text in db.execute("SELECT model, version, digest, profile FROM profiles")
    }


def save(db: Connection, changed: Mapping[Target, Profile]) -> None:
    execute_values(
        db,
        "INSERT INTO profiles VALUES {values} ON CONFLICT (model, version, digest) "
        "DO UPDATE SET profile = excluded.profile",
        [(*target, json.dumps(asdict(profile))) for target, profile in changed.items()],
    )
