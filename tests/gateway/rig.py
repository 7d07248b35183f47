"""A node with the parrot on it, and the official clients."""

import json
import shutil
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import anthropic
import openai

from tests.fixtures.node import PATIENCE, Node
from tests.fixtures.support import ROOT, until

KEY = "a-key-of-the-app"
AUTH = {
    "tokens": [
        {"name": "app", "token": KEY, "role": "submit"},
        {"name": "root", "token": "root-key", "role": "admin"},
    ]
}


def parrot_node(folder, **sections):
    node = Node(folder, "parrot")
    for version in "12":
        shutil.copytree(ROOT / "tests/models/parrot", node.models / "parrot" / version)
    node.headers = {"Authorization": "Bearer root-key"}
    return node.configure(**{"auth": AUTH, **sections})


@contextmanager
def serving(node):
    try:
        yield node.start()
    finally:
        node.close()


def openai_client(node, key=KEY, **options):
    return openai.OpenAI(base_url=f"{node.url}/v1", api_key=key, timeout=PATIENCE, **options)


def anthropic_client(node, key=KEY, **options):
    return anthropic.Anthropic(base_url=node.url, api_key=key, timeout=PATIENCE, **options)


def asking(script, model="parrot:1", **fields):
    return {"model": model, "messages": [{"role": "user", "content": script}], **fields}


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def jobs(node, **filters):
    return node.get("/v1/jobs", limit=1000, **filters).json()["jobs"]


def newest_when(node, state):
    return until(lambda: [job for job in jobs(node)[:1] if job["state"] == state])[0]


def call(node, path, fields):
    """Send a request, and leave its socket to the test, unread."""
    body, address = json.dumps(fields).encode(), urlsplit(node.url)
    connection = socket.create_connection((address.hostname, address.port), PATIENCE)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\nConnection: close\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection
