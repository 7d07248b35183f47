"""The mix of jobs: what each caller sends, and what it does next."""

import json
from dataclasses import dataclass, field
from urllib.parse import quote

MODEL, BATCHING_MODEL, STREAMING_MODEL, DEEP_MODEL = "witness", "choir", "chatter", "laggard"
HTTP_MODEL, GATEWAY_MODEL = "teller", "oracle"
UNORDERED = (DEEP_MODEL, GATEWAY_MODEL)
"""Their jobs come from no order, and have checks of their own."""
VERSIONS = ("1", "2", "3")
INLINE_BELOW = 4096
FAILURE_OF = {"fail": "model", "reject": "input", "crash": "crash"}

_MODELS = {MODEL: 48, f"{MODEL}:1": 17, f"{MODEL}:2": 11, f"{MODEL}:3": 7, f"{BATCHING_MODEL}:1": 5}
_MODELS |= {f"{STREAMING_MODEL}:1": 8, f"{STREAMING_MODEL}:2": 4}
TARGETS = [name for name in _MODELS if name != MODEL]
"""The versions that are folders or images."""
_MODELS[f"{HTTP_MODEL}:1"] = 8
_PRIORITIES = {0: 85, 10: 8, 500: 5, -5: 2}
_ACTS = {None: 9834, "fail": 80, "reject": 75, "crash_once": 10, "crash": 1}
_SHAPES = {"small": 96, "large input": 1, "large output": 1, "large files": 1, "small files": 1}
_LARGE = {5_000: 10, 40_000: 5, 600_000: 1}


@dataclass(slots=True)
class Order:
    number: int
    model: str = MODEL
    priority: int = 0
    own_id: str | None = None
    predict: bool = False
    """Send it to `/v1/predict`, in place of submitting and then waiting."""
    twice: bool = False
    """Send it twice at the same moment."""
    cancel_after: float | None = None
    retry: bool = False
    """Retry it once if it fails or is cancelled."""
    sequel: bool = False
    """Submit a second job that comes after it."""
    stream: bool = False
    """Follow its events too."""
    input_size: int = 0
    params: dict = field(default_factory=dict)

    @property
    def body(self):
        if self.model.startswith(HTTP_MODEL):  # A server gets no params.
            return json.dumps({"order": self.number, **self.params}).encode().ljust(self.input_size)
        return f"order {self.number}".encode().ljust(self.input_size, b"%d" % (self.number % 10))

    @property
    def query(self):
        params = quote(json.dumps({"order": self.number, **self.params}, separators=(",", ":")), safe="")
        own_id = f"&id={self.own_id}" if self.own_id else ""
        return f"model={self.model}&priority={self.priority}&params={params}{own_id}"

    @property
    def act(self):
        return self.params.get("act")

    @property
    def files(self):
        return self.params.get("files", {})

    @property
    def stored(self):
        """Whether it may have files in the bucket."""
        return max(self.input_size, self.params.get("size", 0), *self.files.values()) >= INLINE_BELOW


def pick(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def make_order(random, number):
    order = Order(number, pick(random, _MODELS), pick(random, _PRIORITIES))
    if random.random() < 0.4:
        order.own_id = f"order-{number}"
        order.twice = random.random() < 0.03
    if act := pick(random, _ACTS):
        order.params["act"] = act
        order.retry = random.random() < 0.2

    shape, served = pick(random, _SHAPES), order.model.startswith(HTTP_MODEL)
    if served and random.random() < 0.002:
        order.params["busy"] = True
    if shape == "large input":
        order.input_size = pick(random, _LARGE)
    elif shape == "large output":
        order.params["size"] = pick(random, _LARGE)
    elif shape != "small" and not served:
        size = pick(random, _LARGE) if shape == "large files" else 100
        order.params["files"] = {"first.bin": size, "nested/second.bin": 100}

    slow = random.random() < 0.005
    if slow:
        order.params["seconds"] = pick(random, {0.02: 12, 0.1: 6, 0.5: 1})
    if random.random() < (0.3 if slow else 0.1 if order.stored else 0.015):
        order.cancel_after = random.choice([0, 0, 0.005, 0.02, 0.1])
        order.retry = random.random() < 0.3
    else:
        order.predict = random.random() < 0.7
    order.sequel = not (order.retry or order.predict) and random.random() < (0.5 if order.stored else 0.05)
    streams = order.model.startswith(STREAMING_MODEL)
    order.stream = streams and not order.retry and random.random() < 0.7
    if streams or (random.random() < 0.05 and not order.model.startswith((BATCHING_MODEL, HTTP_MODEL))):
        order.params["say"] = True  # Only where each job has a log of its own.
    return order
