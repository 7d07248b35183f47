"""On a real cluster with two machines, each with one pretend GPU. The tests share it, and run in order."""

import asyncio
import inspect
import itertools
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import requests
from kubernetes_asyncio.client import Configuration

from shepherd import examples
from shepherd.config.settings import PodSettings, RegistrySettings
from shepherd.images import Engine, build, open_images
from shepherd.jobs import Target
from shepherd.ledger.schema import NEWEST
from shepherd.sheep.launchers import kubernetes
from shepherd.sheep.launchers.kubernetes.cluster import Access
from tests.examples.embedding import embed_directly, fetch_weights
from tests.fixtures.cluster import CHART, HOST, NODE_IMAGE, PATIENCE, REGISTRY, SITE, require_cluster, running
from tests.fixtures.minio import minio_binary
from tests.fixtures.node import write_puppet
from tests.fixtures.postgres import postgres_binaries
from tests.fixtures.servers import MIMIC
from tests.fixtures.support import missing, until
from tests.formats.test_released_runner import copy_released_runner
from tests.sheep.launchers import test_contract
from tests.sheep.launchers.conftest import guard, node_id  # noqa: F401
from tests.sheep.launchers.rig import STAND_IN, Rig

GPU = {"nvidia.com/gpu": 1}
SERVER = {
    "mode": "http",
    "image": f"{REGISTRY}/system/mimic:1",
    "command": ["{host}", "{port}"],
    "ready": "/health",
    "path": "/do",
}


@pytest.fixture(scope="module")
def cluster(docker_client, base_image, build_model, tmp_path_factory):
    """`puppet:1` has the runner of the first release."""
    require_cluster()
    if not minio_binary() or not postgres_binaries():
        missing("MinIO and PostgreSQL")
    fetch_weights()
    name = f"pods-{os.getpid()}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "copy_runner", copy_released_runner)
        puppet = build_model(write_puppet(tmp_path_factory.mktemp("puppet") / "1", "1"), name, "puppet")
    folder = shutil.copytree(examples.FOLDER / "embed/1", tmp_path_factory.mktemp("embed") / "1")
    (folder / name).touch()  # Or another test process would build the same image, and remove it.
    embed = build_model(folder, name, "embed")
    with running(docker_client, base_image) as cluster:
        cluster.push("puppet:1", cluster.exported(puppet))
        cluster.push("embed:2", cluster.push("embed:1", cluster.exported(embed)), {"model/new": b""})
        cluster.push("system/mimic:1", cluster.base, {"mimic.py": MIMIC}, Entrypoint=["python3", "/mimic.py"])
        yield cluster


@pytest.fixture(scope="module")
def node(cluster):
    """One attempt each, so that a job that is charged fails."""
    cache = cluster.state / "cache"
    for folder in (cache, cache / "puppet", cache / "server"):
        folder.mkdir()
        folder.chmod(0o777)
    pod = {"volumes": [{"name": "cache", "hostPath": {"path": str(cache)}}]}
    models = {
        "*": {"attempts": 1},
        "embed": {
            "mounts": [f"{fetch_weights().resolve()}:/weights:ro"],
            "env": {"EMBED_WEIGHTS": "/weights"},
        },
        "puppet": {"memory": "400MiB", "shm_size": "128MiB", "secrets": {"KEY": "/etc/shepherd-secrets/KEY"}},
        "server:1": {**SERVER, "secrets": {"LABEL": "/etc/shepherd-secrets/KEY"}},
        "absent:1": {**SERVER, "image": f"{REGISTRY}/absent:1"},
        "chore": {"mode": "task"},
    }
    pools = {"gpu": {"type": "kubernetes", "sheep": 3, "resources": GPU, "pod": pod}}
    config = {"pools": pools, "models": models, "shutdown_grace": 0}
    node = cluster.install("one", config=config, secrets={"KEY": "it's $(HOME) č"})
    node.cache = cache / "puppet"
    return node


def pods_of(cluster, model):
    return [
        pod for pod in cluster.runners() if pod["metadata"]["annotations"]["shepherd.model"].startswith(model)
    ]


def delete(cluster, *pods):
    for pod in pods:
        cluster.api(
            "DELETE",
            "namespaces/default/pods",
            params={"fieldSelector": f"metadata.name={pod['metadata']['name']}"},
        )


def evict(cluster, pod):
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.api("POST", f"namespaces/default/pods/{name}/eviction", eviction)


def cordon(cluster, machine, cordoned=True):
    cluster.patch(f"nodes/{machine}", [{"op": "add", "path": "/spec/unschedulable", "value": cordoned}])


def ask_server(node, path="/v1/predict", **body):
    return node.request("POST", path, params={"model": "server"}, json=body)


@contextmanager
def under_load(request, callers=2):
    """Each caller keeps its connection alive, and never tries again."""

    def call():
        with requests.Session() as session:
            session.trust_env = False
            while not done.wait(0.05):
                replies.append(request(session, next(numbers)))

    done, replies, numbers = threading.Event(), [], itertools.count()
    with ThreadPoolExecutor(callers) as pool:
        calls = [pool.submit(call) for _ in range(callers)]
        try:
            until(lambda: replies or any(each.done() for each in calls), PATIENCE)
            yield replies
        finally:
            done.set()
        for each in calls:
            each.result()


class PodRig(Rig):
    """The pod's three folders are the test's own, so that it can look into them as for any launcher."""

    async def start(self, script, **changes):
        spec = self.spec(script, **changes)
        folders = {"link": spec.link, "work": spec.work, "cache": spec.cache.parent}
        volumes = [{"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()]
        launcher = replace(self.launcher, pool=PodSettings(pod={"volumes": volumes}))
        self.started.append(process := await launcher.start(spec))
        return process, spec


def promises(monkeypatch):
    """The tests that every launcher passes, each with all its arguments but the rig."""
    for name, test in vars(test_contract).items():
        if name.startswith("test_"):
            given = (
                {"monkeypatch": monkeypatch} if "monkeypatch" in inspect.signature(test).parameters else {}
            )
            [(key, values)] = [mark.args for mark in getattr(test, "pytestmark", ())] or [(None, [None])]
            yield from (partial(test, **given, **({key: value} if key else {})) for value in values)


async def test_the_launcher_keeps_the_contract_of_all_launchers(cluster, guard, tmp_path, monkeypatch):  # noqa: F811
    """A few at a time: a pod spends most of its seconds waiting for its kubelet."""
    program = ["python3", "-c", STAND_IN.read_text()]
    cluster.push("stand-in:1", cluster.base, Entrypoint=program, Labels={"shepherd.runner": "1"})
    target = Target("stand-in", "1", cluster.digest("stand-in:1"))
    spec = {"containers": [{"name": "node", "image": NODE_IMAGE}], "schedulingGates": [{"name": "never"}]}
    owner = cluster.api(
        "POST", "namespaces/default/pods", {"metadata": {"name": "owner"}, "spec": spec}
    ).json()
    login = Configuration(f"https://{HOST}:6443", ssl_ca_cert=str(cluster.state / "ca.crt"))
    login.cert_file, login.key_file = cluster.state / "admin.crt", cluster.state / "admin.key"
    api, left = kubernetes.Cluster(lambda: Access(login, "default", "owner")), promises(monkeypatch)

    async def keep_promises(launcher):
        for promise in left:
            rig = PodRig(launcher, target, guard, tmp_path)
            try:
                await promise(rig)
            finally:
                await rig.close()

    try:
        async with (
            open_images(Engine(), RegistrySettings(f"http://{REGISTRY}")) as images,
            asyncio.TaskGroup() as tasks,
        ):
            for _ in range(6):
                tasks.create_task(
                    keep_promises(kubernetes.KubernetesLauncher(api, images, guard.own, PodSettings()))
                )
        assert cluster.runners() == []
    finally:
        await api.close()
        delete(cluster, owner)


def test_check_tries_the_cluster_and_the_rights(cluster, node):
    def check():
        command = ["shepherd", "check", "--json", "-c", "/etc/shepherd/shepherd.yaml"]
        report = json.loads(cluster.run("kubectl", "exec", "one-0", "--", *command, check=False))
        return report["ok"], [each["detail"] for each in report["checks"] if each["part"] == "cluster"]

    assert check() == (True, ["gpu may run pods in `default`, and they would be admitted."])
    role = "apis/rbac.authorization.k8s.io/v1/namespaces/default/roles/one.default"
    cluster.patch(role, [{"op": "replace", "path": "/rules/2/verbs", "value": ["list"]}])
    passed, [detail] = check()
    cluster.patch(role, [{"op": "replace", "path": "/rules/2/verbs", "value": ["get"]}])
    assert not passed and "may not get pods/log in `default`" in detail


def test_a_typo_in_the_config_is_named_and_stops_no_node(cluster, node):
    before = cluster.find("pods", labelSelector="app.kubernetes.io/name")
    with pytest.raises(AssertionError, match="shep: unknown key"):
        cluster.run("helm", "upgrade", "one", CHART, "--reuse-values", "--set", "config.pools.gpu.shep=1")
    assert cluster.find("pods", labelSelector="app.kubernetes.io/name") == before
    cluster.api("DELETE", "namespaces/default/pods/one-check")


def test_a_released_image_has_files_logs_streams_and_cancel_in_a_pod(node):
    files = {"big.bin": os.urandom(40 * 2**20), "folder/č.bin": os.urandom(2**20), "empty": b""}
    job = node.run(do="copy", files=files)
    assert {name: node.get(f"/v1/jobs/{job['id']}/outputs/{name}").content for name in files} == files

    job = node.submit(do="narrate", params={"steps": ["baa", "gate-1"]})
    until(lambda: node.get(f"/v1/jobs/{job}/logs").text == "baa\n" and node.job(job)["progress"] == 0.5)
    node.tell("gate-1")
    assert node.wait(job)["state"] == "done" and '{"word": "baa"}' in node.get(f"/v1/jobs/{job}/events").text

    job = node.submit(do="until_cancelled", data=files["big.bin"][: 2**20])
    until(lambda: job in node.starts())
    node.post(f"/v1/jobs/{job}/cancel")
    until(lambda: f"1 cancelled {job}" in node.events())
    assert node.predict(do="load_data").status_code == 200  # It takes 100 MiB of /dev/shm.


def test_a_pod_has_its_secret_and_nothing_else_of_the_nodes(cluster, node):
    variables = node.predict(do="environment").json()
    assert variables["KEY"] == "it's $(HOME) č" and "SHEPHERD_TOKEN" not in variables
    [pod] = cluster.runners()
    assert "HOME) " not in json.dumps(pod) and "serviceaccount" not in json.dumps(pod)
    assert [owner["name"] for owner in pod["metadata"]["ownerReferences"]] == ["one-0"]
    listing = ["kubectl", "exec", pod["metadata"]["name"], "--", "ls", "-A", "/run/shepherd/work"]
    until(lambda: cluster.run(*listing) == "")


def test_pods_that_are_deleted_or_evicted_in_mid_job_charge_nothing(cluster, node):
    job = node.hold(gate="gate-2")
    for runs, take_away in enumerate((delete, evict), 2):
        [pod] = [pod for pod in pods_of(cluster, "puppet") if "deletionTimestamp" not in pod["metadata"]]
        take_away(cluster, pod)
        until(lambda: node.starts().count(job) == runs, PATIENCE)  # noqa: B023
    node.tell("gate-2")
    assert node.result(job)["attempt"] == 1


def test_a_server_from_a_registry_answers_streams_and_outlasts_its_pod(cluster, node):
    assert ask_server(node).json()["label"] == "it's $(HOME) č"
    assert "HOME) " not in json.dumps(cluster.runners())
    assert ask_server(node, "/v1/predict?stream=1", pieces=3).text.count("event: ") >= 4
    assert len(ask_server(node, size=3 * 2**20).content) == 3 * 2**20

    job = ask_server(node, "/v1/jobs", gate="go").json()["id"]
    cache = node.cache.parent / "server"
    until(lambda: job in (cache / "events").read_text())
    delete(cluster, *pods_of(cluster, "server"))
    until(lambda: (cache / "events").read_text().count(f"start {job}") == 2, PATIENCE)
    (cache / "go").touch()
    assert (node.wait(job)["state"], node.job(job)["attempts"]) == ("done", 1)


def test_while_the_api_server_is_down_pods_carry_on_and_other_jobs_wait(cluster, node):
    running_job = node.hold(gate="gate-3")
    cluster.order("stop_api")
    cluster.await_api(up=False)
    waiting = node.request("POST", "/v1/jobs", params={"model": "embed:1"}, data=b"Hi").json()["id"]
    until(lambda: "API server" in str(node.job(waiting)["waiting"]))
    node.tell("gate-3")
    assert node.result(running_job)["attempt"] == 1
    cluster.order("start_api")
    cluster.await_api()
    assert node.wait(waiting, PATIENCE)["attempts"] == 1
    np.testing.assert_allclose(node.result(waiting), embed_directly(["Hi"])[0], atol=1e-4)


def test_versions_swap_under_load_while_pods_are_deleted(cluster, node):
    sentences = [f"Sheep number {number} is in the meadow." for number in range(8)]

    def embed(session, number):
        url = f"{node.url}/v1/predict?model=embed&wait={PATIENCE}"
        return number % 8, session.post(url, sentences[number % 8], headers=node.headers)

    def deploy(version):
        reply = node.post("/v1/deployments", {"model": "embed", "version": version}, wait=PATIENCE)
        assert reply.json()["state"] == "live", reply.text

    deploy("1")
    with under_load(embed) as replies:
        deploy("2")
        before = len(replies)
        until(lambda: len(replies) > before + 10, PATIENCE)
        delete(cluster, *until(lambda: pods_of(cluster, "embed:2")))
        before = len(replies)
        until(lambda: len(replies) > before + 20, PATIENCE)
    expected = embed_directly(sentences)
    assert [reply.text for _, reply in replies if reply.status_code != 200] == []
    np.testing.assert_allclose(
        [reply.json() for _, reply in replies], [expected[n] for n, _ in replies], atol=1e-4
    )
    jobs = node.get("/v1/jobs", model="embed", limit=1000).json()["jobs"]
    assert {job["version"] for job in jobs} == {"1", "2"} and {job["attempts"] for job in jobs} == {1}


def test_what_cannot_run_says_why(cluster, node):
    failure = node.run(do="hog")["error"]
    assert failure["kind"] == "oom" and "400" in failure["message"]

    job = node.request("POST", "/v1/jobs", params={"model": "absent"}).json()["id"]
    failure = node.wait(job)["error"]
    assert failure["kind"] == "load" and f"cannot pull {REGISTRY}/absent:1" in failure["message"]

    cluster.push("chore:1", cluster.base)
    assert "a task needs a pool of type docker" in node.request("POST", "/v1/jobs?model=chore").text


def test_a_pending_pod_says_why_and_a_lost_machine_charges_nothing(cluster, node):
    cordon(cluster, "n1"), cordon(cluster, "n2")
    delete(cluster, *cluster.runners())
    until(lambda: not cluster.runners())
    job = node.submit(params={"gate": "gate-4"})
    until(
        lambda: (
            (waiting := node.job(job)["waiting"])["reason"] == "pending" and "0/2 nodes" in waiting["detail"]
        )
    )
    cordon(cluster, "n2", False)
    until(lambda: job in node.starts(), PATIENCE)

    cordon(cluster, "n2"), cordon(cluster, "n1", False)
    cluster.order("stop_machine 2")
    until(lambda: node.starts().count(job) == 2, PATIENCE)
    node.tell("gate-4")
    assert node.result(job)["attempt"] == 1
    until(lambda: [pod["spec"]["nodeName"] for pod in cluster.runners()] == ["n1"], PATIENCE)


def test_pods_outlive_neither_their_nodes_process_nor_its_pod(cluster, node):
    def signal_node(name):
        process = "$(grep -la 'shepherd.[s]erve' /proc/[0-9]*/cmdline | cut -d/ -f3)"
        cluster.run("kubectl", "exec", "one-0", "--", "sh", "-c", f"kill -{name} {process}", check=False)

    [status] = cluster.api("GET", "namespaces/default/pods/one-0").json()["status"]["containerStatuses"]
    assert status["restartCount"] == 0 and "Traceback" not in node.log() and cluster.runners()
    signal_node("KILL")
    until(lambda: not cluster.runners() and cluster.answers(f"{node.url}/healthz"), PATIENCE)

    assert ask_server(node).status_code == 200
    signal_node("STOP")  # So that it cannot delete them itself.
    cluster.run("helm", "uninstall", "one")
    cluster.api("DELETE", "namespaces/default/pods/one-0", {"gracePeriodSeconds": 0})
    until(lambda: not cluster.find("pods") and not cluster.find("namespaces/default/secrets"), PATIENCE)


def test_several_nodes_restart_with_no_failed_request_and_all_stop_for_a_migration(cluster):
    """Its runners are in a namespace of their own, and both namespaces are as strict as can be."""
    cluster.run("kubectl", "create", "namespace", "models")
    cluster.run(
        "kubectl", "label", "namespace", "default", "models", "pod-security.kubernetes.io/enforce=restricted"
    )
    pools = {"cpu": {"type": "kubernetes", "namespace": "models"}}
    config = {
        **cluster.services(),
        "pools": pools,
        "models": {"puppet": {"idle_timeout": 5}},
        "shutdown_grace": 120,
    }
    node = cluster.install("two", replicas=2, config=config)

    def echo(session, number):
        query = {"model": "puppet", "params": json.dumps({"do": "echo", "seconds": 0.2}), "wait": PATIENCE}
        return number, session.post(f"{node.url}/v1/predict", str(number), params=query, headers=node.headers)

    def names():
        return {
            pod["metadata"]["uid"] for pod in cluster.find("pods", labelSelector="app.kubernetes.io/name")
        }

    first = names()
    with under_load(echo, callers=3) as replies:
        cluster.install("two", replicas=2, config=config, podAnnotations={"again": "yes"})
    assert not first & names()
    assert [
        reply.text for number, reply in replies if (reply.status_code, reply.text) != (200, str(number))
    ] == []
    until(lambda: not cluster.runners())

    migration = {f"{SITE}/shepherd/ledger/migrations/9999_more.sql": b"CREATE TABLE more (name TEXT)"}
    cluster.push("system/shepherd:2", cluster.node_image, migration)
    cluster.install("two", replicas=2, config=config, image=f"{REGISTRY}/system/shepherd:2")
    told = cluster.run("kubectl", "logs", "two-1", "-c", "upgrade")
    assert told == f"The ledger is about to get format {NEWEST + 1}, so two-0 is stopped.\n"
    assert node.get("/v1/jobs", state="done").json()["jobs"]


def test_uninstalling_leaves_no_pod_in_a_pools_own_namespace(cluster):
    """Not even one that is pending. The nodes cannot delete it: their rights go first."""
    pools = {"cpu": {"type": "kubernetes", "namespace": "models", "resources": {"nvidia.com/gpu": 2}}}
    node = cluster.install("three", config={"pools": pools, "models": {"server:1": SERVER}})
    checked = ["kubectl", "exec", "three-0", "--", "shepherd", "check", "-c", "/etc/shepherd/shepherd.yaml"]
    assert "would refuse the pod of server:1" in cluster.run(*checked, check=False)  # It is `restricted`.
    node.submit()
    until(cluster.runners)
    cluster.run("helm", "uninstall", "two", "three")
    until(lambda: not cluster.find("pods"), PATIENCE)


def test_no_packet_was_meant_for_anything_outside(cluster):
    cluster.order("count_strays")
    until((cluster.state / "strays").exists)
    assert (cluster.state / "strays").read_text().split() == ["0"] * 3
