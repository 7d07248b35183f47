"""What a pod's status means for its runner."""

import re
import signal

from shepherd.sheep.launchers.kubernetes.cluster import Json
from shepherd.sheep.launchers.kubernetes.manifest import AGENT, RUNNER
from shepherd.sheep.launchers.launcher import Exit, Pending

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_LASTING = re.compile(
    "not found|manifest unknown|denied|unauthorized|403 forbidden|authorization failed"
    "|no match for platform|no matching|InvalidImageName|ErrImageNeverPull",
    re.IGNORECASE,
)


def lost(why: str) -> Exit:
    return Exit(signal=signal.SIGKILL, lost=why)


def disruption(pod: Json) -> Exit | None:
    """Whether it is being taken away."""
    status = pod["status"]
    target = _condition(pod, "DisruptionTarget")
    if told := status if status.get("reason") else target if target.get("status") == "True" else None:
        return lost(f"Its pod was taken away: {_words(told)}.")
    return lost("Its pod was deleted.") if "deletionTimestamp" in pod["metadata"] else None


def failure_to_start(pod: Json) -> Exit | None:
    """Only what is wrong with the runner's own container is the version's fault."""
    first = pod["spec"].get("initContainers", [])
    for container in (*first, *pod["spec"]["containers"]):
        name = container["name"]
        waiting = _state(pod, name).get("waiting", {})
        if waiting.get("reason") in _PULL_FAILURES:
            why = f"Kubernetes cannot pull {container['image']}: {_words(waiting)}."
            return Exit(refused=why) if name == RUNNER and _LASTING.search(_words(waiting)) else lost(why)
        if name == RUNNER and waiting.get("reason") == "CreateContainerError":
            return Exit(refused=f"Kubernetes cannot start the runner: {_words(waiting)}.")
        ended = _state(pod, name).get("terminated")
        must_succeed = container in first and "restartPolicy" not in container  # With one, it is a sidecar.
        if ended and (name == AGENT or (must_succeed and ended["exitCode"])):
            return lost(
                f"Its pod's container `{name}` has ended with code {ended['exitCode']}: {_words(ended)}."
            )
    return None


def pending(pod: Json) -> Pending | None:
    """None once the runner has been started, and has an address."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return Pending(_words(scheduled), unplaced=True)
    states = [_state(pod, name) or {"waiting": {"reason": "Pending"}} for name in (RUNNER, AGENT)]
    if waiting := next((state["waiting"] for state in states if "waiting" in state), None):
        return Pending(_words(waiting))
    return None if pod["status"].get("podIP") else Pending("Pending")


def exit_of(pod: Json) -> Exit | None:
    if (ended := _state(pod, RUNNER).get("terminated")) is None:
        return None
    code, reason = ended["exitCode"], ended.get("reason")
    if reason in ("ContainerStatusUnknown", "Unknown"):
        return lost(f"Its machine has lost track of it: {_words(ended)}.")
    if reason == "StartError":
        return Exit(refused=f"Kubernetes cannot start the runner: {_words(ended)}.")
    number = code - 128 if 128 < code < 128 + signal.NSIG else None
    return Exit(None if number else code, number, out_of_memory=reason == "OOMKilled")


def _state(pod: Json, container: str) -> Json:
    statuses = pod["status"].get("containerStatuses", []) + pod["status"].get("initContainerStatuses", [])
    return next((status["state"] for status in statuses if status["name"] == container), {})


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def _words(told: Json) -> str:
    return ": ".join(filter(None, (told.get("reason"), told.get("message")))).rstrip(". ")[:1000]
