"""A node whose tasks run the Python code that each job brings."""

import json
import os
import textwrap

from tests.fixtures.node import Node
from tests.fixtures.support import until

PRELUDE = """
import json, os, signal, sys, time
from pathlib import Path
job = Path(os.environ["SHEPHERD_WORKDIR"])
out, params = job / "out", json.loads((job / "params.json").read_text())
def gate(name):
    print("at", name)
    while not Path("/gates", os.environ["SHEPHERD_JOB"] + name).exists():
        time.sleep(0.02)
def result(value):
    (job / "loss.json").write_text(json.dumps(value))
exec(params["code"])
"""
COMMAND = ["python3", "-c", PRELUDE]
SECRET = "baa-baa-black-sheep"


class TaskNode(Node):
    def prepare(self, versions, **sections):
        """`versions` has the settings of each, on top of those that all share."""
        self.gates = self.folder / "gates"
        self.gates.mkdir(parents=True)
        self.secret = self.folder / "secret"
        self.secret.write_text(SECRET + "\n")
        shared = {"mode": "task", "command": COMMAND, "mounts": [f"{self.gates}:/gates:ro"]}
        models = {
            f"{self.model}:{version}": {key: value for key, value in (shared | own).items() if value}
            for version, own in versions.items()
        }
        return self.configure(**{"pools": {"cpu": {"type": "docker"}}, "models": models, **sections})

    def begin(self, code, version="plain", **options):
        return self.submit(version, params={"code": textwrap.dedent(code)}, **options)

    def do(self, code, version="plain", **options):
        return self.wait(self.begin(code, version, **options))

    def logs(self, job_id):
        return self.get(f"/v1/jobs/{job_id}/logs").text

    def reach(self, job_id, gate):
        until(lambda: f"at {gate}\n" in self.logs(job_id) or self.job(job_id)["finished_at"])
        assert self.job(job_id)["state"] == "running", (self.job(job_id), self.logs(job_id))

    def open(self, job_id, gate):
        (self.gates / f"{job_id}{gate}").touch()

    def outputs(self, job):
        names = [file["name"] for file in job["outputs"]]
        return {name: self.get(f"/v1/jobs/{job['id']}/outputs/{name}").content for name in names}

    def litter(self):
        """The files and tasks' folders in its scratch space."""
        walked = list(os.walk(self.data / "scratch"))
        return [name for _, folders, files in walked for name in files + folders if "runner-" not in name]


def graph(y, **changes):
    series = [{"label": "train", "x": list(range(len(y))), "y": y}]
    return {"name": "loss", "x_axis": "epoch", "y_axis": "loss", "series": series, **changes}


def writing_graphs(*graphs):
    return f"(job / 'graphs.json').write_text({json.dumps(graphs)!r})"
