"""Sentence embeddings from all-MiniLM-L6-v2 on ONNX Runtime: text in, a unit vector of 384 floats out.

The weights are downloaded on first load, unless EMBED_WEIGHTS names a folder that holds `tokenizer.json` and
`onnx/model.onnx`. Text past the model's 256 tokens is ignored.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

# Both libraries read these as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from shepherd.runner import BadInput, Job, Model

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
MAX_CHARACTERS = 100 * MAX_TOKENS
SPARE_TOKENS = 24  # About as much padding as costs the same as one more call to the network.


class Embed(Model):
    max_batch = 32

    def load(self) -> None:
        tokenizer = Tokenizer.from_file(self.fetch("tokenizer.json"))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
        self.tokenizer = tokenizer.compile()

        options = onnxruntime.SessionOptions()
        # Threads that spin while they wait would take the CPU from the node and from other sheep.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(
            self.fetch("onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
        )

    def fetch(self, name: str) -> str:
        if folder := os.environ.get("EMBED_WEIGHTS"):
            return str(Path(folder, name))
        from huggingface_hub import hf_hub_download  # Slow to import, and not needed with local weights.

        return hf_hub_download(REPOSITORY, name, cache_dir=self.cache)

    def predict_batch(self, jobs: list[Job]) -> list[list[float] | BadInput]:
        results: dict[int, list[float] | BadInput] = {}
        tokens: dict[int, list[int]] = {}
        for position, job in enumerate(jobs):
            try:
                tokens[position] = self.tokenize(job)
            except BadInput as error:
                results[position] = error
        for group in of_similar_length(tokens):
            results.update(zip(group, self.embed([tokens[position] for position in group])))
        return [results[position] for position in range(len(jobs))]

    def tokenize(self, job: Job) -> list[int]:
        text = job.text().strip()
        if not text:
            raise BadInput("The text is empty. Send a sentence or a paragraph.")
        return self.tokenizer.encode(text[:MAX_CHARACTERS]).ids

    def embed(self, rows: list[list[int]]) -> list[list[float]]:
        ids = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
        mask = np.zeros_like(ids)
        for number, row in enumerate(rows):
            ids[number, : len(row)] = row
            mask[number, : len(row)] = 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (states,) = self.session.run(["last_hidden_state"], feed)
        # Once normalised, the sum over tokens is the same as their mean.
        sums = np.einsum("rtd,rt->rd", states, mask.astype(np.float32))
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()


def of_similar_length(tokens: dict[int, list[int]]) -> Iterator[list[int]]:
    """Group the positions. A CPU pays for padding as for text, so one long row must not pad all the rest."""
    group: list[int] = []
    for position in sorted(tokens, key=lambda position: len(tokens[position])):
        if sum(len(tokens[position]) - len(tokens[other]) for other in group) > SPARE_TOKENS:
            yield group
            group = []
        group.append(position)
    if group:
        yield group
