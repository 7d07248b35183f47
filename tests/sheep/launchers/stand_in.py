"""Takes a runner's place: runs the Python in the variable `SCRIPT`, with a few helpers at hand."""

# ruff: noqa: PTH104, PTH109, PTH123
import fcntl
import json
import os
import signal
import sys

WORK = os.environ["SHEPHERD_WORK"]


def say(value=True, name="said"):
    with open(f"{WORK}/.{name}", "w") as file:
        json.dump(value, file)
    os.rename(f"{WORK}/.{name}", f"{WORK}/{name}")


def hang():
    while True:
        signal.pause()


def fork_stubborn_child():
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork() == 0:
        hang()
    signal.signal(signal.SIGTERM, before)


def fork_daemon(orphan=True):
    """It has a session of its own and no variables, and ignores SIGTERM."""
    ready, ready_in_child = os.pipe()
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if orphan and os.fork():
            os._exit(0)
        os.execve("/bin/sleep", ["sleep", "600"], {})
    os.close(ready_in_child)
    os.read(ready, 1)


# Children inherit the lock, so it shows from outside any container whether one of them still lives.
lock = os.open(f"{WORK}/alive", os.O_CREAT | os.O_RDWR)
os.set_inheritable(lock, True)
fcntl.flock(lock, fcntl.LOCK_SH)
sys.path.insert(0, os.getcwd())
exec(os.environ["SCRIPT"])
