"""While a part is down, new jobs that need it are refused with the cause, and accepted ones wait for it."""

import contextlib
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from shepherd.images.build import push_image
from tests.fixtures.docker import LocalRegistry
from tests.fixtures.node import Node, on_docker, storage_section, write_puppet
from tests.fixtures.relay import EngineRelay
from tests.fixtures.support import missing, until

MiB = 2**20
SMALL, LARGE, IN_PARTS = b"wool", random.randbytes(MiB), random.randbytes(9 * MiB)


def is_refusal(reply, cause):
    if reply.status_code != 503:
        return False
    print(f"503 after {reply.elapsed.total_seconds():.2f} s: {reply.json()['detail']}")
    assert int(reply.headers["Retry-After"]) > 0
    assert reply.headers["Content-Type"].startswith("application/problem+json")
    assert reply.json()["code"] == "unavailable"
    assert cause in reply.json()["detail"]
    return True


def assert_refuses(node, cause, *bodies):
    """Each body as a new job, and `/readyz`; all at once, because a silent part takes seconds to tell."""
    before = job_ids(node)
    with ThreadPoolExecutor(len(bodies) + 1) as callers:
        replies = [callers.submit(node.send, "/v1/jobs", data=body) for body in bodies]
        replies.append(callers.submit(node.get, "/readyz"))
    for reply in replies:
        assert is_refusal(reply.result(), cause), reply.result().text
    assert node.get("/healthz").status_code == 200
    assert job_ids(node) == before


def until_refused(node, cause):
    """Return the jobs that were accepted before the node noticed: a look-up is good for a moment."""
    accepted = []

    def refused():
        reply = node.send("/v1/jobs", data=SMALL)
        if reply.status_code == 202:
            accepted.append(reply.json()["id"])
            return False
        assert is_refusal(reply, cause), reply.text
        return True

    until(refused)
    return accepted


def assert_waits(node, job_id, cause):
    until(
        lambda: (why := node.job(job_id)["waiting"]) and why["reason"] == "outage" and cause in why["detail"]
    )


def assert_shows_no_result(node, job_id):
    job = node.job(job_id)
    assert job["state"] in ("queued", "running") and job["outputs"] == [], job
    assert node.get(f"/v1/jobs/{job_id}/result").status_code == 202
    assert node.get(f"/v1/jobs/{job_id}/outputs/output").status_code == 404


def assert_recovers(node, *accepted):
    until(lambda: node.get("/readyz").ok)
    for job in map(node.wait, accepted):
        assert (job["state"], job["attempts"]) == ("done", 1), job
    until(lambda: node.predict(do="echo", data=LARGE).content == LARGE)


def job_ids(node):
    return [job["id"] for job in node.get("/v1/jobs").json()["jobs"]]


def output(node, job_id, name="output"):
    return node.get(f"/v1/jobs/{job_id}/outputs/{name}").content


def drain(node):
    node.post("/v1/sheep/cpu-0/drain")
    until(lambda: node.sheep()[0]["model"] is None)


def resume(node):
    node.post("/v1/sheep/cpu-0/resume")


@contextlib.contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@pytest.mark.parametrize("outage", [stopped, lambda minio: minio.frozen()], ids=["stopped", "frozen"])
def test_jobs_outlast_an_outage_of_storage(own_minio, serve, outage):
    node = serve(storage=storage_section(own_minio.settings()))
    finished = node.run(do="echo", data=SMALL)["id"]
    running = node.hold(do="echo", data=IN_PARTS)
    queued = {node.submit("2", "echo", body): body for body in (SMALL, LARGE)}
    assert all(node.job(job)["waiting"] for job in queued)

    with outage(own_minio), ThreadPoolExecutor() as caller:
        node.tell("go")
        download = caller.submit(node.get, f"/v1/jobs/{finished}/result")
        assert_refuses(node, "Storage", SMALL, LARGE, IN_PARTS)
        assert is_refusal(download.result(), "Storage")
        until(lambda: "Waiting for an outage" in node.log())
        for job in (running, *queued):
            assert_shows_no_result(node, job)

    assert_recovers(node, running, *queued)
    for job, body in {finished: SMALL, running: IN_PARTS, **queued}.items():
        assert output(node, job) == body
    assert node.starts().count(running) == 1


def test_a_node_starts_while_storage_is_down(own_minio, serve):
    node = serve(storage=storage_section(own_minio.settings()))
    drain(node)
    accepted = node.submit(do="echo", data=LARGE)
    node.stop()
    with stopped(own_minio):
        node.start()
        assert_refuses(node, "Storage", SMALL)
        until(lambda: "Waiting for an outage" in node.log())
    assert_recovers(node, accepted)
    assert output(node, accepted) == LARGE


@pytest.fixture(scope="module")
def own_registry(tmp_path_factory, docker_client, build_model):
    """It has versions 1 and 2 of its `model`, and a test may stop it."""
    if not shutil.which("docker-registry"):
        missing("docker-registry")
    registry = LocalRegistry(tmp_path_factory.mktemp("registry"))
    registry.model = f"outages-{os.getpid()}"
    registry.start()
    try:
        for version in "12":
            folder = write_puppet(registry.folder / registry.model / version, version)
            tag = build_model(folder, registry.model, version)
            push_image(docker_client, tag, registry.settings, log=print)
        yield registry
    finally:
        registry.stop()


def pulls(client, registry):
    images = [client.api.inspect_image(f"{registry.model}:{version}") for version in "12"]
    return [name for image in images for name in image["RepoDigests"] if name.startswith(registry.host)]


def forget_pulls(client, registry):
    for name in pulls(client, registry):
        client.api.remove_image(name)


@pytest.fixture
def serve_from_registry(own_registry, serve, docker_client):
    """The engine begins with none of the registry's images, so a version's first job needs a pull."""
    forget_pulls(docker_client, own_registry)

    def start():
        node = serve(pools={"cpu": {"type": "docker"}}, registry=vars(own_registry.settings))
        node.model, node.cache = own_registry.model, node.cache.with_name(own_registry.model)
        return node

    return start


def test_a_job_waits_for_the_registry_to_pull_its_image(own_registry, serve_from_registry, docker_client):
    node = serve_from_registry()
    drain(node)
    accepted = node.submit("1")
    until(lambda: pulls(docker_client, own_registry))  # A pull begins too soon for a test to get ahead of it.
    with stopped(own_registry):
        forget_pulls(docker_client, own_registry)
        resume(node)
        assert_waits(node, accepted, "registry")
    assert_recovers(node, accepted)


def test_images_that_are_pulled_keep_working_while_the_registry_is_down(own_registry, serve_from_registry):
    node = serve_from_registry()
    assert node.deploy("2").ok
    running = node.hold("1")
    queued = node.submit("1")
    with stopped(own_registry):
        assert is_refusal(node.send("/v1/jobs", "never-seen"), "registry")
        assert is_refusal(node.get("/readyz"), "registry")
        node.tell("go")
        assert {node.result(job)["label"] for job in (running, queued)} == {"1"}
        assert node.deploy("1", alias="beta").ok  # It looks the tag up afresh.
        assert node.predict("1").json()["label"] == "1"
        assert node.predict(None).json()["label"] == "2"  # A deployment has its digest, and asks nobody.
    assert_recovers(node, running, queued)


def test_a_node_starts_while_the_registry_is_down(own_registry, serve_from_registry):
    with stopped(own_registry):
        node = serve_from_registry()
        assert_refuses(node, "registry", SMALL)
    assert_recovers(node)


@pytest.fixture
def engine(docker_client):
    """Name it before `serve`, so that it outlasts the node, which has containers to remove."""
    with EngineRelay() as relay:
        yield relay


@contextlib.contextmanager
def gone(relay, how="cut"):
    getattr(relay, how)()
    try:
        yield
    finally:
        relay.restore()


@on_docker
@pytest.mark.parametrize("how", ["cut", "silence"])
def test_a_job_waits_for_docker_to_start_its_runner(engine, serve, docker_client, how):
    node = serve(environment=engine.environment, model={"attempts": 1})
    drain(node)
    accepted = node.submit()
    with gone(engine, how):
        resume(node)
        assert_waits(node, accepted, "Docker")
        late = until_refused(node, "Docker") if how == "cut" else []
        assert_refuses(node, "Docker", SMALL)
    assert_recovers(node, accepted, *late)
    assert len(node.containers(docker_client)) == 1


def test_a_registry_that_works_does_not_hide_that_docker_is_down(engine, serve_from_registry, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.environment["DOCKER_HOST"])
    node = serve_from_registry()
    with gone(engine):
        assert_refuses(node, "Docker", SMALL)


@on_docker
def test_a_running_job_finishes_without_docker_and_the_next_version_waits(engine, serve, docker_client):
    node = serve(environment=engine.environment, pool={"parked": 0}, model={"attempts": 1})
    running = node.hold("1", do="echo", data=LARGE)
    queued = node.submit("2")
    with gone(engine):
        late = until_refused(node, "Docker")
        assert_refuses(node, "Docker", SMALL)
        node.tell("go")
        assert node.wait(running)["state"] == "done"
        assert output(node, running) == LARGE
        assert_waits(node, queued, "Docker")
    assert_recovers(node, running, queued, *late)
    until(lambda: len(node.containers(docker_client)) == 1)


@on_docker
def test_once_a_job_has_been_refused_the_smallest_are_too(engine, serve, monkeypatch):
    """Those reuse the checks of the job before them, for a moment that here does not end."""
    monkeypatch.setattr(Node, "constants", [("shepherd.service.submission._PLAN_HOLDS_FOR", 600)])
    node = serve(environment=engine.environment)
    drain(node)
    node.submit()
    with gone(engine):
        until(lambda: is_refusal(node.send("/v1/jobs", data=LARGE), "Docker"))
        assert_refuses(node, "Docker", b"")


@on_docker
def test_a_container_that_dies_unseen_is_noticed_when_docker_is_back(engine, serve, docker_client):
    node = serve(environment=engine.environment)
    job = node.hold(do="exit_once")
    with gone(engine):
        node.tell("go")
        until(lambda: node.containers(docker_client)[0]["State"] == "exited")
    assert node.result(job)["attempt"] == 2
    assert "code 3" in node.job(job)["history"][2]["reason"]


@on_docker
def test_a_node_starts_while_docker_is_down(engine, serve):
    node = serve(environment=engine.environment)
    drain(node)
    accepted = node.submit()
    node.stop()
    with gone(engine):
        node.start()
        assert_refuses(node, "Docker", SMALL)
        assert_waits(node, accepted, "Docker")
    assert_recovers(node, accepted)


@pytest.fixture
def serve_on_disk(disk, serve, tmp_path):
    """The puppet's cache is elsewhere, so that it can be steered while the disk is full."""

    def start(**sections):
        node = serve(data_root=str(disk.path / "data"), model={"attempts": 1}, **sections)
        node.data, node.cache = disk.path / "data", tmp_path / "cache"
        node.cache.mkdir()
        (node.data / "cache").mkdir(exist_ok=True)
        (node.data / "cache" / node.model).symlink_to(node.cache)
        return node

    return start


def test_a_full_disk_refuses_new_jobs_and_keeps_nothing_of_them(disk, serve_on_disk):
    node = serve_on_disk()
    finished = node.run(do="echo", data=LARGE)["id"]
    files = set(node.stored_files())
    with disk.full(but=3 * MiB):
        assert is_refusal(node.send("/v1/jobs", data=IN_PARTS), "space")
        assert set(node.stored_files()) == files
    with disk.full():
        late = until_refused(node, "is full")
        assert_refuses(node, "space", LARGE)
        assert is_refusal(node.predict(data=SMALL), "is full")
        assert set(node.stored_files()) == files
        assert output(node, finished) == LARGE
    assert_recovers(node, *late)


def test_a_full_disk_is_named_when_only_the_ledger_is_on_it(disk, s3, serve_on_disk):
    node = serve_on_disk(storage=storage_section(s3))
    node.run()
    with disk.full():
        late = until_refused(node, "is full")
        until(lambda: is_refusal(node.get("/readyz"), "is full"), timeout=20)
        assert_refuses(node, "is full", SMALL)
    assert_recovers(node, *late)


@pytest.mark.parametrize("body", [SMALL, LARGE], ids=["for the ledger", "for the store"])
def test_a_result_waits_for_room_on_the_disk(disk, serve_on_disk, body):
    node = serve_on_disk()
    running = node.hold(do="echo", data=body)
    queued = node.submit("2", "echo", LARGE)
    with disk.full():
        node.tell("go")
        until(lambda: "Waiting for an outage" in node.log() or "disk is full" in node.log())
        assert is_refusal(node.get("/readyz"), "space")
        for job in (running, queued):
            assert_shows_no_result(node, job)
    assert_recovers(node, running, queued)
    assert (output(node, running), output(node, queued)) == (body, LARGE)
    assert node.starts().count(running) == 1


def test_a_model_is_not_blamed_for_a_full_disk(disk, serve_on_disk):
    node = serve_on_disk()
    running = node.hold(do="copy", data=SMALL)
    with disk.full():
        node.tell("go")
        until(lambda: "outage to end: The disk is full.\n" in node.log())
    assert_recovers(node, running)
    assert output(node, running, "input") == SMALL


def test_a_node_on_a_full_disk_says_so_and_loses_nothing(disk, serve_on_disk):
    node = serve_on_disk()
    drain(node)
    accepted = node.submit(do="echo", data=LARGE)
    node.stop()
    with disk.full():
        refused = subprocess.run(node.command(), capture_output=True, text=True, timeout=30)
    assert refused.returncode in (1, 2)
    assert "space" in refused.stderr or "is full" in refused.stderr, refused.stderr
    assert "Traceback" not in refused.stderr
    node.start()
    assert_recovers(node, accepted)
    assert output(node, accepted) == LARGE


@pytest.mark.parametrize("size", [30_000, 2 * MiB], ids=["in the ledger", "in the store"])
def test_a_disk_that_jobs_have_filled_frees_itself_again_and_again(disk, serve_on_disk, size):
    node, body = serve_on_disk(retention="3s"), random.randbytes(size)
    node.run()

    def fill():
        with ThreadPoolExecutor(8) as callers:
            replies = callers.map(lambda _: node.send("/v1/jobs", do="echo", data=body), range(32))
        return 503 in {reply.status_code for reply in replies}

    with disk.full(but=min(200 * size, 20 * MiB)):
        for _ in range(3):
            until(fill)
            until(lambda: node.predict(do="echo", data=body, wait=1).content == body)
    until(lambda: node.get("/readyz").ok and (node.data / "reserve").stat().st_size == 16 * MiB)
