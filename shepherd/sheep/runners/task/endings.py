"""What the end of a task's container, or its failure to start, means for its job."""

import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from docker import DockerClient

from shepherd.config.units import format_size
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import Engine
from shepherd.runner.protocol import Fault
from shepherd.sheep.folders import NEARLY_FULL, space_taken
from shepherd.sheep.launchers import Exit
from shepherd.sheep.launchers.container import REMOVED

_STOPS = (signal.SIGKILL, signal.SIGTERM)
_ENGINE_DIED = 255


def fault_of_start(error: BrokenVersion | Unavailable | OSError) -> Fault:
    """Only an outage is waited out."""
    if isinstance(error, BrokenVersion):
        return Fault("load", str(error), "")
    return Fault("outage", f"The task could not be run: {error}", "")


def exit_code(ending: Exit) -> int | None:
    """As Docker gives it."""
    if ending is REMOVED:
        return None
    return ending.code if ending.signal is None else 128 + ending.signal


async def fault_of(ending: Exit, engine: Engine, container: str, memory: int | None) -> Fault | None:
    code = exit_code(ending)
    if ending.out_of_memory and code != 0:
        limit = f": its limit is {format_size(memory)} (`memory`)" if memory else ""
        return Fault("oom", f"The task ran out of memory{limit}.", "")
    if ending is REMOVED:
        return Fault("crash", "The task's container was removed.", "")
    if ending.signal in _STOPS:
        return Fault("crash", f"The task's container was killed by {signal.Signals(ending.signal).name}.", "")
    with suppress(Unavailable):
        if await engine.ask(lambda client: _was_stopped(client, container, code)):
            return Fault("crash", "The task's container was stopped from outside.", "")
    if code == 0:
        return None
    named = f" ({signal.Signals(ending.signal).name})" if ending.signal in set(signal.Signals) else ""
    return Fault("model", f"The task exited with code {code}{named}.", "")


def fault_of_disk(workdir: Path, fault: Fault | None) -> Fault | None:
    """Its files must go if they leave no room even for the record of its end. This blocks."""
    disk = shutil.disk_usage(workdir)
    if fault is not None:
        lacked_room = fault.kind == "model" and disk.free < NEARLY_FULL
        return Fault("disk", f"{fault.message} The disk was full.", "") if lacked_room else None
    if disk.free < NEARLY_FULL // 16 and space_taken(workdir) > disk.used / 2:
        return Fault("disk", "The task filled the disk, so that its outputs could not be kept.", "")
    return None


def _was_stopped(client: DockerClient, container: str, code: int | None) -> bool:
    """A task that heeds `docker stop` may exit with any code, 0 too, and has still not finished."""
    only = {"container": container, "event": ["kill", "die"]}
    # The stubs allow only whole seconds; the engine takes fractions too.
    events = list(client.api.events(1, time.time(), only, decode=True))  # type: ignore[call-overload]
    if not events:  # An engine that has restarted remembers none.
        return code == _ENGINE_DIED
    sent = {event["Actor"]["Attributes"].get("signal") for event in events}
    return any(str(int(number)) in sent for number in _STOPS)
