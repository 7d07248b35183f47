"""Chat with SmolLM2-135M-Instruct on a CPU: several callers at once, each answered word by word.

The input is a question, or an OpenAI chat request. `max_tokens` (256), `temperature` (0) and `seed` may be in
that request or in the job's parameters. The weights are downloaded on first load, unless CHAT_WEIGHTS names a
folder that holds `config.json`, `tokenizer.json` and `model.safetensors`.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path

# The libraries read these as they are imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # Threads that spin would take the CPU from the node.

import numpy as np
from llama import Llama, Memory
from prompts import CONTEXT, Prompt, read_prompt
from tokenizers import Tokenizer

from shepherd.runner import BadInput, Job, Model

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
READ_AT_ONCE = 64  # Tokens of a prompt in one step. More would make the other replies stutter.


class Reply:
    """One that is being written."""

    def __init__(self, network: Llama, tokens: list[int], prompt: Prompt) -> None:
        self.most = min(prompt.max_tokens, CONTEXT - len(tokens))
        self.memory = Memory(network, len(tokens) + self.most)
        self.tokens = tokens
        self.end = len(tokens) + self.most
        self.temperature = prompt.temperature
        self.random = np.random.default_rng(prompt.seed)
        self.written: asyncio.Queue[int | Exception] = asyncio.Queue()

    def unread(self) -> list[int]:
        return self.tokens[self.memory.length :][:READ_AT_ONCE]

    def write(self, scores: np.ndarray) -> None:
        if self.temperature:
            scores = scores + self.temperature * self.random.gumbel(size=len(scores))
        self.tokens.append(int(scores.argmax()))
        self.written.put_nowait(self.tokens[-1])


class Chat(Model):
    max_in_flight = 8

    async def load(self) -> None:
        self.tokenizer = Tokenizer.from_file(self.fetch("tokenizer.json")).compile()
        self.opening, self.closing = map(self.tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
        self.network = Llama(self.fetch("config.json"), self.fetch("model.safetensors"))
        self.replies: set[Reply] = set()
        self.wanted = asyncio.Event()
        self.writer = asyncio.create_task(self.write_replies())

    def fetch(self, name: str) -> Path:
        if folder := os.environ.get("CHAT_WEIGHTS"):
            return Path(folder, name)
        from huggingface_hub import hf_hub_download  # Slow to import, and not needed with local weights.

        return Path(hf_hub_download(REPOSITORY, name, cache_dir=self.cache))

    async def predict(self, job: Job) -> AsyncIterator[str]:
        prompt = read_prompt(job)
        reply = Reply(self.network, self.tokenize(prompt), prompt)
        words = self.tokenizer.decode_stream(skip_special_tokens=True)
        self.replies.add(reply)
        self.wanted.set()
        try:
            for _ in range(reply.most):
                token = await reply.written.get()
                if isinstance(token, Exception):
                    raise token
                if token == self.closing:
                    break
                if word := words.step(token):  # A token may end in the middle of a character.
                    yield word
        finally:  # A cancel comes here too, so nothing is computed for a caller who has left.
            self.replies.discard(reply)

    async def write_replies(self) -> None:
        """Each step adds a token to every reply. Replies join and leave between steps."""
        while await self.wanted.wait():
            if not (replies := [reply for reply in self.replies if len(reply.tokens) < reply.end]):
                self.wanted.clear()
                continue
            try:
                texts = [(reply.memory, reply.unread()) for reply in replies]
                for reply, scores in zip(replies, await asyncio.to_thread(self.network.step, texts)):
                    if not reply.unread():
                        reply.write(scores)
            except Exception as error:  # noqa: BLE001 (the jobs would otherwise wait for ever)
                for reply in replies:
                    self.replies.discard(reply)
                    reply.written.put_nowait(error)

    def tokenize(self, prompt: Prompt) -> list[int]:
        def plain(text: str) -> list[int]:
            """A caller who types `<|im_end|>` has not ended a message."""
            return self.tokenizer.encode(text, encode_special_tokens=True).ids

        tokens = []
        for role, content in prompt.messages:
            tokens += [self.opening, *plain(f"{role}\n{content}"), self.closing, *plain("\n")]
        tokens += [self.opening, *plain("assistant\n")]
        if len(tokens) >= CONTEXT:
            raise BadInput(f"The conversation is too long. This model reads up to {CONTEXT} tokens.")
        return tokens
