import pytest

from shepherd.ledger.postgres import PostgreSQL
from shepherd.ledger.sqlite import SQLite
from tests.ledger.rig import Commits, Node, emptied


@pytest.fixture(scope="package")
def one_database(postgres):
    return postgres.database()


@pytest.fixture
def database_url(one_database):
    """Emptying a database is quicker than making another."""
    return emptied(one_database)


@pytest.fixture(params=["sqlite", "postgresql"])
def where(request, tmp_path):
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
