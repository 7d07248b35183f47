"""A node that is started the classic way, and a classic client for it."""

import io
import json
import os
import secrets
import sys
import tarfile
import zipfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.fixtures.docker import locked
from tests.fixtures.node import Node

RUNNER = Path(__file__).with_name("runner.py")


def new_id():
    return f"job-{secrets.token_hex(6)}"


@contextmanager
def old_images(client, base, wheelhouse, model, users):
    """An image of the runner for each version in `users`. A commit is far quicker than a build."""
    with zipfile.ZipFile(next(wheelhouse.glob("pyzmq*"))) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as app:
        for name, content in {**files, "runner.py": RUNNER.read_bytes()}.items():
            entry = tarfile.TarInfo(f"app/{name}")
            entry.size = len(content)
            app.addfile(entry, io.BytesIO(content))

    def remove(image):
        with locked("images"):
            client.api.remove_image(image, force=True)

    with ExitStack() as stack:
        container = client.containers.create(base, ["python3", "/app/runner.py"])
        stack.callback(container.remove)
        container.put_archive("/", archive.getvalue())
        for version, user in users.items():
            container.commit(model, version, conf={"User": user})
            stack.callback(remove, f"{model}:{version}")
        yield


class ClassicNode(Node):
    """Its bare sheep find `shout:1`, `shout:1.10` and `broken:1` in `models`."""

    def __init__(self, folder, model="shout"):
        program = Path(folder, "bin/shepherd-runner")
        super().__init__(folder, model, {"PATH": f"{program.parent}:{os.environ['PATH']}"})
        self.config = {"data_root": str(self.data), "shutdown_grace": 0}
        program.parent.mkdir(parents=True)
        program.write_text(f"#!{sys.executable}\n{RUNNER.read_text()}")
        program.chmod(0o755)
        for version in ("shout/1", "shout/1.10", "broken/1"):
            (self.models / version).mkdir(parents=True)
            (self.models / version / "config.yaml").write_text("model: {}\n")
            (self.models / version / "requirements.txt").write_text("./is-never-installed\n")

    def bare(self, **keys):
        return {"type": "bare", "working_directory": str(self.models), **keys}

    def command(self):
        return [*self.program(), "-c", self.folder / "config.yaml", "-h", "127.0.0.1", "-p", "0"]

    def start_job(self, job_id, payload=None, name=None, version="1", **fields):
        model = {"name": name or self.model, "version": version}
        return self.post("/start-job", {"job_id": job_id, "model": model, "payload": payload, **fields})

    def begin(self, payload=None, job_id=None, **fields):
        reply = self.start_job(job_id := job_id or new_id(), payload, **fields)
        assert (reply.status_code, reply.json()) == (200, {"success": True})
        return job_id

    def ready(self, job_id):
        reply = self.get(f"/jobs/{job_id}/wait_ready")
        assert reply.status_code == 200, reply.text
        return reply.json()

    def finish(self, payload=None, **fields):
        status = self.ready(job_id := self.begin(payload, **fields))
        assert status["status"] == "done", (status, self.log())
        return job_id

    def about(self, job_id):
        return self.get(f"/jobs/{job_id}/result/about.json").json()

    def job_log(self, job_id):
        return self.get(f"/v1/jobs/{job_id}/logs").text


class Bucket:
    def __init__(self, minio, name):
        self.client, self.name = minio.client, name

    def put(self, key, data):
        self.client.put_object(self.name, key, io.BytesIO(data), len(data))

    def get(self, key):
        with closing(self.client.get_object(self.name, key)) as reply:
            return reply.read()

    def names(self):
        return {entry.object_name for entry in self.client.list_objects(self.name, recursive=True)}

    def status(self):
        return json.loads(self.get("job_status.json"))
