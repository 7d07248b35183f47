"""Starts each runner in a pod of its own."""

from shepherd.sheep.launchers.kubernetes.cluster import Cluster
from shepherd.sheep.launchers.kubernetes.launcher import KubernetesLauncher

__all__ = ["Cluster", "KubernetesLauncher"]
