"""Nodes that share PostgreSQL and MinIO act as one, and cover for each other."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from tests.fixtures.node import Node, storage_section, write_puppet
from tests.fixtures.relay import Relay
from tests.fixtures.support import until
from tests.fixtures.traffic import traffic


@pytest.fixture
def join(serve, database_url, s3):
    def start(name, **sections):
        shared = {"database": database_url, "storage": storage_section(s3)}
        return serve(node=name, **{**shared, **sections})

    return start


def know_each_other(*nodes):
    until(lambda: len({tuple((sheep["node"], sheep["id"]) for sheep in node.sheep()) for node in nodes}) == 1)


def test_a_front_end_answers_for_everything_that_another_node_runs(join):
    front, barn = join("front", pools={}), join("barn")
    know_each_other(front, barn)
    assert front.get("/v1/models").json()["models"][0]["versions"] == ["1", "2", "3"]
    assert front.predict(do="echo", data=b"x" * 700_000).content == b"x" * 700_000

    job = front.submit(params={"gate": "go"})
    until(lambda: front.get(f"/v1/jobs/{job}/logs").text == "waiting for go\n")
    assert (front.job(job)["node"], front.job(job)["sheep"]) == ("barn", "cpu-0")
    behind = front.submit("2")
    until(lambda: "barn.cpu-0" in front.job(behind)["waiting"]["detail"])
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(front.result, job)
        barn.tell("go")
        assert waiter.result()["label"] == "1"

    assert "loading puppet:1" in front.get("/v1/sheep/barn.cpu-0/logs").text
    assert front.post("/v1/sheep/barn.cpu-0/drain").json()["state"] == "draining"
    assert barn.sheep()[0]["state"] == "draining"
    assert front.send("/v1/jobs", sheep="front.cpu-0").status_code == 422


def test_a_cancel_at_one_node_stops_the_model_on_another(join):
    front, barn = join("front", pools={}), join("barn")
    barn.tell("go")
    job = barn.hold(do="until_cancelled")
    assert front.post(f"/v1/jobs/{job}/cancel").json()["state"] == "cancelled"
    until(lambda: f"1 cancelled {job}" in barn.events())


def test_an_id_names_one_job_whichever_nodes_are_asked(join):
    nodes = [join("a"), join("b")]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda node: node.send("/v1/jobs", id="once", data=b"x"), nodes * 4))
    assert sorted(reply.status_code for reply in replies) == [200] * 7 + [202]
    nodes[0].wait("once")
    assert nodes[0].starts() + nodes[1].starts() == ["once"]


def test_two_nodes_do_not_both_load_a_version_for_one_job(join):
    nodes = [join("a", pool={"parked": 0}), join("b", pool={"parked": 0})]
    know_each_other(*nodes)
    for number, version in enumerate("123"):
        assert nodes[number % 2].predict(version).ok
        assert nodes[1 - number % 2].predict(version).ok
    assert sum(event.endswith("load") for node in nodes for event in node.events()) == 3


def test_max_concurrency_holds_across_nodes(join):
    a, b = (join(name, model={"max_concurrency": 1}) for name in "ab")
    know_each_other(a, b)
    a.hold("1", sheep="a.cpu-0")
    job = b.submit("2", sheep="b.cpu-0")
    until(lambda: b.job(job)["waiting"]["reason"] == "concurrency")
    assert b.events() == []
    a.tell("go")
    assert b.wait(job)["node"] == "b"


def test_a_deployment_at_one_node_moves_the_alias_on_all_with_no_failed_request(join):
    front, barn = join("front", pools={}), join("barn", scheduler={"max_wait": 0.2})
    know_each_other(front, barn)
    barn.tell("load-3", "raise")
    assert front.deploy("1").ok
    with traffic(barn, None) as flow:
        flow.wait_for(5)
        assert "the weights are missing" in front.deploy("3").json()["log"]
        assert front.deploy("2").ok and barn.predict(None).json()["label"] == "2"
        assert barn.roll_back().ok and front.predict(None).json()["label"] == "1"


def test_a_killed_node_loses_its_jobs_to_the_others(join):
    a, b = join("a", lease=4), join("b", lease=4)
    b.post("/v1/sheep/cpu-0/drain")
    job = a.hold()
    a.stop(signal.SIGKILL)
    b.tell("go")
    b.post("/v1/sheep/cpu-0/resume")
    assert (b.result(job)["attempt"], b.job(job)["node"]) == (2, "b")
    assert "The node a was lost" in b.job(job)["history"][2]["reason"]
    until(lambda: [sheep["node"] for sheep in b.sheep()] == ["b"])


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_a_node_that_returns_has_its_late_result_dropped(join, database_url, minio, s3, fault):
    address = urlsplit(database_url)
    with Relay((address.hostname, address.port)) as relay:
        a = join("a", lease=4, database=database_url.replace(f":{address.port}", f":{relay.port}"))
        b = join("b", lease=4)
        b.post("/v1/sheep/cpu-0/drain")
        job = a.hold()
        a.process.send_signal(signal.SIGSTOP) if fault == "frozen" else relay.silence()
        a.tell("go")
        b.tell("go")
        b.post("/v1/sheep/cpu-0/resume")
        result = b.result(job)

        a.process.send_signal(signal.SIGCONT) if fault == "frozen" else relay.restore()
        until(lambda: a.predict(do="nothing", sheep="a.cpu-0").ok)
        assert (a.result(job), result["attempt"], a.job(job)["node"]) == (result, 2, "b")
        until(
            lambda: (
                sum("outputs" in o.object_name for o in minio.client.list_objects(s3.bucket, recursive=True))
                == 1
            )
        )
        a.stop()


def test_jobs_that_only_an_absent_node_can_run_wait_for_it(join):
    front, barn = join("front", pools={}, scheduler={"max_wait": 0.1}), join("barn")
    write_puppet(barn.models / "puppet/4", "4")
    until(lambda: front.predict("4").ok)
    barn.stop()
    job = front.submit("4")
    until(lambda: front.job(job)["waiting"]["reason"] == "unavailable")
    assert front.run("1", expires=1)["error"]["kind"] == "expired"
    barn.start()
    assert front.result(job)["label"] == "4"


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_an_outage_of_the_database_refuses_new_jobs_and_costs_no_attempt(join, own_postgres, fault):
    url = own_postgres.database()
    a, b = (join(name, database=url, lease=6) for name in "ab")
    running = a.hold(sheep="a.cpu-0")
    queued = b.submit("2", sheep="a.cpu-0")

    def find_it_down():
        leases_lapse = time.monotonic() + 6
        a.tell("go")
        with ThreadPoolExecutor() as pool:
            ready = pool.submit(a.get, "/readyz")
            refused = b.send("/v1/jobs", sheep="a.cpu-0")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
        assert "PostgreSQL" in refused.json()["detail"]
        assert (ready.result().status_code, a.get("/healthz").status_code) == (503, 200)
        until(lambda: time.monotonic() > leases_lapse)

    if fault == "killed":
        own_postgres.kill()
        find_it_down()
        own_postgres.start()
    else:
        with own_postgres.frozen():
            find_it_down()
    until(lambda: a.get("/readyz").ok and b.get("/readyz").ok)
    assert [b.result(job)["attempt"] for job in (running, queued)] == [1, 1]
    assert a.starts() == [running, queued]


def test_mistakes_in_setting_up_several_nodes_are_named(join, database_url, s3, tmp_path):
    join("barn")
    good = {"node": "other", "database": database_url, "storage": storage_section(s3)}
    for mistake, words in [
        ({"node": "barn"}, "Another node on this database is named `barn`"),
        ({"storage": {}}, "S3"),
        ({"database": database_url + "x"}, "does not exist"),
    ]:
        command = Node(tmp_path / "second").configure(**{**good, **mistake}).command()
        second = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (second.returncode, words in second.stderr, "Traceback" in second.stderr) == (2, True, False)


def test_a_deployment_replaces_the_versions_runners_on_all_nodes_with_no_failed_request(join):
    front, *barns = join("front", pools={}), join("east"), join("west")
    know_each_other(front, *barns)

    def runners():
        return {front.predict("1", sheep=f"{name}.cpu-0").json()["runner"] for name in ("east", "west")}

    old = runners()
    until(lambda: all(sheep["model"] for sheep in front.sheep()))
    with traffic(front, "1") as flow:
        flow.wait_for(5)
        assert front.deploy("1").status_code == 200
        assert not runners() & old
        flow.wait_for(5)
