"""The witness as an HTTP server: `server.py TARGET PORT`. A job's body is JSON, and holds its params."""

import hashlib
import json
import os
import socketserver
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

TARGET, PORT = sys.argv[1:]
CACHE = Path(os.environ["SHEPHERD_CACHE"])
JOURNAL = os.open(CACHE / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
PIECES = 4
refused = set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # The node hung up, or died while it sent.
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        asked, job, nonce = json.loads(body), self.headers["Shepherd-Job"], os.urandom(8).hex()
        if asked.get("busy") and job not in refused:
            refused.add(job)
            return self.answer(503, "busy")
        os.write(JOURNAL, f"{job} {nonce}\n".encode())
        act = asked.get("act")
        if act == "crash_once" and not (CACHE / job).exists():
            (CACHE / job).touch()
            act = "crash"
        if act == "crash":
            os._exit(3)
        if act in ("reject", "fail"):
            return self.answer(400 if act == "reject" else 500, f"told to {act}")
        digest = hashlib.sha256(body).hexdigest()
        statement = json.dumps(
            {"job": job, "target": TARGET, "input": digest, "attempt": None, "nonce": nonce}
        )
        if asked.get("stream"):
            return self.stream([statement] * PIECES + ["[DONE]"])
        time.sleep(asked.get("seconds", 0))
        return self.answer(200, statement.ljust(asked.get("size", 0)))

    def answer(self, status, text):
        self.begin(status, "application/json", "Content-Length", len(text))
        self.wfile.write(text.encode())

    def stream(self, events):
        self.begin(200, "text/event-stream", "Transfer-Encoding", "chunked")
        for event in events:
            piece = f"data: {event}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            time.sleep(0.002)
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, content_type, framing, value):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header(framing, str(value))
        self.end_headers()


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 64
    allow_reuse_address = daemon_threads = True


Server(("127.0.0.1", int(PORT)), Handler).serve_forever()
