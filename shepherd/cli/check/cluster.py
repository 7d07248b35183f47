"""Checks of kubernetes pools: the API server, the node's rights, and whether a pod would be admitted."""

from pathlib import Path

from shepherd.cli.check.findings import Finding, Verdict
from shepherd.config.settings import ModelSettings, PodSettings, PoolSettings, Settings
from shepherd.errors import Unavailable
from shepherd.jobs import Pin, Target
from shepherd.sheep.launchers import LaunchSpec
from shepherd.sheep.launchers.kubernetes.cluster import Cluster, Refusal, path_of
from shepherd.sheep.launchers.kubernetes.manifest import pod_manifest
from shepherd.sheep.launchers.launcher import ServerSpec
from shepherd.sheep.slots import Slot

_RIGHTS = ("create pods", "list pods", "watch pods", "delete pods", "get pods/log")


async def pools(settings: Settings) -> list[Finding]:
    wanted = [(pool, pool.pods) for pool in settings.pools if pool.pods]
    if not wanted:
        return []
    cluster = Cluster()
    try:
        findings = [await _pool(cluster, settings, *each) for each in wanted]
    except Unavailable as error:
        return [Finding("cluster", "failed", str(error))]
    finally:
        await cluster.close()
    if settings.registry is None:
        detail = "With no `registry`, pods can run only the HTTP servers whose entries name an `image`."
        findings.append(Finding("cluster", "warning", detail))
    return findings


async def _pool(cluster: Cluster, settings: Settings, pool: PoolSettings, pods: PodSettings) -> Finding:
    node = await cluster.me()
    namespace = pods.namespace or node["metadata"]["namespace"]
    has_secrets = any(rule.get("secrets") for rule in settings.models.written.values())
    rights = [*_RIGHTS, *["create secrets"] * has_secrets]
    if lacking := [right for right in rights if not await _may(cluster, namespace, right)]:
        account = node["spec"]["serviceAccountName"]
        detail = (
            f"{pool.name}: the service account `{account}` may not {', '.join(lacking)} in `{namespace}`."
        )
        return Finding("cluster", "failed", f"{detail} Give it a Role, as the chart does.")
    for what, model in _samples(settings, pool).items():
        folder, memory = Path("check"), model.memory or pool.memory
        spec = LaunchSpec(
            Target("check", "1"),
            pool.name,
            folder,
            folder,
            folder,
            (),
            memory,
            {},
            model.mounts,
            model.shm_size,
        )
        server = ServerSpec((), None, model.http.port, folder, print) if model.http else None
        manifest = pod_manifest(node, pods, spec, server, "check", (), "")
        try:
            await cluster.ask("POST", path_of(namespace), manifest, dryRun="All", fieldValidation="Strict")
        except Refusal as refusal:
            verdict: Verdict = "warning" if "exceeded quota" in refusal.words else "failed"
            return Finding(
                "cluster", verdict, f"{pool.name}: Kubernetes would refuse {what}: {refusal.words}"
            )
    return Finding("cluster", "ok", f"{pool.name} may run pods in `{namespace}`, and they would be admitted.")


def _samples(settings: Settings, pool: PoolSettings) -> dict[str, ModelSettings]:
    """An HTTP server's pod is less confined than a native runner's, so it alone may be refused."""
    slot = Slot(pool.name, pool, (), None)
    return {"its pods": ModelSettings()} | {
        f"the pod of {name}:{version}": model
        for name, versions in settings.models.entries.items()
        for version, model in versions.items()
        if not slot.refusal(model, Pin())
    }


async def _may(cluster: Cluster, namespace: str, right: str) -> bool:
    verb, _, what = right.partition(" ")
    resource, _, part = what.partition("/")
    asked = {"namespace": namespace, "verb": verb, "resource": resource, "subresource": part}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(
        (await cluster.ask("POST", path, {"spec": {"resourceAttributes": asked}}))["status"]["allowed"]
    )
