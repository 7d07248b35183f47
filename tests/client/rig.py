"""A node with the puppet and the talker, and servers that misbehave between it and a client."""

import contextlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import ROOT, free_port


@contextlib.contextmanager
def running_node(folder, **sections):
    """It keeps its port when it is started again."""
    node = Node(folder)
    for version in "12":
        write_puppet(node.models / "puppet" / version, version)
        shutil.copytree(ROOT / "tests/models/talker", node.models / "talker" / version)
    node.configure(
        listen=f"127.0.0.1:{free_port()}", pools={"cpu": {"type": "bare", "parked": 3}}, **sections
    )
    try:
        yield node.start()
    finally:
        node.close()


def open_gate(node, name):
    (node.data / "cache/talker").mkdir(parents=True, exist_ok=True)
    (node.data / "cache/talker" / name).touch()


def steps(*pairs):
    return {"steps": list(pairs)}


class Exchange(BaseHTTPRequestHandler):
    """One request. Its connection closes afterwards."""

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        self.server.script(self, len(self.server.seen))

    do_GET = do_POST = do_DELETE = serve

    def answer(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut_at])

    def ask(self, node):
        """The node's own answer to this request, as the arguments of `answer`."""
        reply = urllib3.request(
            self.command, node.url + self.path, body=self.body, headers=dict(self.headers)
        )
        return reply.status, reply.data, dict(reply.headers)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def scripted(script):
    """`script(exchange, number)` answers each request, or hangs up by returning."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.script, server.seen, server.url = script, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
