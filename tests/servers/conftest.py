import contextlib

import pytest

from tests.servers.rig import Servers


@pytest.fixture
def herd(tmp_path):
    """`herd(models, pool={...}, **sections)` starts a node with one pool, and with no folder of models."""
    with contextlib.ExitStack() as stack:

        def start(models, pool=None, environment=None, **sections):
            node = Servers(tmp_path / sections.get("node", "node"), environment=environment)
            stack.callback(node.close)
            pools = {"cpu": {"type": "bare", **(pool or {})}}
            return node.configure(**{"pools": pools, "models": models, **sections}).start()

        yield start
