"""Shares hold over the sheep of all nodes together."""

from tests.fixtures.groups import group_of, submit_group
from tests.fixtures.node import storage_section
from tests.fixtures.support import until
from tests.sharing.conftest import as_token


def test_owner_gets_more_than_its_own_nodes_sheep_if_that_is_its_due(serve, database_url, s3):
    """Each has a version of its own. With a sheep each they would get half, not three quarters and one."""
    weights = {"ann": 3, "bob": 1}
    tokens = [{"name": n, "token": f"token-{n}", "role": "admin", "weight": w} for n, w in weights.items()]
    shared = {"database": database_url, "storage": storage_section(s3), "auth": {"tokens": tokens}}
    views = {owner: as_token(serve(node=owner, **shared), owner) for owner in weights}
    for view in views.values():
        for version in "1212":
            assert view.predict(version, sheep=f"{view.config['node']}.cpu-0").ok
    groups = {
        owner: submit_group(views[owner], [{}] * 2000, params={"seconds": 0.05}, model=f"puppet:{version}")
        for owner, version in zip(weights, "12", strict=True)
    }

    def done():
        return {owner: group_of(views[owner], group)["counts"]["done"] for owner, group in groups.items()}

    until(lambda: min(done().values()) > 20)
    before = done()
    until(lambda: sum(done().values()) > sum(before.values()) + 300)
    ann, bob = (count - before[owner] for owner, count in done().items())
    assert 0.62 < ann / (ann + bob) < 0.88, (ann, bob)
