"""Reads a job as a conversation to continue."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from shepherd.runner import BadInput, Job

CONTEXT = 2048
"""Tokens of a conversation and its reply together."""
MOST_CHARACTERS = 20 * CONTEXT
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
"""The words with which it was trained."""
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


@dataclass
class Prompt:
    messages: list[tuple[str, str]]
    max_tokens: int
    temperature: float
    seed: int | None


def read_prompt(job: Job) -> Prompt:
    """The input is a question, or an OpenAI chat request. Settings come from that, or from the parameters."""
    text = job.text().strip()
    request = _as_request(text) or {"messages": [{"role": "user", "content": text}]}
    if not isinstance(request["messages"], list):
        raise BadInput("`messages` must be a list.")
    messages = [_message(message) for message in request["messages"]]
    if not any(content for _, content in messages):
        raise BadInput("There is nothing to answer. Send a question, or a chat request with `messages`.")
    if sum(len(role) + len(content) for role, content in messages) > MOST_CHARACTERS:
        raise BadInput(f"The conversation is too long. This model reads up to {CONTEXT} tokens.")
    if messages[0][0] != "system":
        messages.insert(0, ("system", SYSTEM))

    settings = {**job.params, **request}
    max_tokens = _number(settings, "max_tokens", 256, 1, 10**9)
    return Prompt(
        messages,
        _number(settings, "max_completion_tokens", max_tokens, 1, 10**9),
        _number(settings, "temperature", 0.0, 0.0, 2.0),
        _number(settings, "seed", None, 0, 2**63),
    )


def _as_request(text: str) -> dict[str, Any] | None:
    try:
        request = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return request if isinstance(request, dict) and "messages" in request else None


def _message(message: Any) -> tuple[str, str]:
    try:
        content = message["content"]
        text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
        text.encode()
        return ROLES[message["role"]], text
    except (KeyError, TypeError, UnicodeError):
        raise BadInput(f"Each message needs a `role` ({', '.join(ROLES)}) and text as `content`.") from None


def _number(settings: dict[str, Any], name: str, default: Any, least: float, most: float) -> Any:
    if (value := settings.get(name)) is None:
        return default
    if type(value) not in (int, type(least)) or not least <= value <= most:
        kind = "a whole number" if isinstance(least, int) else "a number"
        raise BadInput(f"`{name}` must be {kind} from {least} to {most}.")
    return value
