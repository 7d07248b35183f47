"""The models on Mosec, with one worker."""

import json
import sys
import time

from mosec import Server, Worker
from work import HOST, MAX_BATCH, arguments, batch_seconds


class Compact(Worker):
    def serialize(self, data):
        """Mosec indents its JSON by default, which is slower, and not what the others send."""
        return json.dumps(data).encode()


class Noop(Compact):
    def forward(self, data):
        return data


class Batching(Compact):
    def forward(self, data):
        time.sleep(batch_seconds(len(data)))
        return data


MODELS = {"noop": (Noop, {}), "batching": (Batching, {"max_batch_size": MAX_BATCH, "max_wait_time": 1})}

if __name__ == "__main__":
    chosen = arguments(*MODELS)
    # Mosec takes its settings from the command line.
    sys.argv[1:] = ["--address", HOST, "--port", str(chosen.port), "--log-level", "error"]
    sys.argv += ["--timeout", "30000"]
    worker, options = MODELS[chosen.model]
    server = Server()
    server.append_worker(worker, num=1, route="/predict", **options)
    server.run()
