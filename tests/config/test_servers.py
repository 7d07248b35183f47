import re

import pytest

from shepherd.config.presets import PRESETS
from shepherd.config.servers import HTTP_KEYS, HttpSettings
from shepherd.jobs import Pin
from shepherd.sheep.slots import Slot
from tests.fixtures.support import ROOT


def model(keys):
    return f"models: {{m: {{{keys}}}}}"


@pytest.fixture
def http(load):
    return lambda keys: load(model(f"mode: http, {keys}")).models.settings_for("m", "1").http


def test_a_preset_only_gives_defaults(http):
    assert set().union(*(preset.keys for preset in PRESETS.values())) <= set(HTTP_KEYS)
    assert not any(http(f"server: {name}").sleep for name in PRESETS)
    cog = http("server: cog, port: 81, busy: [], failed_if: {state: bad}")
    assert (cog.path, cog.port, cog.busy, cog.failed_if) == ("/predictions", 81, (), {"state": ("bad",)})


def test_the_manual_has_a_config_for_each_preset_that_its_pool_can_run(load):
    page, shown = (ROOT / "docs/servers.md").read_text(), set()
    for text in re.findall(r"(?s)```yaml\n(.*?)```", page):
        settings = load(text)
        [key] = settings.models.written
        entry = settings.models.settings_for(*key.partition(":")[::2])
        assert Slot("sheep-0", settings.pools[0], (), None).refusal(entry, Pin()) is None
        shown.add(entry.http.server)
    assert shown == {*PRESETS, None}
    for name, preset in PRESETS.items():
        row = "| `{}` | {port} | `{ready}` | `{path}` | {} |".format(
            name, preset.keys.get("max_in_flight", 1), **preset.keys
        )
        assert row.replace("{name}", "NAME") in page


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ("server: vllm, command: [--model, Qwen/Qwen3-8B]", "Qwen/Qwen3-8B"),
        ("server: vllm, command: vllm serve Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
        ("server: vllm, command: vllm serve --model big --served-model-name=small", "small"),
        ("server: vllm, command: vllm serve big, served_name: mine", "mine"),
        ("server: sglang, command: x --model-path big", "m"),
        ("server: llama.cpp, command: x --model big", None),
    ],
)
def test_a_server_that_minds_the_name_gets_the_one_that_it_was_started_with(http, keys, name):
    assert http(keys).served_name == name


def test_the_open_inference_paths_hold_the_served_name(http):
    assert http("server: mlserver").ready == "/v2/models/m/ready"
    triton = http("server: triton, served_name: resnet")
    assert triton.allows("/v2/models/resnet/infer") and triton.allows("/v2/models/resnet")
    assert not triton.allows("/v2/models/m/infer") and not triton.allows("/v2/repository/index")


def test_an_entry_with_a_command_or_an_image_is_a_version(load):
    rules = load("""
models:
  "*": {mode: http}
  chat: {command: serve}
  chat:1:
  chat:2: {image: "localhost:5001/a/b:1"}
  alone: {image: server}
  upscale: {server: cog}
  train:1: {mode: task, command: train}
""").models
    found = {name: sorted(versions) for name, versions in rules.entries.items()}
    assert found == {"chat": ["1", "2"], "alone": ["latest"]}
    assert [rules.entries["chat"][version].http.is_process for version in "12"] == [True, False]


def test_a_container_may_choose_its_port(http):
    assert http("server: vllm, image: a, command: --port 8000").command == ("--port", "8000")


def test_a_tilde_is_the_home_folder_for_a_process_only(http, monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    assert http("command: ~/serve -m ~/b.gguf ~c d~/").command == (
        "/home/a/serve",
        "-m",
        "/home/a/b.gguf",
        "~c",
        "d~/",
    )
    assert http("image: a, command: ~/b.gguf").command == ("~/b.gguf",)


WIDE = HttpSettings(path="/predict", paths=("/v1/*", "/s*", "/wake*"), sleep="/sleep?level=1", wake="/wake")


@pytest.mark.parametrize("path", ["/predict", "/v1/chat/completions", "/v1/a.b:c/", "/sleepy"])
def test_a_listed_path_is_allowed(path):
    assert WIDE.allows(path)


@pytest.mark.parametrize(
    "path",
    [
        *("", "/", "predict", "/predict/", "/Predict", "/v2/x", "/v1/" + "a" * 2000),
        *("/v1/../sleep", "/v1/..", "/v1/./x", "/v1/%2e%2e/sleep", "/v1/..%2fsleep", "/v1/..;/sleep"),
        *("/v1/..\\sleep", "/v1//x", "//v1/x", "/v1/x?y=1", "/v1/x#y", "/v1/x y", "/v1/x\n", "/v1/\u2025/x"),
        *("http://127.0.0.1/v1/x", "/v1/x HTTP/1.1\r\nHost: y"),
        *("/sleep", "/sleep/", "/sLEEP", "/sleep?level=1", "/s%6ceep", "/sleep;x", "/wake"),
    ],
)
def test_no_other_path_is_allowed(path):
    assert not WIDE.allows(path)


@pytest.mark.parametrize(
    ("keys", "where", "cause"),
    [
        ("server: vllm", "server", "add `mode: http`"),
        ("mode: task, max_in_flight: 2", "max_in_flight", "only for HTTP servers"),
        ("mode: http, workdir: /job", "workdir", "only for tasks"),
        ("mode: http, server: llamacpp", "server", "did you mean `llama.cpp`?"),
        ("mode: http, image: 'https://ghcr.io/a'", "image", "docker pull"),
        ("mode: http, ready: 'http://localhost/health'", "ready", "such as /health"),
        ("mode: http, paths: /v1/*", "paths", "expected a list"),
        ("mode: http, paths: [/v1/../x]", "paths[0]", "`..`"),
        ("mode: http, busy: [200]", "busy[0]", "400"),
        ("mode: http, max_in_flight: 0", "max_in_flight", "1"),
        ("mode: http, sleep: /sleep", "sleep", "needs `wake`"),
        ("mode: http, sleep: /a, wake: /b, paths: [/a]", "paths", "no job may reach"),
        ("mode: http, ready_if: {status: ok}", "ready_if", "needs `ready`"),
        ("mode: http, failed_if: failed", "failed_if", "{status: [a, b]}"),
        ("mode: http, server: llama.cpp, command: x --port 8080", "command", "`{port}` in place of 8080"),
        ("mode: http, server: triton, command: x --http-port=80", "command", "`{port}` in place of 80"),
        ("idle_timeout: 0", "idle_timeout", "0"),
    ],
)
def test_a_mistake_is_named(mistakes, keys, where, cause):
    [line] = mistakes(model(keys))
    assert line.startswith(f"models.m.{where}: ") and cause in line
