"""A task, from a node that does not run it."""

import contextlib
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import browser as browser
from tests.fixtures.node import Node, storage_section
from tests.fixtures.relay import Relay
from tests.fixtures.support import until
from tests.tasks.rig import graph, writing_graphs


@pytest.fixture(scope="module")
def nodes(start, postgres, minio, tmp_path_factory):
    """One with a sheep, one with none, and what stands between the first and the database."""
    database = postgres.database()
    shared = {"storage": storage_section(minio.settings()), "lease": "2m"}  # It outlasts a slow commit.
    address, front = urlsplit(database), Node(tmp_path_factory.mktemp("front"))
    with Relay((address.hostname, address.port)) as relay:
        relayed = database.replace(f":{address.port}", f":{relay.port}")
        with (
            start({"plain": {}}, node="barn", database=relayed, **shared) as barn,
            contextlib.closing(front),
        ):
            front.configure(node="front", pools={}, database=database, **shared).start()
            until(front.sheep)
            yield barn, front, relay


def test_another_node_shows_graphs_and_files_while_the_task_runs_and_afterwards(nodes):
    barn, front, _ = nodes
    code = f"""
        (out / "logs").mkdir()
        (out / "logs/events").write_bytes(bytes(range(256)) * 5000)
        (out / "link").symlink_to("/etc/hostname")
        (out / "folder").symlink_to("/etc")
        {writing_graphs(graph([0.9, float("nan")]))}
        gate("first")
        with open(out / "logs/events", "ab") as events:
            events.write(b"more")
        (job / "graphs.json").write_text('[{{"name": "lo')
        gate("second")
        result(1)
    """
    events, good = bytes(range(256)) * 5000, [graph([0.9, None])]
    job = barn.begin(code)
    url = f"/v1/jobs/{job}"

    barn.reach(job, "first")
    reply = front.get(f"{url}/graphs")
    assert (reply.json(), reply.headers.get("Shepherd-Note")) == (good, None)
    listed = front.get(f"{url}/out").json()
    assert listed["files"] == [{"name": "logs/events", "size": len(events)}]
    assert front.get(f"{url}/out/logs/events").content == events
    for name in ("link", "folder/hostname", "logs", "absent"):
        assert front.get(f"{url}/out/{name}").json()["code"] == "unknown_file"
    assert front.get(f"{url}/out/..%2Fparams.json").status_code == 400

    def check_the_last_state():
        reply = front.get(f"{url}/graphs")
        assert (reply.json(), "half-written" in reply.headers["Shepherd-Note"]) == (good, True)
        rest = front.request("GET", f"{url}/out/logs/events", headers={"Range": f"bytes={len(events)}-"})
        assert (rest.status_code, rest.content) == (206, b"more")
        assert front.get(f"{url}/out").json()["run"] == listed["run"]

    barn.open(job, "first")
    barn.reach(job, "second")
    check_the_last_state()
    barn.open(job, "second")
    assert front.wait(job)["state"] == "done"
    check_the_last_state()
    assert "[shepherd] graphs.json is half-written" in front.get(f"{url}/logs").text
    assert [file["name"] for file in front.get(f"{url}/out").json()["files"]] == ["logs/events", "output"]


def test_the_jobs_page_plots_the_graphs_as_they_grow(nodes, browser):
    barn, front, _ = nodes
    name = "<b>loss</b>"
    early, late = graph([0.9, 0.75], name=name), graph([0.9, 0.75, None, 0.25], name=name)
    job = barn.begin(f'{writing_graphs(early)}; gate("go"); {writing_graphs(late)}')
    barn.reach(job, "go")
    page = browser.new_page(reduced_motion="reduce")
    page.goto(f"{front.url}/#/jobs/{job}")
    expect(page.locator("figure h3")).to_have_text(name)
    expect(page.locator(".plot .legend strong")).to_have_text("0.75")
    barn.open(job, "go")
    expect(page.locator(".plot .legend strong")).to_have_text("0.25")
    assert page.locator(".plot svg path").get_attribute("d").count("M") == 2  # The gap breaks the line.


def test_a_node_that_was_cut_off_makes_no_version_of_a_job_that_it_has_lost(nodes, docker_client):
    barn, front, relay = nodes
    job = barn.begin('gate("go")', snapshot=f"{barn.model}:late")
    barn.reach(job, "go")

    def published():
        return docker_client.api.images(f"{barn.model}:late")

    def unnamed():
        """For each such image, whether it is the commit that a snapshot is made from."""
        found = docker_client.api.images(filters={"dangling": True, "label": f"made-for={barn.model}"})
        return ["shepherd.unfinished-snapshot" in image["Labels"] for image in found]

    relay.cut()
    try:
        assert front.post(f"/v1/jobs/{job}/cancel").ok
        barn.open(job, "go")
        until(lambda: unnamed() == [False] or published())
    finally:
        relay.restore()
    until(lambda: front.job(job)["container"])
    assert ("Committing" in front.get(f"/v1/jobs/{job}/logs").text, published()) == (True, [])
    until(lambda: not unnamed())
