"""A node behind a real nginx: under a path prefix, with a short idle limit, and with a small body limit."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import pytest
import requests

from shepherd.client import Client, RequestFailed, transport
from shepherd.service.following import KEEP_AWAKE
from tests.client.rig import open_gate, steps
from tests.fixtures.nginx import nginx


@pytest.fixture(scope="module")
def connect():
    return Client


@pytest.fixture(scope="module")
def url(node, tmp_path_factory):
    with nginx(tmp_path_factory.mktemp("nginx"), node) as url:
        yield url


@pytest.mark.parametrize("route", ["jobs?", "predict?wait=0&", "predict?stream=1&"])
def test_location_leads_to_the_job_under_the_prefix(url, route):
    reply = requests.post(f"{url}/v1/{route}model=talker:1", timeout=120)
    assert reply.headers["Location"].startswith("/shepherd/v1/jobs/")
    assert requests.get(urljoin(reply.url, reply.headers["Location"]), timeout=60).json()["model"] == "talker"


def test_a_group_and_its_results_are_found_under_the_prefix(url):
    reply = requests.post(f"{url}/v1/groups?model=talker:1", '{"input": "baa"}', timeout=120)
    assert reply.headers["Location"].startswith("/shepherd/v1/groups/")
    group = urljoin(url, reply.headers["Location"])
    assert requests.get(f"{group}?wait=60", timeout=120).json()["state"] == "done"
    result = requests.get(f"{group}/results", timeout=60).json()
    assert requests.get(urljoin(url, result["url"]), timeout=60).text == "BAA"


@pytest.mark.parametrize("prefix", ["//elsewhere", "https://elsewhere", "/\\elsewhere", "/a?b", "/"])
def test_a_prefix_cannot_send_a_caller_to_another_host(node, prefix):
    reply = node.request("POST", "/v1/jobs?model=talker:1", headers={"X-Forwarded-Prefix": prefix})
    assert reply.headers["Location"] == f"/v1/jobs/{reply.json()['id']}"


def test_the_example_passes_large_bodies_long_urls_odd_names_and_streams(node, url):
    name, body = "a b/100% ?#ů.txt", bytes(10 * 2**20)
    with Client(url, "") as client:
        told = {**steps(("emit", "one"), ("gate", "proxied"), ("write", name[4:])), "long": "x" * 60_000}
        pieces = client.stream("talker:1", body, params=told)
        assert next(pieces) == "one"
        open_gate(node, "proxied")
        assert (list(pieces), pieces.job.result()) == ([], body)
        assert b"".join(pieces.job.stream(name[4:])) == b"written"
    assert requests.get(url, timeout=60).url == f"{url}/"


def test_nginxs_default_body_limit_is_named_with_its_remedy(node, tmp_path):
    with nginx(tmp_path, node, client_max_body_size="1m") as url, Client(url, "") as client:
        for size in (2**20 + 1, 30 * 2**20):
            with pytest.raises(RequestFailed, match=r"too large.*client_max_body_size") as raised:
                client.predict("talker:1", bytes(size))
            assert raised.value.status == 413


def test_nothing_is_silent_for_as_long_as_15_s():
    assert max(transport.LONGEST_WAIT, KEEP_AWAKE) <= 10


def test_every_long_wait_outlasts_an_idle_limit_and_is_done_only_once(node, tmp_path):
    """The limit is shorter than any wait, and the client's patience would not last for three cuts."""
    node.tell("load-2", "wait")
    with nginx(tmp_path, node, proxy_read_timeout="3s") as url, Client(url, "", patience=8) as client:
        told = steps(("print", "one"), ("emit", "one"), ("gate", "idle"), ("print", "two"), ("emit", "two"))
        job, begun = client.submit("talker:1", b"a", params=told), threading.Barrier(3)

        def after_the_first(pieces):
            first = next(pieces)
            begun.wait()
            return first + "".join(pieces)

        with ThreadPoolExecutor(6) as pool:
            waits = [pool.submit(after_the_first, each) for each in (job.pieces(), job.follow())]
            begun.wait()
            waits += [
                pool.submit(client.job(job.id).result),
                pool.submit(client.predict, "talker:1", b"b"),
                pool.submit(lambda: client.submit("talker:1", wait=120).state),
                pool.submit(lambda: client.deploy("puppet:2")["state"]),
            ]
            time.sleep(13)
            open_gate(node, "idle")
            node.tell("loaded")
        assert [each.result() for each in waits] == ["onetwo", "one\ntwo\n", b"A", b"B", "done", "live"]
        assert len(client.deployments("puppet")) == 1
