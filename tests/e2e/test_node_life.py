"""Starting, stopping and killing a node."""

import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.fixtures.events import waiters
from tests.fixtures.node import Node, is_alive, on_both
from tests.fixtures.support import until


@on_both
def test_job_survives_node_kill(serve, kind, request):
    node = serve(pool={"parked": 1})
    finished = node.run("2", "echo", data=b"kept" * 50_000)["id"]
    running = node.hold("1")
    queued = [node.submit(version, "echo", data=version * size) for version in "12" for size in (1, 700_000)]
    children = node.children()

    node.stop(signal.SIGKILL)
    until(lambda: not any(map(is_alive, children)))
    if kind == "docker":
        until(lambda: not node.containers(request.getfixturevalue("docker_client")))

    node.tell("go")
    node.start()
    assert node.result(running)["attempt"] == 2
    results = [node.get(f"/v1/jobs/{job}/result", wait=100).content for job in queued]
    assert results == [b"1", b"1" * 700_000, b"2", b"2" * 700_000]
    assert node.get(f"/v1/jobs/{finished}/result").content == b"kept" * 50_000
    assert node.starts().count(finished) == 1


def test_every_job_that_a_reply_named_survives_a_kill_in_full_flow(serve):
    node, named = serve(), {}

    def submit_until_it_dies(caller):
        try:
            for number in range(100_000):
                data = f"{caller}-{number}".encode()
                named[node.submit(do="echo", data=data)] = data
        except OSError:
            return

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(submit_until_it_dies, caller) for caller in range(4)]
        until(lambda: len(node.starts()) > 100)
        node.stop(signal.SIGKILL)
    assert [caller.result() for caller in callers] == [None] * 4
    node.start()
    assert {job: node.get(f"/v1/jobs/{job}/result", wait=100).content for job in named} == named


def test_a_hung_runner_dies_with_its_node_and_a_sound_one_even_without_the_guard(serve):
    node = serve(pool={"sheep": 2})
    node.hold(do="hang")
    node.tell("go")
    children = node.children()
    node.stop(signal.SIGKILL)
    until(lambda: not any(map(is_alive, children)))

    node = serve()
    node.predict()
    children = node.children()
    node.process.send_signal(signal.SIGSTOP)
    next(child for child in children if "guard" in " ".join(child.cmdline())).kill()
    node.stop(signal.SIGKILL)
    until(lambda: not any(map(is_alive, children)))


@on_both
def test_sigterm_lets_the_running_job_finish_and_keeps_the_rest(serve):
    node = serve(shutdown_grace=100)
    running, queued = node.hold(), node.submit("2")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(node.result, running)
        until(lambda: waiters(node) == 1)
        node.process.terminate()
        until(lambda: node.get("/readyz").status_code == 503)
        refused = node.send("/v1/jobs")
        assert (refused.status_code, refused.json()["code"]) == (503, "stopping")
        node.tell("go")
        assert waiter.result()["attempt"] == 1
    assert node.process.wait(100) == 0
    assert node.starts() == [running]
    assert node.start().result(queued)["attempt"] == 1


def test_a_job_that_outlasts_the_grace_is_requeued_free_of_charge(serve):
    node = serve(shutdown_grace=0.1, model={"attempts": 1})
    job, children = node.hold(), node.children()
    assert node.stop() == 0
    assert not any(map(is_alive, children))
    assert not (node.data / "scratch").exists()
    node.tell("go")
    assert node.start().result(job)["attempt"] == 1


def test_measured_times_are_remembered_across_restarts(serve):
    node = serve()
    node.predict(params={"seconds": 0.2})
    node.stop()
    node.start().predict("2")
    node.stop()
    with closing(sqlite3.connect(node.data / "ledger.db")) as ledger:
        query = "SELECT json_extract(profile, '$.load'), json_extract(profile, '$.run') FROM profiles"
        load, run = ledger.execute(f"{query} WHERE version = '1'").fetchone()
    assert load > 0 and run >= 0.2


def test_a_second_node_on_the_same_data_root_or_port_stops_and_harms_nothing(serve, tmp_path):
    node = serve()
    job = node.hold(data=b"x" * 700_000, do="echo")
    elsewhere = Node(tmp_path / "elsewhere").configure()
    for command, words in [
        (node.command(), "Another node is running"),
        (elsewhere.command("--port", node.url.rpartition(":")[2]), "Address already in use"),
    ]:
        second = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (second.returncode, words in second.stderr, "Traceback" in second.stderr) == (2, True, False)
    node.tell("go")
    assert (node.wait(job)["state"], node.job(job)["attempts"]) == ("done", 1)
