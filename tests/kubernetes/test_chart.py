"""What the chart makes of its values."""

import json
import subprocess

import pytest
import yaml

from shepherd.config import load_settings
from tests.fixtures.cluster import CHART, require_helm

LEAST = {"image": "shepherd:1", "secrets": {"SHEPHERD_TOKEN": "a-long-enough-token"}}


@pytest.fixture
def render(tmp_path, monkeypatch):
    def render(*files, **values):
        """The objects by kind and namespace, with the node's settings; or else the complaint."""
        (tmp_path / "values.json").write_text(json.dumps(LEAST | values))
        options = [word for file in (*files, tmp_path / "values.json") for word in ("-f", file)]
        command = [require_helm(), "template", "it", CHART, "--kube-version", "1.34.0", *options]
        done = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path)})
        if done.returncode:
            return done.stderr
        found = {
            (each["kind"], each["metadata"].get("namespace")): each
            for each in yaml.safe_load_all(done.stdout)
            if "helm.sh/hook" not in each["metadata"].get("annotations", {})
        }
        (tmp_path / "shepherd.yaml").write_text(found["ConfigMap", None]["data"]["shepherd.yaml"])
        return found, load_settings(tmp_path / "shepherd.yaml")

    for name in ("SHEPHERD_TOKEN", "PG_PASSWORD", "S3_SECRET_KEY"):
        monkeypatch.setenv(name, "a-long-enough-token")
    return render


def rights(role):
    return {
        f"{verb} {what}" for rule in role["rules"] for verb in rule["verbs"] for what in rule["resources"]
    }


def test_the_default_is_one_node_with_its_own_ledger_and_a_token(render):
    found, settings = render(config={"limits": {"queued_jobs": 20_000_000}})
    assert (settings.database, settings.s3, len(settings.tokens)) == (None, None, 1)
    assert [pool.type for pool in settings.pools] == [
        "kubernetes"
    ] and settings.limits.queued_jobs == 20_000_000
    nodes = found["StatefulSet", None]["spec"]
    assert nodes["replicas"] == 1
    assert nodes["template"]["spec"]["terminationGracePeriodSeconds"] > settings.shutdown_grace


def test_rights_and_the_network_policy_follow_the_pools(render):
    found, _ = render(config={"pools": {"far": {"type": "kubernetes", "namespace": "models"}}})
    assert rights(found["Role", "default"]) == {"get pods"}
    assert rights(found["Role", "models"]) == {
        "create pods",
        "list pods",
        "watch pods",
        "delete pods",
        "get pods/log",
        "get roles",
    }
    [rule] = found["NetworkPolicy", "models"]["spec"]["ingress"]
    nodes = found["StatefulSet", None]["spec"]["template"]["metadata"]["labels"]
    assert [peer["podSelector"]["matchLabels"] for peer in rule["from"]] == [nodes]


def test_nodes_in_gpu_pods_have_bare_sheep_that_park_and_start_no_pods(render):
    found, settings = render(CHART / "values-gpu-nodes.yaml")
    [pool] = settings.pools
    assert (pool.type, pool.gpus, pool.parked) == ("bare", "all", 2) and settings.shutdown_delay
    assert "create pods" not in rights(found["Role", "default"])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replicas": 2}, "Several replicas need `config.database`"),
        ({"replicas": 2, "config": {"database": "postgresql://db/it"}}, "and `config.storage`"),
        ({"config": {"listen": "0.0.0.0:80"}}, "Remove `config.listen`"),
        ({"pod": {"volumes": []}}, "Remove `pod.volumes`"),
        ({"image": ""}, "Set `image`"),
        ({"secrets": {}}, "Set `secrets.SHEPHERD_TOKEN`"),
        ({"replica": 2}, "replica"),
        ({"config": {"shutdown_grace": "5m"}}, "shutdown_grace"),
    ],
)
def test_mistakes_in_the_values_are_named(render, values, complaint):
    assert complaint in render(**values)
