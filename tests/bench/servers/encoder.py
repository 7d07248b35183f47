"""all-MiniLM-L6-v2 on ONNX Runtime. Shepherd, every peer and the plain loop run this one file."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


class Encoder:
    def __init__(self, weights=None, provider="CPUExecutionProvider"):
        weights = Path(weights or os.environ["EMBED_WEIGHTS"])
        tokenizer = Tokenizer.from_file(str(weights / "tokenizer.json"))
        tokenizer.padding = tokenizer.truncation = None
        self._encode = tokenizer.compile().encode
        options = onnxruntime.SessionOptions()
        # Threads that spin while they wait would take the CPU from the front end and from wrk.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(weights / "onnx/model.onnx", options, [provider])
        if provider not in self._session.get_providers():
            raise RuntimeError(f"ONNX Runtime cannot use {provider}.")

    def answer(self, requests):
        """A request is `[sentence]`, and its answer `[sentence, vector]`."""
        rows = [self._encode(sentence).ids for (sentence,) in requests]
        ids = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
        mask = np.zeros_like(ids)
        for number, row in enumerate(rows):
            ids[number, : len(row)], mask[number, : len(row)] = row, 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = self._session.run(["last_hidden_state"], feed)
        sums = np.einsum("rtd,rt->rd", states, mask.astype(np.float32))
        vectors = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()
        return [[sentence, vector] for (sentence,), vector in zip(requests, vectors, strict=True)]
