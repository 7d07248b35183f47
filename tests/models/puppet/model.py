"""One model that behaves, and misbehaves, as it is told.

A job's `do` parameter names a method. How it loads is steered by files in its cache, which the test and
every runner can see, in a container too.
"""

import ctypes
import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from multiprocessing import shared_memory
from pathlib import Path

from label import LABEL

from shepherd.runner import BadInput, Model


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


def fill(name):
    block = shared_memory.SharedMemory(name)
    block.buf[:] = b"\1" * block.size
    block.close()


def hog():
    held = []
    for _ in range(64):
        held.append(b"x" * 2**25)


class Puppet(Model):
    max_batch = int(os.environ.get("MAX_BATCH", "1"))

    def load(self):
        self.identity = os.urandom(6).hex()
        self.poisoned = False
        self.record("load")
        order = self.cache / f"load-{LABEL}"
        how = order.read_text() if order.exists() else None
        if how in ("wait", "wait-and-raise"):
            self.wait_for("loaded")
        if how == "raise-once":
            order.unlink()
        if how in ("raise", "raise-once", "wait-and-raise"):
            print("the weights are missing")
            raise RuntimeError("cannot load")
        if how == "hog":
            hog()
        if how == "exit":
            os._exit(7)
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "alone" and self.others_alive():
            raise MemoryError

    if os.environ.get("SLEEPS"):

        def sleep(self):
            self.record("sleep")
            if os.environ["SLEEPS"] == "badly":
                raise RuntimeError("cannot sleep")

        def wake(self):
            self.record("wake")

    def predict_batch(self, jobs):
        self.batch = [job.id for job in jobs]
        if any(job.params.get("do") == "spoil_batch" for job in jobs):
            if len(jobs) > 1 and os.environ.get("STUBBORN"):
                ctypes.PyDLL(None).sleep(1)  # With the GIL, so that a recall is read only afterwards.
            raise RuntimeError("one bad apple")
        return [self.perform(job) for job in jobs]

    def perform(self, job):
        self.record(f"start {job.id}")
        if gate := job.params.get("gate"):
            print(f"waiting for {gate}")
            self.wait_for(gate)
        time.sleep(job.params.get("seconds", 0))
        try:
            if self.poisoned or (self.cache / f"fail-{LABEL}").exists():
                raise RuntimeError("the device is in a bad state")
            return getattr(self, job.params.get("do", "report"))(job)
        except Exception as error:  # noqa: BLE001
            return error

    def record(self, event):
        with (self.cache / "events").open("a") as events:
            events.write(f"{LABEL} {event}\n")

    def wait_for(self, gate):
        while not (self.cache / gate).exists():
            time.sleep(0.005)

    def others_alive(self):
        return len(list(Path(os.environ["SHEPHERD_WORK"]).parent.glob("runner-*"))) > 1

    def report(self, job):
        return {"label": LABEL, "runner": self.identity, "attempt": job.attempt, "batch": self.batch}

    def echo(self, job):
        return job.bytes()

    def text(self, job):
        return job.text()

    def params(self, job):
        return job.params

    def nothing(self, job):
        return None

    def environment(self, job):
        return dict(os.environ)

    def digests(self, job):
        files = (path for path in job.inputs.rglob("*") if path.is_file())
        return {
            str(path.relative_to(job.inputs)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
        }

    def copy(self, job):
        for path in job.inputs.rglob("*"):
            if path.is_file():
                destination = job.outputs / path.relative_to(job.inputs)
                destination.parent.mkdir(parents=True, exist_ok=True)
                path.rename(destination)
        return "copied"

    def scribble(self, job):
        (job.inputs / "input").write_bytes(b"scribbled")

    def link(self, job):
        (job.outputs / "secret").symlink_to(job.params["to"])
        (job.outputs / "folder").symlink_to(Path(job.params["to"]).parent)
        (job.outputs / "honest.txt").write_text("mine")

    def burrow(self, job):
        folder = os.open(job.outputs, os.O_RDONLY)
        for _ in range(1500):
            os.mkdir("d", dir_fd=folder)
            parent, folder = folder, os.open("d", os.O_RDONLY, dir_fd=folder)
            os.close(parent)

    def vandalise(self, job):
        shutil.rmtree(job.outputs.parent.parent)

    def say(self, job):
        print(f"out {job.id}")
        print(f"err {job.id}", file=sys.stderr)
        subprocess.run(["echo", "child", job.id], check=True)

    def narrate(self, job):
        """Each step is a word to say, in every way that there is, or a gate to wait for."""
        for number, step in enumerate(steps := job.params["steps"], 1):
            if step.startswith("gate"):
                self.wait_for(step)
            else:
                print(step)
                job.emit({"word": step})
                job.progress(number / len(steps))
        return "the end"

    def babble(self, job):
        os.write(1, b"first \xff\xfe\0 line\n")
        for _ in range(job.params.get("megabytes", 0)):
            print("x" * (2**20 - 1))
        print("last line")

    def reject(self, job):
        raise BadInput("that is not a picture")

    def fail(self, job):
        raise ValueError("no good")

    def fail_unprintably(self, job):
        raise Unprintable

    def fail_with_nul(self, job):
        raise ValueError("a\0b\udc80")

    def poison(self, job):
        self.poisoned = True
        raise RuntimeError("the device is in a bad state")

    def need_room(self, job):
        if self.others_alive():
            raise MemoryError
        return self.report(job)

    def exit(self, job):
        print("last words")
        os._exit(3)

    def exit_once(self, job):
        return self.exit(job) if job.attempt == 1 else self.report(job)

    def segfault(self, job):
        ctypes.string_at(0)

    def hog(self, job):
        hog()

    def hang(self, job):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ctypes.PyDLL(None).sleep(3600)  # It keeps the GIL, too.

    def until_cancelled(self, job):
        while not job.cancelled:
            time.sleep(0.005)
        self.record(f"cancelled {job.id}")

    def spawn(self, job):
        return subprocess.Popen(["sleep", "3600"]).pid

    def delegate(self, job):
        def work():
            for step in range(200):
                job.emit(step)
                job.progress(step / 200)
            (job.outputs / "stdin").write_bytes(os.read(0, 1))

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        return [child.exitcode, subprocess.run(["sh", "-c", "kill -TERM $$"]).returncode]

    def load_data(self, job):
        block = shared_memory.SharedMemory(create=True, size=100 * 2**20)
        with multiprocessing.get_context("spawn").Pool(2) as workers:
            workers.map(fill, [block.name])
        total = block.buf[0] + block.buf[-1]
        block.close()
        block.unlink()
        return json.dumps(total)
