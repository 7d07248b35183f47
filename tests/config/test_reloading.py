from dataclasses import replace
from pathlib import Path

import pytest

from shepherd.config.reloading import reloaded
from shepherd.config.settings import Limits, Role, Settings, Token
from shepherd.errors import ConfigError

RUNNING = Settings("barn", Path("/data"), ())
TOKENS = (Token("ops", "secret", Role.ADMIN),)


def test_a_reload_applies_what_it_can_and_names_the_rest():
    limits = Limits(queued_jobs=5)
    new = replace(RUNNING, limits=limits, host="::1", port=1, inline_below=0)
    assert reloaded(RUNNING, new) == (replace(RUNNING, limits=limits), ["listen", "storage"])


def test_a_variable_that_once_held_a_credential_stays_hidden():
    old, new = (replace(RUNNING, secret_variables=frozenset({name})) for name in ("OLD", "NEW"))
    assert reloaded(old, new)[0].secret_variables == {"OLD", "NEW"}


def test_a_node_beyond_loopback_keeps_its_auth_even_if_the_file_moves_to_loopback():
    exposed = replace(RUNNING, host="0.0.0.0", tokens=TOKENS)
    with pytest.raises(ConfigError, match="must keep its `auth`"):
        reloaded(exposed, RUNNING)
    assert reloaded(exposed, replace(RUNNING, open_to_all=True))[0].open_to_all
