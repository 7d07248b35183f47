"""Pods: the batching workload on a warm runner in a pod, beside a Docker sheep.

The node runs in the cluster, from the chart, and its runner on the other machine.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import docker

from tests.bench import services
from tests.bench.contestants import Entry, Servers, Shepherd
from tests.bench.field import field
from tests.bench.outcome import Outcome, Target
from tests.bench.run import Run
from tests.fixtures.cluster import Cluster, running
from tests.fixtures.docker import BASE_IMAGE


@dataclass(frozen=True)
class InPod:
    cluster: Cluster
    name: str = "pod"

    @contextmanager
    def enter(self, model: str) -> Iterator[Entry]:
        pools = {"cpu": {"type": "kubernetes", "pod": {"nodeName": "n2"}}}
        release = self.cluster.install("bench", config={"auth": "none", "pools": pools})
        yield Servers([release], f"/v1/predict?model={model}")


def measure(run: Run) -> Outcome:
    with (
        services.image("batching") as name,
        closing(docker.from_env(timeout=300)) as client,
        running(client, BASE_IMAGE) as cluster,
    ):
        cluster.push("batching:1", cluster.exported(f"{name}:1"))
        pod = InPod(cluster)
        container = Shepherd("Docker sheep", {"pools": {"cpu": {"type": "docker"}}}, image=name)
        with field(run, "batching", [container, pod]) as race:
            rate, p50 = race.rates(), race.latencies()
    return Outcome([*rate.values(), *p50.values()], [Target(rate[pod], rate[container], ">=", 0.9)])
