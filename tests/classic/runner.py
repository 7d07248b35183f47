"""A small classic runner. Its input says what it is to do; any other input comes back in upper case."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import zmq


def work(job, arguments):
    inputs, outputs = job / "inputs", job / "outputs"
    files = {str(path.relative_to(inputs)): path.read_bytes() for path in inputs.rglob("*") if path.is_file()}
    order, _, detail = files.get("input", b"")[:1000].decode().partition(" ")
    if order == "raise":
        (outputs / "partial").write_text("half")
        raise KeyError(detail)
    if order == "crash":
        os._exit(3)
    if order == "await":
        while not Path(detail).exists():
            time.sleep(0.01)
    if order in ("nest", "nest-and-stay"):
        (outputs / "deep/er").mkdir(parents=True, mode=0o700)
        (outputs / "deep/er/note.txt").write_text("hidden")
        (outputs / "deep/er/note.txt").chmod(0o600)
        (outputs / "link").symlink_to("/etc/hostname")
    if order == "nest-and-stay":
        print("nested")
        time.sleep(600)
    if order == "secret":
        secret = Path("/run/secrets", detail)
        value = secret.read_text() if secret.exists() else os.environ[detail]
        print("it is", value)
        files["input"] = value.encode()
    for name, content in files.items():
        path = outputs / ("output" if name == "input" else name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.upper())
    seen = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")}
    seen |= {"folder": str(Path.cwd()), "uid": os.getuid(), "jobs": [p.name for p in job.parent.iterdir()]}
    (outputs / "about.json").write_text(json.dumps({**seen, **vars(arguments)}))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-p", dest="port", type=int, default=9999)
    parser.add_argument("config", nargs="?")
    arguments = parser.parse_args()
    if arguments.config and "broken" in arguments.config:
        sys.exit("No module named emloop")
    router = zmq.Context().socket(zmq.ROUTER)
    router.bind(f"tcp://{'127.0.0.1' if arguments.config else '*'}:{arguments.port}")
    while True:
        peer, frame = router.recv_multipart()
        message = json.loads(frame)["message"]
        job_id, root = message["job_id"], message["io_data_root"]
        assert message == {
            "message_type": "InputMessage",
            "identity": "",
            "job_id": job_id,
            "io_data_root": root,
        }
        print("working on", job_id)
        answer = {"message_type": "DoneMessage", "identity": "", "job_id": job_id}
        try:
            work(Path(root, job_id), arguments)
        except KeyError as error:
            answer |= {"message_type": "ErrorMessage", "message": error.args[0], "exception_type": "KeyError"}
            answer["exception_traceback"] = "File model.py, line 7\n"
        print("through with", job_id, file=sys.stderr)
        router.send_multipart([peer, json.dumps({"message": answer}).encode()])


main()
