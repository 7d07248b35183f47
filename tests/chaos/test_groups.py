"""The checker of groups passes a true story, and notices each kind of false one."""

import hashlib
import json

import pytest

from tests.chaos.groups import Bulk, check_bulk
from tests.fixtures.groups import counts


def result(name, nonce="n"):
    statement = {
        "job": name,
        "target": "m:1",
        "input": hashlib.sha256(name.encode()).hexdigest(),
        "nonce": nonce,
    }
    return {"name": name, "job": name, "state": "done", "output": json.dumps(statement), "error": None}


def document(state="done", **given):
    return {"state": state, "total": 2, "models": ["m:1"], "counts": counts(**given)}


def rules(results=None, earlier=(), shown=(), jobs="ba"):
    bulk = Bulk("g", "m", [{"name": name, "input": name, "params": {"act": None}} for name in "ab"])
    bulk.documents = [*earlier, document(done=2)]
    bulk.see(shown)
    jobs = [{"name": name, "id": name, "state": "done"} for name in jobs]
    found = check_bulk(
        bulk, document(done=2), results or [result("a"), result("b")], jobs, dict.fromkeys("ab", "no")
    )
    return {rule for rule, _ in found}


def test_a_true_story_passes():
    assert rules(earlier=[document("running", queued=1, done=1)], shown=[result("a")]) == set()


@pytest.mark.parametrize(
    ("story", "rule"),
    [
        ({"results": [result("a")]}, "items"),
        ({"results": [result("a"), result("a"), result("b")]}, "items"),
        ({"results": [result("b"), result("a")]}, "items"),
        ({"jobs": "bba"}, "items"),
        ({"results": [result("a"), result("b") | {"state": "cancelled"}]}, "counts"),
        ({"results": [result("a"), result("b") | {"state": "cancelled"}]}, "cause"),
        ({"earlier": [document("running", queued=2, running=1)]}, "counts"),
        ({"earlier": [document(done=2), document("running", done=1, queued=1)]}, "counts"),
        ({"shown": [result("a", "o")]}, "changed"),
        ({"results": [result("a"), result("b", "x")]}, "result"),
        ({"results": [result("a"), result("b") | {"output": result("a")["output"]}]}, "result"),
    ],
)
def test_a_false_one_is_noticed(story, rule):
    assert rule in rules(**story)
