import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from shepherd.client import RequestFailed, TransferFailed, Unreachable, WaitTimeout
from shepherd.client.streams import parse_events, resume_at
from shepherd.client.transport import retry_after
from tests.client.rig import open_gate, scripted, steps
from tests.fixtures.support import free_port, until


def busy(exchange, seconds):
    exchange.answer(429, b'{"code": "queue_full", "detail": "Full."}', {"Retry-After": seconds})


def test_every_call_rides_out_a_kill(client, node, tmp_path):
    (file := tmp_path / "file").write_bytes(data := os.urandom(2**22))
    script = steps(("print", "begun"), ("emit", 1), ("gate", "back"), ("print", "ended"), ("emit", 2))
    job = client.submit("talker:1", "held", params=script)
    events, log = client.job(job.id).events(), client.job(job.id).follow()
    assert next(event.data for event in events if event.kind == "output") == 1
    begun = next(log)

    def kill_once(sent, total):
        if sent > total / 2 and not killed:
            killed.append(node.stop(signal.SIGKILL))

    killed = []
    with ThreadPoolExecutor(5) as threads:
        calls = [threads.submit(call) for call in (job.result, lambda: list(events), lambda: "".join(log))]
        predicted = threads.submit(client.predict, "talker:1", "queued")
        until(lambda: len(list(client.jobs())) == 2)
        uploaded = threads.submit(client.submit, "talker:1", file, on_bytes=kill_once)
        until(lambda: killed)
        open_gate(node, "back")
        node.start()
        result, later_events, later_log = (call.result() for call in calls)
        assert (result, predicted.result(), uploaded.result().result()) == (b"HELD", b"QUEUED", data.upper())
    assert len(list(client.jobs())) == 3
    assert [event.data for event in later_events if event.kind == "output"] == [1, 2]
    assert later_events[-1].data["state"] == "done"
    assert (begun + later_log).endswith("begun\nended\n")


def test_a_lost_reply_does_nothing_twice(connect, client, node, pauses):
    def lose_every_other_change(exchange, _):
        answer = exchange.ask(node)
        if exchange.command == "GET" or sum(seen.command != "GET" for seen in proxy.seen) % 2 == 0:
            exchange.answer(*answer)

    before = len(list(client.jobs()))
    with scripted(lose_every_other_change) as proxy, connect(proxy.url) as far:
        job = far.submit("talker:1", "x", params=steps(("gate", "never")))
        assert len(list(client.jobs())) == before + 1
        assert (job.cancel().state, job.retry().final, job.cancel().state) == (
            "cancelled",
            False,
            "cancelled",
        )
        job.delete()
        assert len(list(client.jobs())) == before

        for version in "121":
            client.deploy("talker", version)
        with pytest.raises(Unreachable, match="may have taken effect"):
            far.rollback("talker")
    assert [each["state"] for each in client.deployments("talker")].count("rolled_back") == 1


def test_a_download_goes_on_from_where_it_broke(connect, client, node, tmp_path, pauses):
    job = client.submit("puppet:1", data := os.urandom(300_000), params={"do": "echo"}).wait()
    with scripted(lambda exchange, _: exchange.answer(*exchange.ask(node), cut_at=100_000)) as proxy:
        (path,) = connect(proxy.url).job(job.id).download(tmp_path)
    assert path.read_bytes() == data
    assert [seen.headers["Range"] for seen in proxy.seen[1:]] == [None, "bytes=100000-", "bytes=200000-"]


def test_a_download_that_fails_leaves_what_was_there(connect, client, node, tmp_path, pauses):
    job = client.submit("puppet:1", bytes(300_000), params={"do": "echo"}).wait()
    (tmp_path / "output").write_text("earlier")

    def die_halfway(exchange, number):
        if number <= 2:
            exchange.answer(*exchange.ask(node), cut_at=100_000)

    with scripted(die_halfway) as proxy, pytest.raises(Unreachable):
        connect(proxy.url, patience=1).job(job.id).download(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"output": "earlier"}


@pytest.mark.parametrize("name", ["../escaped", "{folder}/escaped", "a/../../escaped", ""])
def test_a_name_from_the_node_cannot_leave_the_folder(connect, name, tmp_path):
    outputs = [{"name": name.format(folder=tmp_path), "size": 1}]
    job = json.dumps({"id": "j", "state": "done", "history": [], "outputs": outputs}).encode()
    with scripted(lambda exchange, _: exchange.answer(200, job)) as server, pytest.raises(TransferFailed):
        connect(server.url).job("j").download(tmp_path / "folder")
    assert list(tmp_path.iterdir()) == []


def test_events_resume_with_none_lost_or_repeated(connect, client, node, pauses):
    job = client.submit("talker:1", "x", params=steps(*(("emit", n) for n in range(4)))).wait()

    def cut_in_the_second_event(exchange, _):
        status, body, _ = exchange.ask(node)
        exchange.answer(status, body, cut_at=body.find(b"\n\n") + 9 if b"event:" in body else None)

    with scripted(cut_in_the_second_event) as proxy:
        *outputs, last = connect(proxy.url).job(job.id).events()
    assert ([event.data for event in outputs], last.data["state"], len(pauses)) == ([0, 1, 2, 3], "done", 4)


def test_a_followed_log_resumes_with_nothing_lost_or_repeated(connect, client, node, pauses):
    job = client.submit("talker:1", "x", params=steps(*(("print", f"řádek {n}") for n in range(5)))).wait()

    def cut_the_first_stream(exchange, number):
        status, body, _ = exchange.ask(node)
        exchange.answer(status, body, cut_at=11 if number == 2 else None)

    with scripted(cut_the_first_stream) as proxy:
        assert "".join(connect(proxy.url).job(job.id).follow(tail=3)) == "řádek 2\nřádek 3\nřádek 4\n"
    assert len(pauses) == 1


def test_retry_after_is_honoured_while_patience_lasts(connect, pauses):
    with scripted(lambda exchange, _: busy(exchange, 7)) as server, pytest.raises(RequestFailed) as raised:
        connect(server.url, patience=25).submit("m", "x")
    assert (raised.value.code, [int(pause) for pause in pauses]) == ("queue_full", [7, 7, 7])
    assert len({seen.path for seen in server.seen}) == 1
    assert (retry_after("soon"), retry_after(formatdate(0, usegmt=True))) == (None, 0)


def test_a_node_that_has_never_answered_gets_less_patience(connect, pauses):
    url = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unreachable, match="Connection refused") as raised:
        connect(url, first_patience=3).submit("m", "x")
    assert (round(sum(pauses)), raised.value.in_doubt) == (3, False)


def test_a_wait_ends_on_time_while_the_node_is_away(connect, client, node):
    job = client.submit("talker:1", "x", params=steps(("gate", "never")))
    with scripted(lambda exchange, number: number == 1 and exchange.answer(*exchange.ask(node))) as proxy:
        far = connect(proxy.url, patience=3600).job(job.id)
        with pytest.raises(WaitTimeout) as raised:
            far.wait(0.1)
    job.cancel()
    assert isinstance(raised.value.__cause__, Unreachable)


def test_a_submission_that_loses_the_node_while_it_waits_names_its_job(connect, client, node, pauses):
    def accept_and_vanish(exchange, number):
        if number == 1:
            exchange.path = exchange.path.replace("wait=10", "wait=0")
            exchange.answer(*exchange.ask(node))

    with scripted(accept_and_vanish) as proxy, pytest.raises(Unreachable) as raised:
        connect(proxy.url, patience=0.2).submit(
            "talker:1", params=steps(("gate", "never")), id="lost", wait=600
        )
    client.job("lost").cancel()
    assert (raised.value.in_doubt, raised.value.job_id) == (True, "lost")


def test_a_silent_node_is_given_up(connect, node):
    node.process.send_signal(signal.SIGSTOP)
    os.waitpid(node.process.pid, os.WUNTRACED)
    try:
        with pytest.raises(Unreachable, match="timed out") as raised:
            connect(node.url, timeout=0.1, patience=0.3).submit("talker:1", "x", id="silent")
    finally:
        node.process.send_signal(signal.SIGCONT)
    assert (raised.value.in_doubt, raised.value.job_id) == (True, "silent")


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((200, b"<html>"), "not answer as a Shepherd node"),
        ((200, b"[]"), "not answer as a Shepherd node"),
        ((404, b'{"detail": "Not Found"}'), "answered 404"),
        ((302, b"", {"Location": "/login"}), "redirects to `/login`"),
    ],
)
def test_another_kind_of_server_is_named_as_such(connect, answer, complaint):
    with scripted(lambda exchange, _: exchange.answer(*answer)) as server:
        client = connect(f"{server.url}/prefix/", "token")
        for call in (client.sheep, lambda: client.predict("m", "x")):
            with pytest.raises(RequestFailed, match=complaint):
                call()
    assert [seen.path.partition("?")[0] for seen in server.seen] == ["/prefix/v1/sheep", "/prefix/v1/predict"]
    assert server.seen[0].headers["Authorization"] == "Bearer token"


def test_events_are_parsed_wherever_their_chunks_end():
    stream = b": hi\r\n\r\nid: 7\r\nevent: output\r\ndata: [1,\r\ndata: 2]\r\n\r\nevent: cut\ndata: 1\n"
    for size in (1, 2, 5, len(stream)):
        chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
        assert list(parse_events(chunks)) == [(None, None), ("7", ("output", [1, 2]))]


def test_the_place_in_a_log_is_found_among_equal_lines_and_not_in_another_attempt():
    assert resume_at(b"a\na\na\n", b"a\n", 4) == 4
    assert resume_at(b"a\nb\nc\n", b"b\n", 2) == 4
    assert resume_at(b"other\n", b"b\n", 2) == 0
