"""What is particular to each well-known model server: defaults for the keys of `mode: http`.

In a path, `{name}` stands for the name under which the server knows the model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Preset:
    keys: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    named_by: tuple[str, ...] | None = None
    """For a server that minds the model's name: the words of `command` that it follows, the surest first."""


_COMPLETIONS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/rerank")
_MESSAGES = ("/v1/messages", "/v1/messages/count_tokens")
_AUDIO = ("/v1/audio/transcriptions", "/v1/audio/translations")
_CHAT = {"ready": "/health", "path": "/v1/chat/completions"}
_OPEN_INFERENCE = {
    "ready": "/v2/models/{name}/ready",  # The server's own health is good with nothing loaded.
    "path": "/v2/models/{name}/infer",
    "paths": ("/v2/models/{name}",),
}

PRESETS: Mapping[str, Preset] = {
    "llama.cpp": Preset(
        {
            **_CHAT,
            "port": 8080,
            "paths": (*_COMPLETIONS, *_MESSAGES, "/completion", "/infill", "/tokenize", "/detokenize"),
            "max_in_flight": 4,
        },
        env={"LLAMA_ARG_HOST": "{host}", "LLAMA_ARG_PORT": "{port}"},
    ),
    "vllm": Preset(
        {
            **_CHAT,
            "port": 8000,
            "paths": (*_COMPLETIONS, *_MESSAGES, *_AUDIO, "/tokenize", "/detokenize"),
            "max_in_flight": 128,
        },
        named_by=("--served-model-name", "--model", "serve"),
    ),
    "sglang": Preset(
        {**_CHAT, "port": 30000, "paths": (*_COMPLETIONS, *_MESSAGES, "/generate"), "max_in_flight": 128},
        named_by=("--served-model-name",),  # It takes any name, but a colon in one selects an adapter.
    ),
    "tei": Preset(
        {
            "port": 80,
            "ready": "/health",
            "path": "/embed",
            "paths": ("/v1/embeddings", "/embed_sparse", "/rerank", "/predict", "/similarity", "/tokenize"),
            "max_in_flight": 64,
        },
        env={"HOSTNAME": "{host}"},
    ),
    "cog": Preset(
        {
            "port": 5000,
            "ready": "/health-check",
            "ready_if": {"status": ("READY", "BUSY")},
            "broken_if": {"status": ("SETUP_FAILED", "DEFUNCT")},
            "path": "/predictions",
            "failed_if": {"status": ("failed", "canceled")},
            "busy": (409, 429, 503),
        }
    ),
    "mlserver": Preset(
        {**_OPEN_INFERENCE, "port": 8080, "max_in_flight": 16},
        env={
            "MLSERVER_HOST": "{host}",
            "MLSERVER_HTTP_PORT": "{port}",
            "MLSERVER_GRPC_PORT": "0",
            "MLSERVER_METRICS_PORT": "0",
        },
        named_by=(),
    ),
    "triton": Preset({**_OPEN_INFERENCE, "port": 8000, "max_in_flight": 32}, named_by=("--load-model",)),
}
