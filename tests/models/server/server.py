"""An HTTP model server that does as its requests say. It needs only the standard library.

    server.py HOST PORT

It answers with JSON that describes the request, unless a JSON body holds one of these:

| gate | Wait for a file of that name in SHEPHERD_CACHE, or for a hang-up |
| seconds | Wait that long |
| busy | Answer 503 that many times to this job; `true` for ever |
| status, reply, type, padding | Answer just that, after so many spaces |
| size | Answer with that many bytes |
| pieces, pause | Stream that many events, and `[DONE]`. A `gate` or a `do` then comes after the first |
| do | exit, drop (the connection), garbage, redirect, sicken (busy and unready), or forget (see `Handler`) |
| do: unframed | Answer with no length; with `then: exit`, die instead of closing the connection |

Its variables: LABEL, which replies hold; LOAD, which is `exit`, `never`, `deaf` or `garbage`; and SLEEP, the
status of /sleep. As on vLLM, sleeping aborts running requests, and a request to a sleeper crashes it.
What happens is written to SHEPHERD_CACHE/events.
"""

import collections
import hashlib
import json
import os
import select
import socket
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

CACHE = Path(os.environ["SHEPHERD_CACHE"])
LABEL, LOAD = os.environ.get("LABEL", ""), os.environ.get("LOAD")
refusals, running = collections.Counter(), set()
asleep, sick = threading.Event(), threading.Event()


def note(*words):
    with (CACHE / "events").open("a") as events:
        events.write(" ".join([LABEL or "-", *words]) + "\n")


def die(why):
    print(why, file=sys.stderr, flush=True)
    os._exit(3)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    forgotten = False
    """The connection's next request meets its end, as when a server's idle timer fires just then."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path != "/health":
            return self.do_POST()
        if LOAD == "garbage":
            return self.garbage()
        unready = LOAD == "never" or sick.is_set()
        return self.answer(503 if unready else 200, b"still loading" if unready else b"{}")

    def do_POST(self):
        if self.forgotten:
            self.close_connection = True
            return None
        digest, start, size = hashlib.sha256(), b"", 0
        for chunk in self.chunks():
            digest.update(chunk)
            start, size = start + chunk[: max(0, 4096 - size)], size + len(chunk)
        if self.path.partition("?")[0] in ("/sleep", "/wake_up"):
            return self.park()
        if asleep.is_set():
            die("a request came while asleep")
        try:
            asked = dict(json.loads(start))
        except (ValueError, TypeError):
            asked = {}
        self.job = self.headers.get("Shepherd-Job", "-")
        if sick.is_set() or asked.get("busy") is True or refusals[self.job] < asked.get("busy", 0):
            refusals[self.job] += 1
            note("busy", self.job)
            return self.answer(503, b'{"error": "too busy"}', headers={"Retry-After": "1"})
        seen = {"label": LABEL, "pid": os.getpid(), "method": self.command, "path": self.path}
        seen |= {"size": size, "sha256": digest.hexdigest(), "body": start.decode(errors="replace")}
        seen |= {"headers": {name.lower(): value for name, value in self.headers.items()}}
        running.add(self)
        note("start", self.job)
        try:
            self.work(asked, {**seen, "together": len(running)})
        except ConnectionError:
            note("hangup", self.job)
            self.close_connection = True
        finally:
            running.discard(self)
        return None

    def chunks(self):
        left = int(self.headers.get("Content-Length", 0))
        while left and (chunk := self.rfile.read(min(left, 2**20))):
            left -= len(chunk)
            yield chunk

    def work(self, asked, seen):
        if "pieces" in asked:
            self.begin(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
            self.event(json.dumps({"piece": 0, "label": LABEL}))
        while "gate" in asked and not (CACHE / asked["gate"]).exists():
            if select.select([self.connection], [], [], 0.02)[0] and not self.connection.recv(1):
                raise ConnectionResetError
        time.sleep(asked.get("seconds", 0))
        do = asked.get("do")
        self.forgotten = do == "forget"
        if do == "exit":
            die("told to exit")
        elif do == "drop":
            self.close_connection = True
        elif do == "garbage":
            self.garbage()
        elif do == "unframed":
            self.begin(200, "text/plain", {"Connection": "close"})
            self.wfile.write(b"so far")
            if asked.get("then") == "exit":
                die("told to exit")
        elif do == "redirect":
            self.answer(307, b"", headers={"Location": "/sleep"})
        elif do == "sicken" and not (CACHE / "sickened").exists():
            (CACHE / "sickened").touch()
            sick.set()
            self.answer(503, b"the engine died")
        elif "pieces" in asked:
            for piece in range(1, asked["pieces"]):
                time.sleep(asked.get("pause", 0))
                self.event(json.dumps({"piece": piece, "label": LABEL}))
            self.event("[DONE]")
            self.wfile.write(b"0\r\n\r\n")
        elif "size" in asked:
            self.begin(200, "application/x-zeros", {"Content-Length": asked["size"]})
            for sent in range(0, asked["size"], 2**20):
                self.wfile.write(bytes(min(2**20, asked["size"] - sent)))
        else:
            running.discard(self)
            reply = b" " * asked.get("padding", 0) + asked.get("reply", json.dumps(seen)).encode()
            self.answer(asked.get("status", 200), reply, asked.get("type", "application/json"))

    def park(self):
        note(self.path)
        if self.path == "/wake_up":
            asleep.clear()
            return self.answer(200, b"")
        if running:
            die("put to sleep while busy")
        asleep.set()
        return self.answer(int(os.environ.get("SLEEP", 200)), b"")

    def garbage(self):
        self.wfile.write(b"\x00\xffthis is no HTTP\r\n\r\n")
        self.close_connection = True

    def event(self, data):
        piece = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def begin(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status, body, content_type="application/json", headers=()):
        self.begin(status, content_type, {"Content-Length": len(body), "Set-Cookie": "a=b", **dict(headers)})
        self.wfile.write(body)


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = socket.SOMAXCONN
    allow_reuse_address = daemon_threads = True


os.umask(0)  # In a container it is root, and the tests may not be.
print("loading the weights", os.environ.get("KEY", ""), flush=True)
note("load")
if LOAD == "exit":
    die("no such weights")
time.sleep(3600 if LOAD == "deaf" else float(os.environ.get("LOAD_SECONDS", 0)))
Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
