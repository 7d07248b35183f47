"""The models on LitServe, with one worker."""

import time

from litserve import LitAPI, LitServer
from work import HOST, MAX_BATCH, arguments, batch_seconds


class Noop(LitAPI):
    def predict(self, data):
        return data


class Batching(LitAPI):
    def predict(self, data):
        time.sleep(batch_seconds(len(data)))
        return data


class MiniLM(LitAPI):
    def setup(self, device):
        from encoder import Encoder  # Only this model's environment has its libraries.

        self.encoder = Encoder()

    def predict(self, data):
        return self.encoder.answer(data)


BATCHED = {"max_batch_size": MAX_BATCH, "batch_timeout": 0}
MODELS = {"noop": (Noop, {}), "batching": (Batching, BATCHED), "minilm": (MiniLM, BATCHED)}

if __name__ == "__main__":
    chosen = arguments(*MODELS)
    api, options = MODELS[chosen.model]
    server = LitServer(api(**options), accelerator="cpu", devices=1, fast_queue=True)
    server.run(HOST, chosen.port, log_level="error", access_log=False, generate_client_file=False)
