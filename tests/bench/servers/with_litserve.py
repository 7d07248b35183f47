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


MODELS = {"noop": (Noop, {}), "batching": (Batching, {"max_batch_size": MAX_BATCH, "batch_timeout": 0})}

if __name__ == "__main__":
    chosen = arguments(*MODELS)
    api, options = MODELS[chosen.model]
    server = LitServer(api(**options), accelerator="cpu", devices=1, fast_queue=True)
    server.run(HOST, chosen.port, log_level="error", access_log=False, generate_client_file=False)
