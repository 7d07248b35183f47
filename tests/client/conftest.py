import pytest

from shepherd.client import Client
from shepherd.client.transport import Backoff
from tests.client.awaited import event_loop
from tests.client.rig import running_node


@pytest.fixture(scope="module", params=["Client", "AsyncClient"])
def connect(request):
    """Makes either client. Every test that uses it runs against both."""
    if request.param == "Client":
        yield Client
    else:
        with event_loop() as connect:
            yield connect


@pytest.fixture(scope="module")
def node(tmp_path_factory, connect):
    """Each client gets its own, since tests count its jobs."""
    with running_node(tmp_path_factory.mktemp("node"), limits={"input_size": "40MiB"}) as node:
        yield node


@pytest.fixture
def client(node, connect):
    with connect(node.url, "") as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    """The client's pauses are noted, and not taken."""
    taken, real = [], Backoff.next_pause

    def next_pause(*arguments):
        if (seconds := real(*arguments)) is None:
            return None
        taken.append(seconds)
        return 0

    monkeypatch.setattr(Backoff, "next_pause", next_pause)
    return taken
