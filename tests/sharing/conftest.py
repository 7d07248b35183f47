"""One node for all who share it."""

import copy

import pytest

from tests.fixtures.node import Node, write_puppet
from tests.fixtures.servers import mimic

LIMITS = {"max_priority": 0, "max_queued": 4, "models": ["puppet", "chat", "team/*"]}
TOKENS = {"ops": {"role": "admin"}, "ann": LIMITS, "bob": {}, "cy": {"role": "deploy", "models": ["team/*"]}}


def tokens(**changes):
    return {
        "tokens": [
            {"name": name, "token": f"token-{name}", "role": "submit", **keys}
            for name, keys in (TOKENS | changes).items()
        ]
    }


def as_token(node, name, model="puppet"):
    view = copy.copy(node)
    view.headers, view.model = {"Authorization": f"Bearer token-{name}"}, model
    return view


@pytest.fixture(scope="package")
def started(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    for name in ("puppet/1", "puppet/2", "secret/1", "team/own/1", "brief/1"):
        write_puppet(node.models / name, name[-1])
    node.headers = {"Authorization": "Bearer token-ops"}
    models = {"chat:1": mimic(paths=["/v1/*"]), "brief": {"retention": "1s"}}
    try:
        yield node.configure(
            pools={"cpu": {"type": "bare", "parked": 5}}, auth=tokens(), models=models
        ).start()
    finally:
        node.close()


@pytest.fixture
def node(started):
    """As `ops`. Whatever a test leaves queued, drained or configured is undone."""
    config = dict(started.config)
    yield started
    for owner in TOKENS:
        assert started.post("/v1/cancellations", {"owner": owner}).ok
    started.post("/v1/sheep/cpu-0/resume")
    assert started.configure(**config).post("/v1/reload").ok


@pytest.fixture
def ann(node):
    return as_token(node, "ann")


@pytest.fixture
def bob(node):
    return as_token(node, "bob")


@pytest.fixture
def drained(node):
    node.post("/v1/sheep/cpu-0/drain")
