"""Names the shape of a signal with PyTorch, and gives the GPU's memory back while it is parked.

In: a JSON list of samples, best 64 to 256 of them over two to six periods.
Out: {"shape": "square", "confidence": 0.99, "device": "cuda:0", "gpu": "GPU-..."}; `gpu` is null on a CPU.

The network is trained in `load` on signals that it generates, so nothing is downloaded. WAVEFORM_WIDTH sets
its hidden layer, at 280 bytes a unit: 1000000 stands in for a model of 267 MiB.
"""

from __future__ import annotations

import math
import os

import torch

from shepherd.runner import BadInput, Job, Model

SHAPES = ("sine", "square", "triangle", "sawtooth", "noise")
QUANTILES = 32
STEPS = 300
LENGTHS = range(32, 100_001)


class Waveform(Model):
    def load(self) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)  # Its CPU work is tiny, and on a busy machine more threads only spin.
        # A sheep shows its runner only its own GPU, so the first is always the right one.
        self.device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
        width = int(os.environ.get("WAVEFORM_WIDTH", "256"))
        self.network = torch.nn.Sequential(
            torch.nn.Linear(2 * QUANTILES, width), torch.nn.ReLU(), torch.nn.Linear(width, len(SHAPES))
        ).to(self.device)
        train(self.network, self.device)
        self.release_unused_memory()

    def sleep(self) -> None:
        self.network.to("cpu")
        self.release_unused_memory()

    def wake(self) -> None:
        self.network.to(self.device)

    def predict(self, job: Job) -> dict[str, object]:
        with torch.no_grad():
            odds = self.network(features(read_signal(job)[None]).to(self.device))[0].softmax(0)
        return {
            "shape": SHAPES[int(odds.argmax())],
            "confidence": round(float(odds.max()), 2),
            "device": str(odds.device),
            "gpu": f"GPU-{torch.cuda.get_device_properties(odds.device).uuid}" if odds.is_cuda else None,
        }

    def release_unused_memory(self) -> None:
        """PyTorch keeps freed memory for itself, where no other runner can have it."""
        if self.device.type == "cuda":
            # A small cuBLAS workspace can sit in a large freed block, and would keep all of it.
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()


def read_signal(job: Job) -> torch.Tensor:
    advice = f"Send a JSON list of {LENGTHS[0]} to {LENGTHS[-1]} finite numbers that are not all the same."
    try:
        signal = torch.tensor(job.json(), dtype=torch.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise BadInput(advice) from None
    if signal.dim() != 1 or len(signal) not in LENGTHS or not 0 < signal.std() < math.inf:
        raise BadInput(advice)
    return signal


def features(signals: torch.Tensor) -> torch.Tensor:
    """How the values and the steps between them are spread. Phase, offset and loudness drop out."""
    levels = torch.linspace(0, 1, QUANTILES, dtype=signals.dtype)
    spreads = []
    for series in (signals, signals.diff()):
        standard = (series - series.mean(1, keepdim=True)) / series.std(1, keepdim=True).clamp(min=1e-30)
        spreads.append(standard.quantile(levels, dim=1).T)
    return torch.cat(spreads, 1).float()


def generate(each: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy signals of every shape, and their labels."""
    time = torch.linspace(0, 1, int(torch.randint(64, 257, ())))
    phase = (time * (2 + 4 * torch.rand(each, 1)) + torch.rand(each, 1)) % 1
    sine = torch.sin(2 * math.pi * phase)
    signals = torch.cat(
        [sine, sine.sign(), 4 * (phase - 0.5).abs() - 1, 2 * phase - 1, torch.randn_like(phase)]
    )
    signals *= torch.randn(len(signals), 1).sign()
    signals += 0.1 * torch.rand(len(signals), 1) ** 2 * torch.randn_like(signals)
    return signals, torch.arange(len(SHAPES)).repeat_interleave(each)


def train(network: torch.nn.Sequential, device: torch.device) -> None:
    hidden, _, last = network
    # The last layer sums over the width, so its steps must shrink as that grows.
    rates = {hidden: 0.003, last: 2 / last.in_features}
    optimizer = torch.optim.Adam(
        [{"params": layer.parameters(), "lr": rate} for layer, rate in rates.items()]
    )
    for _ in range(STEPS):
        signals, labels = generate(8)
        torch.nn.functional.cross_entropy(network(features(signals).to(device)), labels.to(device)).backward()
        optimizer.step()
        optimizer.zero_grad()
