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

CHAT = "/v1/chat/completions"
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


def started_job(node, earlier):
    """A job may start before its commit, so this waits for both."""
    return until(lambda: {job["id"] for job in jobs(node)}.intersection(node.starts()) - earlier).pop()


def call(node, path, fields):
    """Send a request, and leave its socket to the test, unread."""
    body, address = json.dumps(fields).encode(), urlsplit(node.url)
    connection = socket.create_connection((address.hostname, address.port), PATIENCE)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\nConnection: close\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


def request_line(custom_id, body, url=CHAT):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def create_batch(client, lines, endpoint=CHAT, completion_window="24h", **options):
    """`lines` are dicts, or a file as it is."""
    content = "\n".join(map(json.dumps, lines)).encode() if isinstance(lines, list) else lines
    file = client.files.create(file=content, purpose="batch")
    return client.batches.create(
        input_file_id=file.id, endpoint=endpoint, completion_window=completion_window, **options
    )


def finished(client, batch):
    until(
        lambda: client.batches.retrieve(batch.id).status not in ("in_progress", "finalizing", "cancelling"),
        240,
    )
    return client.batches.retrieve(batch.id)


def lines_of(client, file_id):
    return [json.loads(line) for line in client.files.content(file_id).text.splitlines()]
