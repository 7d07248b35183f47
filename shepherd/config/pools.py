"""The `pools` section, and the rules that span its keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shepherd.config.mistakes import Mistakes
from shepherd.config.names import POOL_NAME, anchored
from shepherd.config.schema import PoolSchema
from shepherd.config.settings import POD_KEYS, PodSettings, PoolSettings, PoolType

DEFAULT_POOLS = {"cpu": {"type": "bare"}}


def read_pools(section: Mapping[str, Any], folder: Path, mistakes: Mistakes) -> tuple[PoolSettings, ...]:
    pools = []
    for name, written in section.items():
        where = f"pools.{name}"
        if not POOL_NAME.fullmatch(name):
            cause = "a pool's name takes up to 63 letters, digits, `_` and `-`, with a letter or digit first"
            mistakes.add(where, cause)
        if not isinstance(written, dict):
            mistakes.add(where, "expected the pool's keys below it, such as `type: bare`")
            continue
        values = PoolSchema.parse(written, where, mistakes)
        types = values.get("type", {PoolType.BARE})
        values["type"] = next(kind for kind in reversed(PoolType) if kind in types)
        values["also_bare"] = types == {PoolType.BARE, PoolType.DOCKER}
        if PoolType.KUBERNETES in types and len(types) > 1:
            cause = "`kubernetes` cannot go with another type, as its sheep are not on this machine"
            mistakes.add(f"{where}.type", f"{cause}; give it a pool of its own")
            continue
        _check_keys(written, values, where, mistakes)
        if PoolType.BARE in types:
            values["models_dir"] = anchored(values.get("models_dir", Path("models")), folder)
        pods = PodSettings(**{key: values.pop(key) for key in POD_KEYS if key in values})
        if values["type"] is PoolType.KUBERNETES:
            values |= {"pods": pods, "parked": 0}
        pools.append(PoolSettings(name, **values))
    _check_gpus(pools, mistakes)
    return tuple(pools)


def _check_keys(written: dict[str, Any], values: dict[str, Any], where: str, mistakes: Mistakes) -> None:
    if "type" not in written:
        mistakes.add(f"{where}.type", "is required: `bare`, `docker`, `[bare, docker]` or `kubernetes`")
    if values["type"] is PoolType.KUBERNETES:
        _check_kubernetes_keys(written, values, where, mistakes)
        return
    for key in POD_KEYS:
        if key in written:
            mistakes.add(f"{where}.{key}", "is for kubernetes pools")
    if values["type"] is PoolType.DOCKER and not values["also_bare"] and "models_dir" in written:
        cause = "is for bare pools; a docker pool runs images. For both, write `type: [bare, docker]`"
        mistakes.add(f"{where}.models_dir", cause)
    if written.get("gpus"):
        if "sheep" in written:
            mistakes.add(
                f"{where}.sheep", "cannot go with `gpus`, which get a sheep each; see `sheep_per_gpu`"
            )
        return
    for key in ("sheep_per_gpu", "gpu_memory"):
        if key in written:
            mistakes.add(f"{where}.{key}", "needs `gpus` in the same pool")


def _check_kubernetes_keys(
    written: dict[str, Any], values: dict[str, Any], where: str, mistakes: Mistakes
) -> None:
    causes = {
        "models_dir": "is for bare pools; a kubernetes pool runs images",
        "gpus": "Kubernetes chooses a pod's GPUs; ask for them with `resources: {nvidia.com/gpu: 1}`",
        "sheep_per_gpu": "Kubernetes gives a GPU to one pod; to share it, set up its device plugin for that",
    }
    for key in causes.keys() & written.keys():
        mistakes.add(f"{where}.{key}", causes[key])
    if values.get("parked"):
        cause = "a pod keeps its GPU, so it cannot be parked; run a node with a bare pool in each GPU pod"
        mistakes.add(f"{where}.parked", cause)
    for key in ("containers", "volumes", "tolerations"):
        items = values.get("pod", {}).get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            mistakes.add(f"{where}.pod.{key}", "expected a list of mappings, as in a pod's `spec`")
        elif key != "tolerations" and not all(isinstance(item.get("name"), str) for item in items):
            mistakes.add(f"{where}.pod.{key}", "expected each with a `name`")


def _check_gpus(pools: Sequence[PoolSettings], mistakes: Mistakes) -> None:
    """Only the driver knows which index is which UUID, so that is checked when the sheep are laid out."""
    owners: dict[str, str] = {}
    for pool in pools:
        where = f"pools.{pool.name}.gpus"
        for gpu in ["all"] if pool.gpus == "all" else [gpu for group in pool.gpus for gpu in group]:
            if owners and (gpu == "all" or "all" in owners):
                other = next(iter(owners.values()))
                mistakes.add(where, f"a GPU is listed twice: `all` cannot go with other GPUs (see {other})")
                break
            if other_place := owners.get(gpu.lower()):
                also = "" if other_place == where else f" (also in {other_place})"
                mistakes.add(where, f"GPU {gpu} is listed twice{also}; to share it, use `sheep_per_gpu`")
            owners.setdefault(gpu.lower(), where)
