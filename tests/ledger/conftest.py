import pytest

from shepherd.ledger import postgres as postgres_module
from shepherd.ledger.postgres import PostgreSQL
from shepherd.ledger.sqlite import SQLite
from tests.ledger.rig import PATIENCE, Commits, Node, emptied


@pytest.fixture(scope="package")
def one_database(postgres):
    return postgres.database()


@pytest.fixture
def database_url(one_database):
    """Emptying a database is quicker than making another."""
    return emptied(one_database)


@pytest.fixture(params=["sqlite", "postgresql"])
def where(request, tmp_path, monkeypatch):
    """Nothing is frozen on purpose in these tests, so a stall of the machine must not pass for an outage."""
    monkeypatch.setattr(postgres_module, "DEADLINE", PATIENCE)
    monkeypatch.setitem(postgres_module._DEFAULTS, "connect_timeout", PATIENCE)
    for name in ("idle_in_transaction_session_timeout", "tcp_user_timeout", "lock_timeout"):
        monkeypatch.setitem(postgres_module._SETTINGS, name, f"{PATIENCE}s")
    return tmp_path / "ledger.db" if request.param == "sqlite" else request.getfixturevalue("database_url")


@pytest.fixture
def commits(monkeypatch):
    commits = Commits()
    for kind in (SQLite, PostgreSQL):
        monkeypatch.setattr(kind, "session", lambda self, real=kind.session: commits.around(real(self)))
    return commits


@pytest.fixture
async def ledger(where, commits):
    async with Node(where) as ledger:
        yield ledger
