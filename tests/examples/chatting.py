"""The chat model's weights."""

import functools
import os
from pathlib import Path

from tests.fixtures.support import CACHE, missing

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def fetch_weights() -> Path:
    """A folder for CHAT_WEIGHTS. It holds no links, so it can be mounted in a container."""
    folder = CACHE / "SmolLM2-135M-Instruct"
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        if not (folder / name).exists():
            try:
                hf_hub_download(REPOSITORY, name, local_dir=folder)
            except OSError as error:
                missing(f"{REPOSITORY} from the Hugging Face Hub ({error})")
    return folder
