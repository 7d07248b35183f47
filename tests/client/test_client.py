import gzip
import hashlib
import io
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from shepherd.client import (
    DeploymentFailed,
    JobCancelled,
    JobFailed,
    JobInfo,
    RequestFailed,
    ShepherdError,
    TransferFailed,
    WaitTimeout,
)
from tests.client.rig import open_gate, steps

ECHO = {"do": "echo"}


def test_importing_it_leaves_the_server_out():
    code = "import sys, shepherd.client; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "shepherd.client.job" in modules
    assert not {"aiohttp", "asyncio", "click", "docker", "rich", "zmq", "shepherd.config"} & set(modules)


def test_every_kind_of_input_arrives_byte_for_byte(client, tmp_path):
    data = "žluťoučký\r\n".encode()
    (file := tmp_path / "a.png").write_bytes(data)
    with gzip.open(tmp_path / "a.gz", "wb") as packed:
        packed.write(data)
    (halfway := io.BytesIO(b"skip" + data)).seek(4)
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    with (
        file.open("rb") as opened,
        os.fdopen(reading, "rb") as pipe,
        gzip.open(tmp_path / "a.gz") as unpacked,
    ):
        text = io.StringIO(data.decode(), newline="")
        for given in (data, bytearray(data), data.decode(), file, opened, halfway, pipe, unpacked, text):
            assert client.predict("puppet:1", given, params=ECHO) == data, given
    assert client.predict("puppet:1", b"", params=ECHO) == b""
    assert client.submit("puppet:1", file).info["inputs"][0]["content_type"] == "image/png"


@pytest.mark.parametrize("value", [{"a": ["ů", None, 2**70]}, "text", 0, False, []])
def test_json_is_sent_as_json(client, value):
    job = client.submit("puppet:1", json=value, params=ECHO)
    assert (job.json(), job.info["inputs"][0]["content_type"]) == (value, "application/json")
    assert json.loads(client.predict("puppet:1", json=value, params=ECHO)) == value
    with pytest.raises(TypeError, match="not both"):
        client.stream("puppet:1", "x", json=value)


def test_named_inputs_keep_any_name_there_and_back(client, tmp_path):
    names = ["plain.txt", "a/b/c", 'q"; x=";y', "new\r\nline", "50%25 žluť?#", "\\back", " edge "]
    job = client.submit("puppet:1", {name: name * 2 for name in names}, params={"do": "copy"})
    paths = job.download(tmp_path / "out")
    saved = {str(path.relative_to(tmp_path / "out")): path.read_bytes().decode() for path in paths}
    assert saved == {**{name: name * 2 for name in names}, "output": "copied"}
    digests = client.submit("puppet:1", tmp_path / "out", params={"do": "digests"}).json()
    assert digests == {name: hashlib.sha256(text.encode()).hexdigest() for name, text in saved.items()}


def test_a_large_file_streams_both_ways(client, tmp_path):
    (file := tmp_path / "large").write_bytes(data := os.urandom(2**20) * 32)
    sent, received = [], []
    tracemalloc.start()
    try:
        job = client.submit("puppet:1", file, params={"do": "copy"}, on_bytes=lambda *told: sent.append(told))
        job.download(tmp_path / "out", on_bytes=lambda *told: received.append(told))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out/input").read_bytes() == data
    assert peak < len(data) / 8
    assert (sent[-1], received[-1]) == ((len(data),) * 2, (len(data) + len("copied"),) * 2)


def test_a_file_that_changes_under_an_upload_makes_no_job(client, tmp_path):
    (file := tmp_path / "file").write_bytes(bytes(2**20))
    with pytest.raises(TransferFailed, match="changed while"):
        client.submit("puppet:1", file, id="changed", on_bytes=lambda *_: os.utime(file, (1, 1)))
    with pytest.raises(RequestFailed, match="no job"):
        client.job("changed")


def test_a_refusal_is_heard_in_the_middle_of_an_upload(client):
    with pytest.raises(RequestFailed, match=r"limits\.input_size") as raised:
        client.submit("puppet:1", bytes(41 * 2**20))
    assert (raised.value.status, raised.value.code) == (413, "too_large")


def test_a_failure_carries_the_models_traceback_even_through_pickle(client):
    with pytest.raises(JobFailed) as raised:
        client.predict("puppet:1", params={"do": "fail"})
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.kind, error.code, error.message) == ("model", "job_failed", "ValueError: no good")
    assert 'raise ValueError("no good")' in error.traceback
    assert error.traceback.strip() in str(error)
    job = client.job(error.job_id).wait()
    with pytest.raises(JobFailed, match="in fail"):
        job.result()


def test_a_job_is_waited_for_cancelled_retried_and_deleted(client, node):
    job = client.submit("talker:1", "hi", params=steps(("gate", "life")), priority=3, timeout=500, pool="cpu")
    assert job.info.keys() == JobInfo.__annotations__.keys()
    with pytest.raises(WaitTimeout):
        job.wait(0.05)
    with pytest.raises(JobCancelled):
        job.cancel().result()
    with pytest.raises(RequestFailed, match="finished already"):
        job.cancel()
    open_gate(node, "life")
    assert (job.retry().result(), job.info["priority"]) == (b"HI", 3)
    job.delete()
    with pytest.raises(RequestFailed, match="no job"):
        job.delete()


def test_an_id_names_one_request_and_after_chains_jobs(client):
    first = client.submit("talker:1", "chain", id="chain")
    assert client.submit("talker:1", "chain", id="chain").info["created_at"] == first.info["created_at"]
    with pytest.raises(RequestFailed, match="another model, options or inputs"):
        client.submit("talker:1", "other", id="chain")
    assert client.predict("puppet:1", after=first, params=ECHO) == b"CHAIN"
    assert client.submit("puppet:1", params={"do": "nothing"}).json() is None


def test_threads_share_a_client_and_listing_turns_pages(client):
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda n: client.predict("talker:2", f"n{n}"), range(105)))
    assert results == [f"N{n}".encode() for n in range(105)]
    assert len({job.id for job in client.jobs(model="talker:2", state="done")}) == 105
    assert len(list(client.jobs(limit=3))) == 3


def test_events_and_logs_come_while_the_job_runs(client, node):
    script = steps(
        ("print", "one"), ("emit", {"a": "\n"}), ("progress", 0.5), ("gate", "live"), ("print", "two")
    )
    job = client.submit("talker:1", "x", params=script)
    events, log = job.events(), job.follow()
    assert next(event.data for event in events if event.kind == "output") == {"a": "\n"}
    assert next(event.data for event in events if event.kind == "progress") == {"progress": job.progress}
    first = next(log)
    open_gate(node, "live")
    assert first + "".join(log) == job.logs() == "one\ntwo\n"
    assert list(events)[-1].data["state"] == job.state == "done"
    assert job.logs(tail=1) == "".join(job.follow(tail=1)) == "two\n"


def test_a_download_follows_no_link_out_of_its_folder(client, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_text("kept")
    (folder := tmp_path / "folder").mkdir()
    (folder / "output").symlink_to(outside / "kept")
    job = client.submit("puppet:1", {"sub/deep/file": "x"}, params={"do": "copy"})
    (folder / "sub").symlink_to(outside)
    with pytest.raises(TransferFailed, match="a link leads out"):
        job.download(folder)
    (folder / "sub").unlink()
    job.download(folder)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "kept"}


def test_versions_are_deployed_and_rolled_back(client, node):
    def label():
        return json.loads(client.predict("puppet"))["label"]

    assert (label(), client.deploy("puppet:1")["state"], label()) == ("2", "live", "1")
    assert client.rollback("puppet")["versions"] == client.models()[0]["aliases"]["default"] == {"2": 100}
    with pytest.raises(DeploymentFailed, match=r"(?s)has not moved.*in fail"):
        client.deploy("puppet", "1", smoke=client.submit("puppet:1", params={"do": "fail"}))
    assert [each["state"] for each in client.deployments("puppet")][:2] == ["failed", "rolled_back"]


def test_a_deployment_that_outlasts_its_request_is_followed_to_its_end(client, monkeypatch):
    monkeypatch.setattr("shepherd.client.client.LONGEST_WAIT", 0)
    assert client.deploy("talker:1", alias="slow")["state"] == "live"
    with pytest.raises(DeploymentFailed, match="no good"):
        client.deploy("talker:1", alias="slow", smoke=client.submit("talker:1", "bad"))


def test_a_prediction_outlasts_its_request(client, monkeypatch):
    monkeypatch.setattr("shepherd.client.client.LONGEST_WAIT", 0.001)
    assert client.predict("puppet:1", "slow", params={**ECHO, "seconds": 0.1}) == b"slow"


def test_forked_processes_get_their_own_replies(node):
    code = """if True:
        import multiprocessing, sys
        from shepherd.client import Client
        client = Client(sys.argv[1], "", timeout=20, patience=0)
        def shout(text): return client.predict("talker:1", text).decode()
        print(shout("a"), *multiprocessing.get_context("fork").Pool(3).map(shout, "bcdefg", 1))
    """
    done = subprocess.run([sys.executable, "-c", code, node.url], capture_output=True, text=True)
    assert done.stdout == "A B C D E F G\n", done.stderr


def test_any_route_is_called_and_its_reply_streamed(client):
    job = client.submit("puppet:1", data := os.urandom(2**20), params=ECHO).wait()
    with client.request("GET", f"/v1/jobs/{job.id}/result", stream=True) as reply:
        assert (reply.status, reply.headers["content-length"]) == (200, str(len(data)))
        assert b"".join(reply.chunks()) == data


def test_a_sheep_is_drained_and_resumed(client):
    assert client.drain("cpu-0")["state"] == client.sheep()[0]["state"] == "draining"
    job = client.submit("talker:1", "x")
    with pytest.raises(WaitTimeout, match="drained"):
        job.wait(0.3)
    client.resume("cpu-0")
    assert job.result() == b"X"


@pytest.mark.parametrize("url", ["", "ftp://h", "http://", "http://h:port", "http://h?x=1", "http://a b"])
def test_a_bad_url_is_refused_at_once(connect, url):
    with pytest.raises(ShepherdError, match="not a node's URL"):
        connect(url)


def test_a_callers_mistakes_are_named_before_anything_is_sent(connect, client):
    with pytest.raises(TypeError, match="no option `language`"):
        client.submit("talker", "x", language="cs")
    with pytest.raises(TypeError, match="json="):
        client.submit("talker", {"numbers": [1]})
    for mistake in (
        lambda: client.job("../sheep"),
        lambda: client.drain(".."),
        lambda: connect(client.url, "a\nb"),
    ):
        with pytest.raises(ShepherdError) as raised:
            mistake()
        assert raised.value.code == "malformed"
