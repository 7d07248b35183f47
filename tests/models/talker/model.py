"""A model that says what it is told to: in its log, its events, its errors and the names of its files."""

import os
import sys
import time

from shepherd.runner import BadInput, Model


class Talker(Model):
    def predict(self, job):
        for step, value in job.params.get("steps", []):
            if step == "print":
                print(value)
            elif step == "emit":
                job.emit(value)
            elif step == "count":
                for number in range(value):
                    job.emit(f"{number:030}")
            elif step == "lines":
                sys.stdout.write("".join(f"{number:063}\n" for number in range(value)))
                sys.stdout.flush()
            elif step == "crash once":
                if not (self.cache / value).exists():
                    (self.cache / value).touch()
                    os._exit(1)
            elif step == "progress":
                job.progress(value)
            elif step == "write":
                (job.outputs / value).write_text("written")
            elif step == "raise":
                raise ValueError(value)
            elif step == "gate":
                while not (self.cache / value).exists() and not job.cancelled:
                    time.sleep(0.005)
        if job.bytes().startswith(b"bad"):
            raise BadInput("that is no good")
        return job.text().upper() if job.params.get("as_text") else job.bytes().upper()
