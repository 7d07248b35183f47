"""A task's graphs and files, seen through a node that does not run it."""

import contextlib

from tests.fixtures.node import Node, storage_section
from tests.fixtures.support import until
from tests.tasks.rig import graph, writing_graphs


def test_another_node_shows_graphs_and_files_while_the_task_runs_and_afterwards(
    start, database_url, s3, tmp_path
):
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
    shared = {"database": database_url, "storage": storage_section(s3)}
    events, good = bytes(range(256)) * 5000, [graph([0.9, None])]
    with start({"plain": {}}, node="barn", **shared) as barn, contextlib.closing(Node(tmp_path)) as front:
        front.configure(node="front", pools={}, **shared).start()
        until(front.sheep)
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
