"""The embedding model's weights, and its answers computed without the example's code."""

import functools
import os
from pathlib import Path

from tests.fixtures.support import CACHE, missing

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


@functools.cache
def fetch_weights() -> Path:
    """A folder for EMBED_WEIGHTS. It holds no links, so it can be mounted in a container."""
    folder = CACHE / "all-MiniLM-L6-v2"
    for name in ("tokenizer.json", "onnx/model.onnx"):
        if not (folder / name).exists():
            try:
                hf_hub_download(REPOSITORY, name, local_dir=folder)
            except OSError as error:
                missing(f"{REPOSITORY} from the Hugging Face Hub ({error})")
    return folder


def embed_directly(sentences) -> list[list[float]]:
    """One sentence at a time, so with no padding and no mask to get wrong."""
    weights = fetch_weights()
    tokenizer = Tokenizer.from_file(str(weights / "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    encode = tokenizer.compile().encode
    session = onnxruntime.InferenceSession(weights / "onnx/model.onnx", providers=["CPUExecutionProvider"])
    vectors = []
    for sentence in sentences:
        *tokens, separator = encode(sentence).ids
        ids = np.array([[*tokens[:255], separator]], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        vectors.append((mean / np.linalg.norm(mean)).tolist())
    return vectors
