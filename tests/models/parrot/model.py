"""Chats, embeds and transcribes, and knows no protocol.

A chat's last message is a script, a word a step:

    gate:NAME   Wait for this file in the cache.
    flood       Say 64 KiB at a time, until cancelled.
    crash, fail, reject; crash-once, which crashes on the first attempt only

Any other word is said. A script that starts with `return` gives the rest, read as JSON, all at once; one
that starts with `emit` emits the next word, and returns the rest.
"""

import hashlib
import json
import os
import time
from pathlib import Path

from shepherd.runner import BadInput, Model


class Parrot(Model):
    def predict(self, job):
        with (self.cache / "events").open("a") as events:
            events.write(f"{Path(__file__).parent.name} start {job.id}\n")
        if "language" in job.params:
            return f"{hashlib.sha256(job.bytes()).hexdigest()} {json.dumps(job.params)}"
        if not job.text().startswith("{"):
            list(self.follow(job, job.text()))
            return [len(job.text()), 0.5, int(Path(__file__).parent.name)]
        script = job.json()["messages"][-1]["content"]
        if script.startswith("emit "):
            job.emit(script.split()[1])
            return script[5:]
        return json.loads(script[7:]) if script.startswith("return ") else self.follow(job, script)

    def follow(self, job, script):
        for word in script.split():
            if word.startswith("gate:"):
                while not (self.cache / word[5:]).exists() and not job.cancelled:
                    time.sleep(0.005)
            elif word == "flood":
                while not job.cancelled:
                    yield "x" * 65536
                    time.sleep(0.001)
            elif word == "crash" or (word == "crash-once" and job.attempt == 1):
                os._exit(3)
            elif word in ("fail", "reject"):
                raise {"fail": ValueError, "reject": BadInput}[word]("that is no good")
            else:
                yield f"{word} "
