"""Groups and the pages of their lists, as rows."""

import functools
import json
from collections.abc import Sequence
from typing import Any

from shepherd.groups import SHOWN, Group, GroupState, Intake, Item, Stop, Template
from shepherd.jobs import Options, Pin, Target
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.rows import Row, chunks, matching, options_text, placeholders

_COLUMNS = ", ".join(Group._fields)
_CHANGING = Group._fields[Group._fields.index("expires_at") :]
_UPDATE = f"UPDATE job_groups SET {', '.join(f'{name} = ?' for name in _CHANGING)} WHERE key = ?"
_SHOWN = f"state || '' IN {tuple(map(str, SHOWN))}"


def select(db: Connection, clauses: str, parameters: Sequence[Any]) -> list[Group]:
    return [
        _to_group(row) for row in db.execute(f"SELECT {_COLUMNS} FROM job_groups WHERE {clauses}", parameters)
    ]


def by_id(db: Connection, group_id: str) -> Group | None:
    return next(iter(select(db, "id = ?", [group_id])), None)


def by_key(db: Connection, key: str) -> Group | None:
    return next(iter(select(db, "key = ?", [key])), None)


def newest(
    db: Connection,
    limit: int,
    state: GroupState | None,
    owner: str | None,
    kind: str | None,
    before: str | None,
) -> list[Group]:
    conditions = {"state = ?": state, "owner = ?": owner, "kind = ?": kind, "key < ?": before}
    where, values = matching(conditions, _SHOWN)
    return select(db, f"{where} ORDER BY key DESC LIMIT ?", [*values, limit])


def insert(db: Connection, group: Group) -> None:
    row = [*group[:5], _template_text(group.template), group.fingerprint, *_changing(group)]
    db.execute(f"INSERT INTO job_groups ({_COLUMNS}) VALUES {placeholders(len(row))}", row)


def save(db: Connection, group: Group) -> None:
    """All but its template and what names it."""
    db.execute(_UPDATE, [*_changing(group), group.key])


def save_template(db: Connection, group: Group) -> None:
    db.execute(
        "UPDATE job_groups SET template = ? WHERE key = ?", [_template_text(group.template), group.key]
    )


def add_items(db: Connection, group: Group, items: Sequence[Item]) -> Group:
    for some in chunks(items, AT_ONCE):
        page = json.dumps(some, ensure_ascii=False, separators=(",", ":")).encode()
        group = group._replace(listed=group.listed + len(some))
        db.execute("INSERT INTO group_pages VALUES (?, ?, ?)", [group.key, group.listed, page])
    return group


def items_after(db: Connection, group: Group, number: int) -> list[Row]:
    """The rest of the page that holds the next item, each as the fields of an `Item`."""
    found = db.execute(
        "SELECT last, items FROM group_pages WHERE group_key = ? AND last > ? ORDER BY last LIMIT 1",
        [group.key, number],
    ).fetchone()
    return json.loads(found[1])[number - found[0] :] if found else []


def _changing(group: Group) -> list[Any]:
    plain = group._asdict() | {name: str(getattr(group, name)) for name in ("state", "intake", "stopped")}
    plain["pace"] = json.dumps(group.pace)
    return [plain[name] for name in _CHANGING]


def _template_text(template: Template) -> str:
    options = json.loads(options_text(template.options))
    return json.dumps(template._asdict() | {"options": options, "extra": dict(template.extra)})


@functools.lru_cache(maxsize=64)
def _to_template(text: str) -> Template:
    fields = json.loads(text)
    routes = {model: tuple(Target(*each) for each in route) for model, route in fields["routes"].items()}
    typed = {"routes": routes, "pin": Pin(*fields["pin"]), "options": Options(**fields["options"])}
    return Template(**fields | typed)


def _to_group(row: Row) -> Group:
    group = Group(*row)
    return group._replace(
        template=_to_template(row[Group._fields.index("template")]),
        state=GroupState(group.state),
        intake=Intake(group.intake),
        stopped=Stop(group.stopped),
        pace=tuple(map(tuple, json.loads(row[Group._fields.index("pace")]))),
    )
