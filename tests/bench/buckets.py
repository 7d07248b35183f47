"""Bucket to bucket: a prefix through a no-op model, against a loop that only gets and puts each object."""

import io
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil
import requests
import urllib3
from minio import Minio

from tests.bench.node import expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.server import Server
from tests.bench.services import bucket, minio
from tests.fixtures.minio import MinioServer

OBJECTS, FEW, SIZE, THREADS = 5000, 500, 4096, 16
BUCKET = "corpus"
LOOP, OURS = f"a get-and-put loop, {THREADS} threads", "Shepherd"
_PATIENCE = 900


class Corpus:
    def __init__(self, s3: MinioServer, count: int) -> None:
        pool = urllib3.PoolManager(maxsize=THREADS)
        self._client = Minio(
            s3.address, access_key=s3.access_key, secret_key=s3.secret_key, secure=False, http_client=pool
        )
        self._count = count
        self._client.make_bucket(BUCKET)
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(lambda number: self._put(f"in/{number}", _content(number)), range(count)))

    def copy_in_a_loop(self, to: str) -> None:
        def copy(key: str) -> None:
            self._put(f"{to}/{key.removeprefix('in/')}/output", self._client.get_object(BUCKET, key).data)

        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(copy, self._keys("in/")))

    def check(self, to: str) -> None:
        expect(f"the number of objects in {to}", len(list(self._keys(f"{to}/"))), self._count)
        for number in range(0, self._count, 50):
            found = self._client.get_object(BUCKET, f"{to}/{number}/output").data
            expect(f"object {number} in {to}", json.loads(found), json.loads(_content(number)))

    def _keys(self, prefix: str) -> Iterator[str]:
        return (str(each.object_name) for each in self._client.list_objects(BUCKET, prefix, recursive=True))

    def _put(self, key: str, data: bytes) -> None:
        self._client.put_object(BUCKET, key, io.BytesIO(data), len(data))


def _content(number: int) -> bytes:
    return json.dumps([f"{number:0{SIZE - 4}}"]).encode()


def _as_group(server: Server, to: str, count: int) -> None:
    with requests.Session() as http:
        http.trust_env = False
        query = {"model": "noop", "from": f"s3://{BUCKET}/in/", "to": f"s3://{BUCKET}/{to}/"}
        reply = http.post(f"{server.url}/v1/groups", params=query, timeout=_PATIENCE)
        expect("the status of a new group", reply.status_code, 202)
        url = f"{server.url}{reply.headers['Location']}?wait={_PATIENCE}"
        expect("the items done", http.get(url, timeout=_PATIENCE + 10).json()["counts"]["done"], count)


def measure(run: Run) -> Outcome:
    count, references = FEW if run.quick else OBJECTS, [f"s3://{BUCKET}/"]
    rates, cpu, turns = defaultdict(list), defaultdict(list), itertools.count()
    with (
        minio() as s3,
        node("noop", storage=bucket(s3), references={"read": references, "write": references}) as server,
    ):
        corpus = Corpus(s3, count)
        ways = {
            LOOP: (corpus.copy_in_a_loop, psutil.Process()),
            OURS: (lambda to: _as_group(server, to, count), server.process),
        }
        warm_up = requests.post(f"{server.url}/v1/predict?model=noop", json=[], timeout=_PATIENCE)
        expect("the status of a first job", warm_up.status_code, 200)
        for _ in run.each_round(order := list(ways)):
            for name in order:
                (copy, process), to = ways[name], f"out-{next(turns)}"
                start, used = time.perf_counter(), sum(process.cpu_times()[:2])
                copy(to)
                rates[name].append(count / (time.perf_counter() - start))
                cpu[name].append((sum(process.cpu_times()[:2]) - used) * 1000 / count)
                corpus.check(to)
    limit, ours = (Figure(name, "objects/s", rates[name]) for name in ways)
    costs = [Figure(f"CPU for an object: {name}", "ms", cpu[name]) for name in ways]
    return Outcome([limit, ours, *costs], [Target(ours, limit, ">=", 0.8)])
