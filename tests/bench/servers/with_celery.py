"""The no-op model on Celery: Redis that syncs every write, one solo worker, and a thin HTTP front.

Celery has no HTTP of its own. The front is aiohttp on uvloop, as Shepherd's is. It hears of all results on
one subscription, which is cheaper than a thread that waits in `AsyncResult.get` for each request.
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import redis.asyncio
import uvloop
from aiohttp import web
from celery import Celery
from work import HOST, arguments

PUBLISHERS = 4
"""Threads that wait for Redis to sync a task."""

worker = Celery()
worker.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)


@worker.task(name="noop")
def noop(data):
    return data


def start_redis(binary):
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    subprocess.Popen([binary, "--bind", HOST, "--port", str(port), *durable])
    while True:  # Whoever started this script has the deadline.
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return f"redis://{HOST}:{port}"
        time.sleep(0.05)


def start_worker(url):
    command = [sys.executable, "-m", "celery", "--workdir", Path(__file__).parent, "--app=with_celery:worker"]
    command += [f"--broker={url}", f"--result-backend={url}", "worker", "--pool=solo", "--loglevel=error"]
    subprocess.Popen([*command, "--without-gossip", "--without-mingle", "--without-heartbeat"])


async def front(url):
    sender, publishers, waiting = Celery(broker=url), ThreadPoolExecutor(PUBLISHERS), {}
    loop, results = asyncio.get_running_loop(), redis.asyncio.from_url(url).pubsub()

    async def listen():
        async for message in results.listen():
            if message["type"] == "pmessage":
                result = json.loads(message["data"])
                waiting.pop(result["task_id"]).set_result(result["result"])

    async def ready(request):
        return web.Response()

    async def predict(request):
        task = str(uuid.uuid4())
        send = partial(sender.send_task, "noop", [await request.json()], task_id=task)
        result = waiting[task] = loop.create_future()
        await loop.run_in_executor(publishers, send)
        return web.json_response(await asyncio.shield(result))

    await results.psubscribe("celery-task-meta-*")
    app = web.Application()
    app[web.AppKey("listener")] = asyncio.create_task(listen())
    app.add_routes([web.get("/", ready), web.post("/predict", predict)])
    return app


if __name__ == "__main__":
    chosen = arguments("noop")
    url = start_redis(chosen.redis)  # Both children end with this script's process group.
    start_worker(url)
    loop = uvloop.new_event_loop()
    web.run_app(front(url), host=HOST, port=chosen.port, access_log=None, print=None, loop=loop)
