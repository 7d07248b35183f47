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


# Children inherit the lock, so it shows from outside any container whether one of them still lives.
fcntl.flock(os.open(f"{WORK}/alive", os.O_CREAT | os.O_RDWR), fcntl.LOCK_SH)
sys.path.insert(0, os.getcwd())
exec(os.environ["SCRIPT"])
