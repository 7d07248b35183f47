"""The parent of one program on a bare sheep. It adopts the program's orphans, so that all can be ended.

A child can leave its process group and its session, and overwrite its variables, but it cannot stop being a
descendant. This is run as a script that loads next to nothing, as every start waits for it.

Standard input brings the command, then a byte if all are to terminate; when it ends, as it does with the
node, all are killed. Standard output gets the program's exit status. The supervisor is the last to exit.
"""

# ruff: noqa: PTH123, PTH208 (importing pathlib, or the enums of `signal`, would double the time to start)
import _signal as signal  # type: ignore[import-not-found]
import _thread
import ctypes
import marshal
import os
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
CANNOT_RUN = 127
IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)


def main() -> None:
    # A service manager signals everybody at once, and the supervisor has to be the last to go.
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    with open(0, "rb", buffering=0, closefd=False) as orders:
        command = marshal.load(orders)
    files = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    try:
        program = os.posix_spawnp(
            command[0], command, os.environ, file_actions=files, setpgroup=0, setsigdef=IGNORED
        )
    except (OSError, ValueError) as error:
        os.write(2, f"{command[0]!r} cannot be run: {error}\n".encode(errors="replace"))
        _report(CANNOT_RUN)
        return

    _thread.start_new_thread(_obey, (program,))
    try:
        while True:
            child, status = os.wait()
            if child == program:
                _report(os.waitstatus_to_exitcode(status))
    except ChildProcessError:
        if sys.platform != "linux":
            _send(-program, signal.SIGKILL)


def kill_all(supervisor: int) -> None:
    """Return when nothing that it started still runs. Also for a supervisor that was killed. This blocks."""
    while True:
        members = _members(supervisor)
        for member in members:
            _send(member, signal.SIGKILL)
        if not any(running for _, running in members.values()):
            return
        time.sleep(0.02)


def _obey(program: int) -> None:
    while os.read(0, 1):
        _send(-program, signal.SIGTERM)
        for member, (group, _) in _members(os.getpid()).items():
            if group != program:  # Many servers take a second SIGTERM for an order to quit at once.
                _send(member, signal.SIGTERM)
    _send(-program, signal.SIGKILL)
    while True:  # One that forks and exits without end can slip past a look. The main thread knows better.
        kill_all(os.getpid())
        time.sleep(0.02)


def _members(supervisor: int) -> dict[int, tuple[int, bool]]:
    """The others in its session, and their descendants: each one's group, and whether it still runs."""
    facts: dict[int, tuple[int, bool]] = {}
    children: dict[int, list[int]] = {}
    waiting = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ())):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                state, parent, group, session = file.read().rpartition(b")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        facts[pid] = int(group), state != b"Z"
        children.setdefault(int(parent), []).append(pid)
        if int(session) == supervisor:
            waiting.append(pid)
    members = {}
    while waiting:
        pid = waiting.pop()
        members[pid] = facts[pid]
        waiting += children.pop(pid, ())
    members.pop(supervisor, None)
    return members


def _send(pid: int, number: int) -> None:
    try:  # noqa: SIM105 (as above, for contextlib)
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass


def _report(status: int) -> None:
    try:  # noqa: SIM105
        os.write(1, b"%d\n" % status)
    except BrokenPipeError:
        pass


if __name__ == "__main__":
    main()
    os._exit(0)  # The next runner waits for this, and there is nothing to clean up.
