import pytest

from shepherd.client import Client
from tests.client.rig import running_node


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with running_node(tmp_path_factory.mktemp("node"), limits={"input_size": "40MiB"}) as node:
        yield node


@pytest.fixture
def client(node):
    with Client(node.url, "") as client:
        yield client
