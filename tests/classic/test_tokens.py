"""The classic routes with tokens, and with a folder for storage."""

import pytest

from tests.classic.rig import ClassicNode

ROLES = {"ann": "submit", "bob": "submit", "reader": "read", "boss": "admin"}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = ClassicNode(tmp_path_factory.mktemp("classic"))
    tokens = [{"name": name, "token": f"{name}-token", "role": role} for name, role in ROLES.items()]
    try:
        yield node.configure(sheep={"only": node.bare()}, auth={"tokens": tokens}).start()
    finally:
        node.close()


def signed(node, name):
    node.headers = {"Authorization": f"Bearer {name}-token"}
    return node


def test_nothing_is_open(node):
    for method, path in (("POST", "/start-job"), ("GET", "/status"), ("OPTIONS", "/jobs/a/result")):
        reply = signed(node, "wolf").request(method, path, headers={"Origin": "http://page.test"})
        assert (reply.status_code, list(reply.json())) == (401, ["message"])
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert "are open" not in node.log()


def test_roles_and_owners_hold(node):
    job_id = signed(node, "ann").finish("mine")
    assert node.get("/status").status_code == 403
    for route in ("status", "wait_ready", "result", "input"):
        assert signed(node, "bob").get(f"/jobs/{job_id}/{route}").status_code == 400
        assert signed(node, "reader").get(f"/jobs/{job_id}/{route}").status_code == 200
    assert signed(node, "bob").start_job(job_id).status_code == 409
    assert signed(node, "reader").start_job(job_id).status_code == 403
    assert node.get("/status").status_code == 200
    signed(node, "boss").finish(job_id=job_id)
    assert signed(node, "ann").get(f"/jobs/{job_id}/result").text == "MINE"


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_without_buckets_a_job_runs_again_on_its_own_inputs(node, size):
    job_id = f"No_Bucket.{size}"
    assert signed(node, "ann").start_job(job_id).status_code == 400
    first = node.ready(node.begin("a" * size, job_id, name="absent"))
    second = node.ready(node.begin(None, job_id))
    assert (first["status"], second["status"]) == ("failed", "done")
    assert node.get(f"/jobs/{job_id}/result").text == "A" * size
    assert node.start_job(job_id, "a" * size).status_code == 409
