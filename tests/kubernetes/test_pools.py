"""From a pool's keys to its pods, and from a pod's status to what becomes of its runner."""

from pathlib import Path

import pytest

from shepherd.config import load_settings
from shepherd.config.settings import Mode, ModelSettings
from shepherd.errors import ConfigError
from shepherd.jobs import Pin, Target
from shepherd.sheep.launchers import LaunchSpec
from shepherd.sheep.launchers.kubernetes import status
from shepherd.sheep.launchers.kubernetes.manifest import pod_manifest
from shepherd.sheep.layout import lay_out

NODE = {
    "metadata": {"name": "node-0", "namespace": "home", "uid": "1"},
    "spec": {
        "containers": [
            {"name": "proxy", "image": "mesh:1", "imagePullPolicy": "IfNotPresent"},
            {"name": "shepherd", "image": "node:latest", "imagePullPolicy": "Always"},
        ]
    },
}


@pytest.fixture
def pool(tmp_path):
    def pool(keys="", kind="kubernetes"):
        (tmp_path / "config.yaml").write_text(f"pools:\n  cloud: {{type: {kind}, {keys}}}")
        return load_settings(tmp_path / "config.yaml").pools[0]

    return pool


def manifest(pool):
    spec = LaunchSpec(Target("team/m", "1.0"), "cloud-0", Path(), Path(), Path("m"), (), None, {}, (), 1)
    return pod_manifest(NODE, pool.pods, spec, None, "image", (), "hash")


def test_pod_is_merged_in_with_the_types_that_kubectl_would_see(pool):
    pod = """{priority: 5, nodeSelector: {cores: "8"}, volumes: [{name: cache, nfs: {readOnly: true}}],
        containers: [{name: runner, resources: {requests: {cpu: 2}}}]}"""
    spec = manifest(pool(f"resources: {{nvidia.com/gpu: 1}}, pod: {pod}"))["spec"]
    assert (spec["priority"], spec["nodeSelector"]) == (5, {"cores": "8"})
    assert [each for each in spec["volumes"] if each["name"] == "cache"] == [
        {"name": "cache", "nfs": {"readOnly": True}}
    ]
    _, runner = spec["containers"]
    assert runner["resources"] == {
        "requests": {"nvidia.com/gpu": "1", "cpu": 2},
        "limits": {"nvidia.com/gpu": "1"},
    }
    assert "NVIDIA_VISIBLE_DEVICES" not in str(runner["env"])


def test_a_pod_that_asks_for_no_gpu_sees_none(pool):
    for container in manifest(pool())["spec"]["containers"]:
        assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]


def test_a_gpu_that_is_asked_for_as_in_any_pod_is_not_hidden(pool):
    asks = "pod: {containers: [{name: runner, resources: {limits: {nvidia.com/gpu: 1}}}]}"
    _, runner = manifest(pool(asks))["spec"]["containers"]
    assert "NVIDIA_VISIBLE_DEVICES" not in str(runner["env"])


def test_the_agent_is_pulled_as_the_node_is_whatever_else_is_in_the_nodes_pod(pool):
    agent, _ = manifest(pool())["spec"]["containers"]
    assert (agent["image"], agent["imagePullPolicy"]) == ("node:latest", "Always")


def test_a_pods_name_shows_its_node_and_its_version(pool):
    assert manifest(pool())["metadata"]["name"].startswith("node-0-team-m-1-0-")


@pytest.mark.parametrize(
    ("keys", "kind", "complaint"),
    [
        ("parked: 1", "kubernetes", "cannot be parked"),
        ("gpus: [0]", "kubernetes", "nvidia.com/gpu"),
        ("resources: {cpu: lots}", "kubernetes", "quantity"),
        ("namespace: a/b", "kubernetes", "lower-case"),
        ("pod: {containers: [runner]}", "kubernetes", "list of mappings"),
        ("pod: {containers: [{image: x}]}", "kubernetes", "with a `name`"),
        ("namespace: models", "docker", "is for kubernetes pools"),
    ],
)
def test_mistakes_are_named(pool, keys, kind, complaint):
    with pytest.raises(ConfigError, match=complaint):
        pool(keys, kind)


def test_tasks_and_classic_runners_pass_over_pods(pool):
    [slot] = lay_out([pool()], [])
    assert "docker" in slot.refusal(ModelSettings(Mode.TASK), Pin())
    assert "docker" in slot.refusal(ModelSettings(Mode.CLASSIC), Pin())


@pytest.mark.parametrize(
    "told",
    [
        {"reason": "Evicted", "message": "Short of room."},
        {
            "conditions": [
                {
                    "type": "DisruptionTarget",
                    "status": "True",
                    "reason": "PreemptionByScheduler",
                    "message": "Short of room.",
                }
            ]
        },
    ],
)
def test_eviction_and_preemption_are_nobodys_fault(told):
    assert "Short of room" in status.disruption({"metadata": {}, "status": told}).lost


@pytest.mark.parametrize(
    ("message", "lasts"),
    [("m:1: not found", True), ("unexpected status: 403 Forbidden", True), ("connection refused", False)],
)
def test_a_failed_pull_fails_jobs_only_if_waiting_cannot_help(message, lasts):
    state = {"waiting": {"reason": "ErrImagePull", "message": message}}
    runner = {"name": "runner", "image": "m:1", "state": state}
    ended = status.failure_to_start(
        {"spec": {"containers": [runner]}, "status": {"containerStatuses": [runner]}}
    )
    assert "cannot pull m:1" in (ended.refused if lasts else ended.lost)


@pytest.mark.parametrize(
    ("keys", "state", "why"),
    [
        ({}, {"waiting": {"reason": "ErrImagePull", "message": "not found"}}, "cannot pull fetch:1"),
        ({}, {"terminated": {"exitCode": 3, "reason": "Error"}}, "`fetch` has ended with code 3"),
        ({}, {"terminated": {"exitCode": 0, "reason": "Completed"}}, None),
        ({"restartPolicy": "Always"}, {"terminated": {"exitCode": 3, "reason": "Error"}}, None),
    ],
)
def test_an_init_container_that_holds_up_its_pod_is_named_and_fails_no_job(keys, state, why):
    spec = {"initContainers": [{"name": "fetch", "image": "fetch:1", **keys}], "containers": []}
    told = {"initContainerStatuses": [{"name": "fetch", "state": state}]}
    ended = status.failure_to_start({"spec": spec, "status": told})
    assert why in ended.lost if why else ended is None
