"""What a runner's pod is given, and what it is denied."""

import os
import re
import secrets
from collections.abc import Sequence
from typing import Any

from shepherd.config.settings import PodSettings
from shepherd.errors import BrokenVersion
from shepherd.runner.protocol import LOG_NAME
from shepherd.sheep.launchers.container_options import CACHE, LINK, WORK, runner_variables
from shepherd.sheep.launchers.kubernetes.cluster import NODE_LABEL, Json, label_of, release_of
from shepherd.sheep.launchers.launcher import LaunchSpec, ServerSpec, filled

AGENT, RUNNER = "agent", "runner"
_AGENT_PORT = 5001


def agent_port(server: ServerSpec | None) -> int:
    return _AGENT_PORT + (server is not None and server.port == _AGENT_PORT)


def pod_manifest(
    node: Json,
    pool: PodSettings,
    spec: LaunchSpec,
    server: ServerSpec | None,
    image: str,
    image_env: Sequence[str] | None,
    token_hash: str,
) -> Json:
    """`node` is the node's own pod. `image_env` is None if it is not known."""
    owner = node["metadata"]
    stem = re.sub("[^a-z0-9]+", "-", f"{owner['name']}-{spec.target}".lower())[:52].strip("-")
    name, namespace = f"{stem}-{secrets.token_hex(5)}", pool.namespace or owner["namespace"]
    own = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "shareProcessNamespace": True,  # So the runner is not PID 1, which ignores signals and reaps nothing.
        "terminationGracePeriodSeconds": 2,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": node["spec"].get("imagePullSecrets", []),
        "tolerations": [
            {"key": f"node.kubernetes.io/{trouble}", "operator": "Exists", "effect": "NoExecute"}
            | {"tolerationSeconds": 30}
            for trouble in ("not-ready", "unreachable")
        ],
        "containers": [
            _agent(node["spec"]["containers"], agent_port(server), token_hash),
            _runner(name, pool, spec, server, image, image_env),
        ],
        "volumes": [
            *({"name": volume, "emptyDir": {}} for volume in ("link", "work", "cache")),
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": str(spec.shm_size)}},
            *({"name": f"mount-{n}", "hostPath": {"path": str(m.source)}} for n, m in enumerate(spec.mounts)),
        ],
    }
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {NODE_LABEL: label_of(node), "shepherd.runner": release_of(node)},
        "annotations": {
            "shepherd.model": str(spec.target),
            "shepherd.sheep": spec.sheep,
            "kubectl.kubernetes.io/default-container": RUNNER,
        },
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": merged(own, dict(pool.pod))}


def merged(own: Any, theirs: Any, key: str = "") -> Any:
    """Mappings merge by key, and containers by name. In other lists theirs go first, and replace by name."""
    if isinstance(own, dict) and isinstance(theirs, dict):
        return own | {name: merged(own.get(name), value, name) for name, value in theirs.items()}
    if not (isinstance(own, list) and isinstance(theirs, list)) or key in ("command", "args"):
        return theirs
    named = {item["name"]: item for item in theirs if isinstance(item, dict) and "name" in item}
    if key == "containers":
        return [merged(item, named.pop(item["name"], {})) for item in own] + list(named.values())
    return theirs + [item for item in own if not (isinstance(item, dict) and item.get("name") in named)]


def _agent(of_node: list[Json], port: int, token_hash: str) -> Json:
    """It has to be the node's own release. A service mesh may put its proxy first in the node's pod."""
    node = next((container for container in of_node if container["name"] == "shepherd"), of_node[0])
    folder = os.path.commonpath([LINK, WORK])
    wait = f"for n in $(seq 1500); do [ -p {LINK}/{LOG_NAME} ] && exit; sleep 0.04; done; exit 1"
    return {
        "name": AGENT,
        "image": node["image"],
        "imagePullPolicy": node["imagePullPolicy"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "command": ["python3", "-m", "shepherd.sheep.agent", folder, str(port), "$(POD_UID)", token_hash],
        "env": [
            {"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
        ],
        # The kubelet starts the next container only when this has returned.
        "lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", wait]}}},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": _as_the_node() | {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "link", "mountPath": LINK}, {"name": "work", "mountPath": WORK}],
    }


def _runner(
    name: str,
    pool: PodSettings,
    spec: LaunchSpec,
    server: ServerSpec | None,
    image: str,
    image_env: Sequence[str] | None,
) -> Json:
    mounts = [
        {"name": "cache", "mountPath": CACHE, "subPath": spec.cache.name},
        {"name": "shm", "mountPath": "/dev/shm"},
        *(
            {"name": f"mount-{n}", "mountPath": m.target, "readOnly": m.read_only}
            for n, m in enumerate(spec.mounts)
        ),
    ]
    words: list[str] = []
    env = runner_variables(spec, image_env or ())
    if server is None:
        mounts += [{"name": "link", "mountPath": LINK}, {"name": "work", "mountPath": WORK}]
    else:
        words, own = filled(spec, server, "0.0.0.0", server.port)
        common = ["PYTHONUNBUFFERED", "SHEPHERD_CACHE", "NVIDIA_VISIBLE_DEVICES"]
        common += [] if image_env is None else ["HF_HOME"]
        env = {key: env[key] for key in common if key in env} | own
    if pool.has_devices:
        del env["NVIDIA_VISIBLE_DEVICES"]  # The device plugin sets it.
    if any("\0" in text for text in (*words, *env.values())):
        raise BrokenVersion(
            f"The `env` or `command` of {spec.target} holds a NUL, which no process can have."
        )
    hidden = server.secrets if server else {}
    resources = {**pool.resources, **({"memory": str(spec.memory)} if spec.memory else {})}
    return {
        "name": RUNNER,
        "image": image,
        "args": list(map(_literal, words)),
        "env": [
            *({"name": key, "value": _literal(value)} for key, value in env.items() if key not in hidden),
            *({"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}} for key in hidden),
        ],
        "resources": {"requests": resources, "limits": resources},
        # A server runs as its image's user, with the usual capabilities, as its makers expect.
        "securityContext": {"allowPrivilegeEscalation": False} if server else _as_the_node(),
        # The agent ends with its node, and so has the kubelet end the runner.
        "livenessProbe": {"tcpSocket": {"port": agent_port(server)}, "periodSeconds": 5, "timeoutSeconds": 5},
        "volumeMounts": mounts,
    }


def _as_the_node() -> Json:
    return {
        "runAsUser": os.getuid(),
        "runAsGroup": os.getgid(),
        "runAsNonRoot": os.getuid() != 0,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)`."""
    return text.replace("$", "$$")
