import io
import json
import os
import tracemalloc

import pytest

from shepherd.client import GroupInfo, JobFailed, RequestFailed, ResultInfo, TransferFailed, WaitTimeout
from shepherd.errors import ShepherdError
from tests.client.rig import open_gate, scripted, steps

ECHO = {"do": "echo"}


def outputs(group, *arguments, **options):
    return {result["name"]: result["output"] for result in group.results(*arguments, **options)}


def test_items_are_lines_or_plain_values_or_a_file(client, tmp_path):
    items = iter([{"name": "a", "input": "ů\u2028"}, "b", [1], {"input": "bad"}])
    group = client.submit_group("talker:1", items, priority=2)
    assert list(outputs(group)) == ["a", "2", "3", "4"]
    assert (group.state, group.total, group.counts["failed"], group.info["priority"]) == ("done", 4, 1, 2)
    assert group.info.keys() == GroupInfo.__annotations__.keys()
    (failed,) = group.results("failed")
    assert (failed.keys(), failed["error"]["kind"]) == (ResultInfo.__annotations__.keys(), "input")
    assert [(cause["count"], cause["message"]) for cause in group.failures()] == [(1, "that is no good")]
    assert {job.info["name"] for job in client.jobs(group=group.id)} == {"a", "2", "3", "4"}
    assert not any(job.info["group"] for job in client.jobs(items=False))

    (file := tmp_path / "items").write_bytes(b'\xef\xbb\xbf{"input": "x"}\r\n\r\n{"input": "y"}')
    made = [client.submit_group("talker:1", given).wait() for given in (file, io.StringIO("{}\n{}"))]
    assert [(each.id, each.counts["done"]) for each in client.groups(limit=2)] == [
        (each.id, 2) for each in made[::-1]
    ]


def test_a_group_is_waited_for_cancelled_retried_and_deleted(client, node):
    group = client.submit_group("talker:1", ["a", "b"], params=steps(("gate", "group")))
    with pytest.raises(WaitTimeout, match="unfinished items: 2"):
        group.wait(0.05)
    assert outputs(group, wait=False) == {}
    assert client.group(group.id).cancel().wait().counts["cancelled"] == 2
    open_gate(node, "group")
    assert group.retry().wait().counts["done"] == 2
    group.delete()
    with pytest.raises(RequestFailed, match="no group"):
        client.group(group.id)


def test_an_open_group_takes_each_name_once(client):
    group = client.submit_group("talker:1", open=True)
    assert len({client.submit("talker:1", b"x", group=group.id, name="x").id for _ in range(2)}) == 1
    assert list(outputs(group.close())) == ["x"]


def test_a_long_iterable_is_never_held_and_a_bad_item_is_named(client):
    def items():
        yield from ({"name": f"n{number}", "input": "x" * 8000} for number in range(2000))
        yield {"nmae": "typo"}

    tracemalloc.start()
    try:
        with pytest.raises(RequestFailed, match=r"Line 2001.*`name`"):
            client.submit_group("talker:1", items())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 8000 / 4
    with pytest.raises(TypeError, match="Item 2 cannot be written as JSON"):
        client.submit_group("talker:1", ["a", b"b"])
    with pytest.raises(TypeError, match="not a str"):
        client.submit_group("talker:1", "items.jsonl")


def test_map_gives_what_predict_would_in_order(client, tmp_path):
    (file := tmp_path / "file").write_bytes(b"file")
    texts = [f"ů {number}" for number in range(30)] + ["", "x" * 70_000]
    assert list(client.map("puppet:1", iter(texts), params=ECHO)) == [text.encode() for text in texts]
    mixed = ["text", noise := os.urandom(99), file, "x" * 2**21]
    assert list(client.map("puppet:1", mixed, params=ECHO)) == [b"text", noise, b"file", b"x" * 2**21]
    for values in ([{"a": 1}, [2], None], [1, "text", None]):
        assert list(map(json.loads, client.map("puppet:1", json=values, params=ECHO))) == values
    (described,) = client.map("puppet:1", ["x"])
    assert json.loads(described)["label"] == "1"
    assert list(client.map("puppet:1", ["x"], params={"do": "nothing"})) == [b""]
    assert list(client.map("puppet:1", [])) == []


def test_map_raises_a_failure_in_its_turn_or_yields_it(client):
    results = client.map("talker:1", ["a", "bad", "c"])
    assert next(results) == b"A"
    with pytest.raises(JobFailed, match="no good"):
        next(results)
    first, failure, last = client.map("talker:1", ["a", "bad", "c"], return_exceptions=True)
    assert (first, failure.kind, last) == (b"A", "input", b"C")


def test_a_map_with_a_used_id_gives_results_only_for_the_same_inputs(client):
    name = os.urandom(4).hex()
    for _ in range(2):
        assert list(client.map("talker:1", [b"a", b"b"], id=name)) == [b"A", b"B"]
    for others, cause in (
        ([b"a", b"x"], "another item"),
        ([b"a"], "2 inputs"),
        ([b"a", b"b", b"c"], "not open"),
    ):
        with pytest.raises(ShepherdError, match=cause):
            list(client.map("talker:1", others, id=name))


def test_map_waits_for_an_item_that_is_retried_while_the_results_are_read(connect):
    def results(*numbers):
        return b"".join(b'{"name": "%d", "job": "j", "output": "%d"}\n' % (n, n) for n in numbers)

    group = b'{"id": "g", "state": "%s", "total": 3, "counts": {}, "finished_at": %s}'
    first, second, third = (group % (b"done", at) for at in (b"1", b"2", b"3"))
    running = group % (b"running", b"null")
    answers = [first, results(1, 3), running, second, results(1, 2), third, results(1, 2, 3)]
    answers += [first, results(1, 3), first]
    with scripted(lambda exchange, number: exchange.answer(200, answers[number - 1])) as server:
        assert list(connect(server.url).map("talker:1", ["a", "b", "c"])) == [b"1", b"2", b"3"]
        with pytest.raises(ShepherdError, match="Item 2 of group `g` was deleted"):
            list(connect(server.url).map("talker:1", ["a", "b", "c"]))


def test_a_map_that_is_given_up_cancels_its_group(client):
    def inputs():
        yield b"a"
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        list(client.map("talker:1", inputs(), params=steps(("gate", "never"))))
    assert next(client.groups()).wait().state == "cancelled"


def test_a_lost_reply_makes_one_group_and_broken_results_go_on(connect, client, node, pauses):
    def misbehave(exchange, number):
        answer = exchange.ask(node)
        if number > 1:
            exchange.answer(*answer[:2], cut_at=250 * len(pauses) if "/results" in exchange.path else None)

    before = len(list(client.groups()))
    with scripted(misbehave) as proxy, connect(proxy.url) as far:
        results = list(far.submit_group("talker:1", iter("abcdefgh")).results())
    assert [result["name"] for result in results] == list("12345678")
    assert (len(list(client.groups())), len(pauses) > 2) == (before + 1, True)


def test_results_that_changed_during_a_break_are_not_joined(connect, pauses):
    answers = [
        (200, b'{"id": "g", "state": "done", "counts": {}}'),
        (200, b"2\n3\n", None, 3),
        (200, b"1\n2\n3\n"),
    ]
    with scripted(lambda exchange, number: exchange.answer(*answers[number - 1])) as server:
        results = connect(server.url).group("g").results()
        assert next(results) == 2
        with pytest.raises(TransferFailed, match="have changed"):
            next(results)
