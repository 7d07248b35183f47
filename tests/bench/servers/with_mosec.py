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


class MiniLM(Compact):
    def __init__(self):
        from encoder import Encoder  # Only this model's environment has its libraries.

        super().__init__()
        self.encoder = Encoder()

    def forward(self, data):
        return self.encoder.answer(data)


BATCHED = {"max_batch_size": MAX_BATCH, "max_wait_time": 1}
MODELS = {"noop": (Noop, {}), "batching": (Batching, BATCHED), "minilm": (MiniLM, BATCHED)}

if __name__ == "__main__":
    chosen = arguments(*MODELS)
    # Mosec takes its settings from the command line.
    sys.argv[1:] = ["--address", HOST, "--port", str(chosen.port), "--log-level", "error"]
    sys.argv += ["--timeout", "30000"]
    worker, options = MODELS[chosen.model]
    server = Server()
    server.append_worker(worker, num=1, route="/predict", **options)
    server.run()
