"""The guard's program: keeps a list of the node's containers, and removes them when the node is gone.

It is run as a script, so that it loads none of the server. Its arguments are the folder and the prefix of
the link folders. Each line of its standard input is `hold` or `release`, then a container's name.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

ENGINE_DEADLINE = 60.0
CREATE_DEADLINE = 3.0
LOG_FORMAT = "SHEPHERD_LOG_FORMAT"
"""The variable by which the guard learns that the log that it shares with the node is JSON."""


def main(temp: str, prefix: str) -> None:
    # A service manager signals the node and its guard together, and the guard has to be the last to go.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    held: set[str] = set()
    for line in sys.stdin:
        verb, name = line.split()
        if verb == "hold":
            held.add(name)
        else:
            held.discard(name)

    remove_link_folders(Path(temp), prefix)
    if held:
        remove_containers(held)


def remove_link_folders(temp: Path, prefix: str) -> None:
    for folder in temp.glob(f"{prefix}*"):
        shutil.rmtree(folder, ignore_errors=True)


def remove_containers(names: set[str]) -> None:
    # Imported late: these would treble the memory of a process that nearly always just waits.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(max_workers=16) as threads:
        list(threads.map(remove_container, names))


def remove_container(name: str) -> None:
    import docker

    began = time.monotonic()
    while True:
        try:
            docker.from_env(timeout=20).api.remove_container(name, force=True, v=True)
            return
        except docker.errors.NotFound:
            # The engine may still be creating it, on the node's last request.
            if time.monotonic() - began > CREATE_DEADLINE:
                return
        except (docker.errors.DockerException, OSError) as error:
            if time.monotonic() - began > ENGINE_DEADLINE:
                warn(f"Container {name} is left for the node's next start: {error}")
                return
        time.sleep(0.5)


def warn(message: str) -> None:
    if os.environ.get(LOG_FORMAT) == "json":
        at = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        message = json.dumps({"time": at, "level": "warning", "logger": "shepherd.guard", "message": message})
    sys.stderr.write(f"{message}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
