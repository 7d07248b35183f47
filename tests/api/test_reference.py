"""The manual keeps up with the code."""

import re

from shepherd.api.access import ROLES
from shepherd.api.query import SUBMIT_OPTIONS
from tests.fixtures.support import ROOT

MANUAL = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))


def test_every_route_and_option_is_described():
    routes = [route.replace("{id}", "ID").replace("{name}", "NAME") for route in ROLES if route[0] != "*"]
    assert [name for name in (*routes, *SUBMIT_OPTIONS) if f"`{name}`" not in MANUAL] == []


def test_every_error_code_is_described():
    source = "".join(path.read_text() for path in (ROOT / "shepherd").rglob("*.py"))
    codes = set(re.findall(r'(?:\bcode ?= ?|problem\(\d+, )"(\w+)"', source)) - {"error"}
    assert codes - set(re.findall(r"`(\w+)`", MANUAL)) == set()
