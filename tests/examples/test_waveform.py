import importlib.util
import json
import math
import random
from pathlib import Path

import pytest

from shepherd.runner import BadInput
from tests.examples.loading import job, load

HAS_GPU = Path("/dev/nvidiactl").exists()

pytestmark = pytest.mark.skipif(
    not HAS_GPU and not importlib.util.find_spec("torch"), reason="missing: torch, and there is no GPU"
)

WAVES = {
    "sine": lambda phase: math.sin(2 * math.pi * phase),
    "square": lambda phase: phase < 0.5,
    "triangle": lambda phase: abs(phase - 0.5),
    "sawtooth": lambda phase: phase,
    "noise": lambda phase: random.Random(phase).gauss(0, 1),
}


def signal(shape):
    return job(json.dumps([100 + 7 * WAVES[shape](n / 41.3 % 1) for n in range(150)]))


@pytest.fixture(scope="module")
def model():
    return load("waveform/1", "Waveform")


@pytest.mark.parametrize("shape", WAVES)
def test_shape_is_recognised(model, shape):
    result = model.predict(signal(shape))
    assert result["shape"] == shape
    assert result["confidence"] > 0.8


def test_answer_is_the_same_after_sleep_and_wake(model):
    before = model.predict(signal("sine"))
    model.sleep()
    assert {weights.device.type for weights in model.network.parameters()} == {"cpu"}
    model.wake()
    assert model.predict(signal("sine")) == before
    assert (before["device"], bool(before["gpu"])) == (("cuda:0", True) if HAS_GPU else ("cpu", False))


@pytest.mark.parametrize("value", [None, {}, "sine", 3, [1, 2], [1] * 64, ["a"] * 64, [0, math.nan] * 32])
def test_what_is_not_a_signal_is_bad_input(model, value):
    with pytest.raises(BadInput, match="JSON list"):
        model.predict(job(json.dumps(value)))
