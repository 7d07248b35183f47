"""What a request costs follows the request, and not the callers, jobs and files beside it."""

import asyncio
import contextlib
import signal
import socket
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from click.testing import CliRunner

from shepherd.cli import main
from shepherd.client import Client
from shepherd.jobs import File, State, Target
from shepherd.ledger import queue
from tests.e2e.test_bounds import UNHOARDING, Gauge, MiB, read_reply
from tests.fixtures.node import PATIENCE
from tests.fixtures.support import until
from tests.ledger import rig

V1, V2 = Target("puppet", "1"), Target("puppet", "2")


def restart_with(node, jobs):
    """Many jobs are put straight into the ledger, which is far quicker than sending them."""

    async def fill():
        async with rig.Node(
            node.data / "ledger.db", node_id=(node.data / "node-id").read_text().strip()
        ) as ledger:
            await ledger.writer.write(lambda db: queue.insert(db, jobs))

    node.stop()
    asyncio.run(fill())
    node.start()


def count(node, rows):
    with contextlib.closing(sqlite3.connect(node.data / "ledger.db")) as db:
        return db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]


def test_a_rollback_of_a_deep_queue_outlasts_a_kill(serve):
    node = serve()
    for version in "12":
        assert node.deploy(version).json()["state"] == "live"
    held = '{"gate": "go"}'
    restart_with(node, [rig.new_job(None, V2, alias="default", params=held) for _ in range(20_000)])
    until(node.starts)
    with ThreadPoolExecutor() as callers:
        callers.submit(node.roll_back)
        until(lambda: count(node, "deployments WHERE state = 'rolled_back'"))
        node.stop(signal.SIGKILL)
    with_the_sheep = count(node, "jobs WHERE state = 'running'")
    node.start()
    until(lambda: not count(node, "intents"))
    assert count(node, "jobs WHERE version = '2'") <= with_the_sheep < 100
    assert count(node, "jobs") == 20_000


def test_jobs_with_20000_outputs_are_listed_read_and_deleted_in_little_memory(serve):
    node = serve()
    outputs = tuple(File(f"part/{n}", len(str(n)), "text/plain", None, b"%d" % n) for n in range(20_000))
    ended = {"state": State.DONE, "token": "t", "finished_at": 4e9}
    jobs = [rig.new_job(f"big-{n}", V1, outputs=outputs, **ended) for n in range(10)]
    restart_with(node, [*jobs, rig.new_job("small", V1, outputs=outputs[:11], **ended)])
    gauge = Gauge(node)

    brief = node.get("/v1/jobs", files=0)
    totals = [(job["outputs"], job["output_count"], job["output_size"]) for job in brief.json()["jobs"]]
    assert (totals, len(brief.content) < 10_000) == ([(None, 11, 12), *[(None, 20_000, None)] * 10], True)
    for number in (0, 63, 64, 19_999):
        assert node.get(f"/v1/jobs/big-3/outputs/part/{number}").text == str(number)
    assert node.get("/v1/jobs/big-3/out/part/19999").text == "19999"
    for route, status in (("graphs", 200), ("logs", 200), ("out/part", 404)):
        assert node.get(f"/v1/jobs/big-3/{route}").status_code == status
    assert "`part/29`" in node.get("/v1/jobs/big-3/outputs/part").json()["detail"]
    assert node.get("/v1/jobs/big-3/result").status_code == 204
    assert node.request("DELETE", "/v1/jobs/big-3").status_code == 204
    assert "big-9" in CliRunner().invoke(main, ["jobs", "--url", node.url]).stdout
    assert gauge.more_memory_at_peak() < 8 * MiB

    assert [len(job["outputs"]) for job in node.get("/v1/jobs").json()["jobs"]] == [11, *[20_000] * 9]
    assert gauge.more_memory_at_peak() < 50 * MiB
    assert len(next(Client(node.url).jobs(files=False)).outputs) == 11
    until(lambda: count(node, "files") == 9 * 20_000 + 11)


def test_callers_who_wait_hold_none_of_their_inputs(serve):
    node = serve(environment=UNHOARDING)
    node.predict(data=bytes(400 * 1024))
    node.hold()
    gauge, address = Gauge(node), urlsplit(node.url)
    with contextlib.ExitStack() as stack:
        callers = []
        for number, size in enumerate([400 * 1024] * 200 + [60_000] * 200):
            callers.append(
                stack.enter_context(socket.create_connection((address.hostname, address.port), PATIENCE))
            )
            head = f"POST /v1/predict?model=puppet:1 HTTP/1.1\r\nHost: {address.netloc}\r\nConnection: close"
            callers[-1].sendall(f"{head}\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(size))
            if number % 10 == 9:
                until(lambda: count(node, "jobs") == len(callers) + 2)
        print(f"waiting: {gauge.more_memory() / MiB:.0f} MiB more")
        assert gauge.more_memory() < 18 * MiB
        node.tell("go")
        assert {read_reply(caller)[0] for caller in callers} == {200}


def test_what_a_batch_prints_is_stored_and_held_once(serve):
    node = serve(model={"env": {"MAX_BATCH": "32"}}, environment=UNHOARDING)
    node.hold("2")
    jobs = [node.submit(do="babble", params={"megabytes": 8 * (number == 7)}) for number in range(32)]
    gauge = Gauge(node)
    node.tell("go")
    assert {node.wait(job)["state"] for job in jobs} == {"done"}
    assert gauge.more_memory_at_peak() < 48 * MiB
    assert [file.stat().st_size // MiB for file in node.stored_files()] == [8]

    for job in jobs[:-1]:
        assert node.request("DELETE", f"/v1/jobs/{job}").status_code == 204
    assert len(node.get(f"/v1/jobs/{jobs[-1]}/logs").content) > 8 * MiB
    node.request("DELETE", f"/v1/jobs/{jobs[-1]}")
    assert node.stored_files() == []


def test_many_callers_at_once_fill_the_queue_exactly(serve):
    node = serve(limits={"queued_jobs": 50})
    node.hold()
    with ThreadPoolExecutor(80) as callers:
        replies = list(
            callers.map(lambda n: node.send("/v1/jobs", "2", id=f"j{n}", data=bytes(100_000)), range(160))
        )
    assert Counter(reply.status_code for reply in replies) == {202: 50, 429: 110}
    until(lambda: len(node.stored_files()) == 50)
    accepted = next(reply.json()["id"] for reply in replies if reply.ok)
    assert node.send("/v1/jobs", "2", id=accepted, data=bytes(100_000)).status_code == 200
