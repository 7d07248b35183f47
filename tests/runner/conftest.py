from contextlib import ExitStack

import pytest

from shepherd.runner import protocol
from tests.runner.rig import runner_for


@pytest.fixture
def launch(tmp_path):
    with ExitStack() as stack:
        yield lambda body, **env: stack.enter_context(runner_for(tmp_path, body, **env))


@pytest.fixture
def loaded(launch):
    def loaded(body, **env):
        runner = launch(body, **env)
        ready = runner.receive()
        assert isinstance(ready, protocol.Ready), ready
        return runner

    return loaded
