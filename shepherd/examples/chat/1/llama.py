"""A network of the Llama family in NumPy, which takes a step for several texts at once."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np


class Memory:
    """The keys and values of the tokens that one text has had so far."""

    def __init__(self, network: Llama, room: int) -> None:
        shape = (network.layers, network.groups, room, network.head_size)
        self.keys, self.values = np.empty(shape, np.float32), np.empty(shape, np.float32)
        self.length = 0


class Llama:
    def __init__(self, config: Path, weights: Path) -> None:
        settings = json.loads(config.read_text())
        self.layers = settings["num_hidden_layers"]
        self.groups = settings["num_key_value_heads"]
        self.head_size = settings["hidden_size"] // settings["num_attention_heads"]
        self.epsilon = settings["rms_norm_eps"]
        self.frequencies = settings["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        self.weights = read_bfloat16(weights)

    def step(self, texts: list[tuple[Memory, list[int]]]) -> np.ndarray:
        """Add tokens to each text, and give a row of scores for the token that follows each.

        All their tokens go through the weights together, so these are read from memory only once.
        """
        embeddings = self.weights["model.embed_tokens.weight"]
        states = embeddings[[token for _, tokens in texts for token in tokens]]
        ends = np.cumsum([len(tokens) for _, tokens in texts])
        places = np.concatenate([memory.length + np.arange(len(tokens)) for memory, tokens in texts])
        turns = np.exp(1j * places[:, None, None] * self.frequencies).astype(np.complex64)

        for layer in range(self.layers):
            name = f"model.layers.{layer}"
            normal = self.normalise(states, f"{name}.input_layernorm")
            queries, keys, values = (
                self.project(normal, f"{name}.self_attn.{part}_proj").reshape(len(states), -1, self.head_size)
                for part in "qkv"
            )
            shares = (
                np.split(whole, ends[:-1]) for whole in (turn(queries, turns), turn(keys, turns), values)
            )
            attended = [self.attend(layer, memory, *own) for (memory, _), *own in zip(texts, *shares)]
            states = states + self.project(np.concatenate(attended), f"{name}.self_attn.o_proj")

            normal = self.normalise(states, f"{name}.post_attention_layernorm")
            gate = self.project(normal, f"{name}.mlp.gate_proj")
            hidden = gate * (1 + np.tanh(gate / 2)) / 2 * self.project(normal, f"{name}.mlp.up_proj")
            states = states + self.project(hidden, f"{name}.mlp.down_proj")

        for memory, tokens in texts:
            memory.length += len(tokens)
        return self.project(self.normalise(states[ends - 1], "model.norm"), "model.embed_tokens")

    def attend(
        self, layer: int, memory: Memory, queries: np.ndarray, keys: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        start, end = memory.length, memory.length + len(queries)
        memory.keys[layer, :, start:end] = keys.swapaxes(0, 1)
        memory.values[layer, :, start:end] = values.swapaxes(0, 1)
        grouped = queries.reshape(len(queries), self.groups, -1, self.head_size).transpose(1, 2, 0, 3)
        scores = grouped @ memory.keys[layer, :, None, :end].swapaxes(2, 3) / self.head_size**0.5
        scores = np.where(np.arange(end) > np.arange(start, end)[:, None], -np.inf, scores)
        attended = softmax(scores) @ memory.values[layer, :, None, :end]
        return attended.transpose(2, 0, 1, 3).reshape(len(queries), -1)

    def project(self, states: np.ndarray, name: str) -> np.ndarray:
        return (self.weights[f"{name}.weight"] @ states.T).T

    def normalise(self, states: np.ndarray, name: str) -> np.ndarray:
        size = np.sqrt(np.mean(states * states, axis=1, keepdims=True) + self.epsilon)
        return states / size * self.weights[f"{name}.weight"]


def turn(heads: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Rotary positions: the two halves of a head are the parts of complex numbers."""
    real, imaginary = np.split(heads, 2, axis=-1)
    turned = (real + 1j * imaginary) * turns
    return np.concatenate([turned.real, turned.imag], axis=-1)


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def read_bfloat16(path: Path) -> dict[str, np.ndarray]:
    """Read a safetensors file. NumPy has no bfloat16, which is the upper half of a float32."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        base, tensors = file.tell(), {}
        for name, about in header.items():
            start, end = about["data_offsets"]
            file.seek(base + start)
            halves = np.frombuffer(file.read(end - start), "<u2")
            tensors[name] = (
                np.left_shift(halves, 16, dtype=np.uint32).view(np.float32).reshape(about["shape"])
            )
    return tensors
