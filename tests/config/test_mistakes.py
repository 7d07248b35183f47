import traceback

import pytest

from shepherd.config import load_settings
from shepherd.errors import ConfigError


def pool(keys):
    return f"pools: {{p: {{type: docker, {keys}}}}}"


def model(keys):
    return f"models: {{m: {{{keys}}}}}"


def tokens(*entries):
    return f"auth: {{tokens: [{', '.join(f'{{{entry}}}' for entry in entries)}]}}"


def two_pools(first, second):
    return f"pools: {{a: {{type: bare, gpus: {first}}}, b: {{type: bare, gpus: {second}}}}}"


@pytest.mark.parametrize(
    ("text", "where", "cause"),
    [
        (model("mode: tsak"), "models.m.mode", "did you mean `task`?"),
        (model("command: train"), "models.m.command", "add `mode: task`"),
        (model("mode: task, command: []"), "models.m.command", "is empty"),
        (model("mode: task, command: 'say \"hello'"), "models.m.command", "closing quotation"),
        (model("mode: task, workdir: job"), "models.m.workdir", "absolute path"),
        (model("mode: task, workdir: /"), "models.m.workdir", "absolute path"),
        (model("mode: task, privileged: true"), "models.m.privileged", "allow_privileged"),
        (model("mode: task, capabilities: [SYS_ADMIN]"), "models.m.capabilities", "allow_privileged"),
        (model("mode: task, devices: [/dev/fuse]"), "models.m.devices", "allow_privileged"),
        (model("preprocess: Clean"), "models.m.preprocess", "NAME:VERSION"),
        (model("preprocess: m"), "models.m.preprocess", "circle"),
        ("allow_privileged: maybe", "allow_privileged", "`true` or `false`"),
        ("webhooks: {allow: ['http://a/']}", "webhooks.secret", "is required"),
        ("webhooks: {allow: ['http://a/*'], secret: s}", "webhooks.allow[0]", "with no"),
        ("webhooks: {allow: ['a/b'], secret: s}", "webhooks.allow[0]", "the start of a URL"),
        ("webhooks: {secret: 'whsec_!'}", "webhooks.secret", "base64"),
        ("registry: {fallback: {url: 'http://b'}}", "registry.url", "is required"),
        ("lisen: x", "lisen", "unknown key; did you mean `listen`?"),
        ("models: {'m:1': {mode: http, command: serve -ts 1,1}}", "models.m:1.1", "a comma ends a value"),
        ("limits: {zzz: 1}", "limits.zzz", "use one of: input_size, output_size"),
        ("node: a\nnode: b", "node", "duplicate key, on line 1 and line 2"),
        ("node:", "node", "has no value"),
        ("node: ''", "node", "is empty"),
        ("node: [a]", "node", "expected one value"),
        ("node: a/b", "node", "`a/b` is not valid"),
        ("node: $NOT_SET_ANYWHERE", "node", "NOT_SET_ANYWHERE is not set"),
        ("models: {m: {mode: http, command: app -p $PORT}}", "models.m.command", "write `{port}`"),
        ("node: ${HOME:-x}", "node", "with no default"),
        ('data_root: "a\\0"', "data_root", "NUL"),
        ("listen: 5000", "listen", "HOST:PORT"),
        ("listen: ::1:5000", "listen", "HOST:PORT"),
        ("listen: 127.0.0.1:70000", "listen", "65535"),
        ("listen: 127.0.0.256:1", "listen", "IP address"),
        ("listen: 0.0.0.0:5000", "listen", "`auth: none`"),
        ("listen: localhost.example.org:5000", "listen", "`auth: none`"),
        ("auth: no", "auth", "`none`"),
        ("auth: {}", "auth", "`tokens:`"),
        ("auth: {tokens: []}\nlisten: 0.0.0.0:1", "auth.tokens", "is empty"),
        ("auth: {tokens: }", "auth.tokens", "expected a list"),
        ("auth: {tokens: [abc]}", "auth.tokens[0]", "`key: value`"),
        (tokens("name: a, token: x"), "auth.tokens[0].role", "is required"),
        (tokens("name: a, token: x, role: admn"), "auth.tokens[0].role", "did you mean `admin`?"),
        (tokens("name: a, token: '', role: read"), "auth.tokens[0].token", "is empty"),
        (tokens("name: a, token: x y, role: read"), "auth.tokens[0].token", "no space"),
        (tokens(*(f"name: a, token: {x}, role: read" for x in "xy")), "auth.tokens[1].name", "tokens[0]"),
        (tokens(*(f"name: {x}, token: a, role: read" for x in "xy")), "auth.tokens[1].token", "tokens[0]"),
        ("database: postgresql://db/shepherd", "database", "needs S3"),
        ("database: mysql://db/shepherd", "database", "postgresql://"),
        ("database: postgresql://me:a/b@db/shepherd", "database", "%2F"),
        ("lease: 999ms", "lease", "at least 1s"),
        ("retention: never", "retention", "`forever`"),
        ("retention: 0", "retention", "above zero"),
        ("limits: {waiters: 0}", "limits.waiters", "from 1 to"),
        (model("secrets: [A]"), "models.m.secrets", "a mapping"),
        (model("secrets: {A-B: x}"), "models.m.secrets.A-B", "not a variable's name"),
        (model("secrets: {A: }"), "models.m.secrets.A", "has no value"),
        ("logging: {level: warn}", "logging.level", "did you mean `warning`?"),
        ("scheduler: 5", "scheduler", "`key: value`"),
        ("scheduler: {max_wait: .nan}", "scheduler.max_wait", "expected a duration"),
        ("storage: {inline_below: 2MiB}", "storage.inline_below", "at most 1MiB"),
        ("storage: {bucket: abc}", "storage.url", "is required with `bucket`"),
        ("storage: {url: 's3:9000'}", "storage.url", "http://HOST"),
        ("storage: {url: 'http://s3/bucket'}", "storage.url", "no path"),
        ("storage: {url: 'http://s3', bucket: A_b}", "storage.bucket", "bucket name"),
        ("storage: {url: 'http://s3', access_key: a}", "storage.secret_key", "required with `access_key`"),
        ("registry: {url: 'http://r', password: a}", "registry.username", "required with `password`"),
        ("registry: {url: 'http://r/Team'}", "registry.url", "lower-case /NAMESPACE"),
        ("pools: {}", "pools", "is empty"),
        ("pools: [a]\nmodels: {m: {pools: [a]}}", "pools", "`key: value`"),
        ("pools: {p: bare}", "pools.p", "`type: bare`"),
        ("pools: {p: {sheep: 1}}", "pools.p.type", "is required"),
        ("pools: {p: {type: dokcer}}", "pools.p.type", "did you mean `docker`?"),
        ("pools: {p: {type: [bare, dokcer]}}", "pools.p.type[1]", "did you mean `docker`?"),
        ("pools: {p: {type: []}}", "pools.p.type", "is empty"),
        ("pools: {p: {type: [bare, kubernetes]}}", "pools.p.type", "a pool of its own"),
        ("pools: {a.b: {type: bare}}", "pools.a.b", "a pool's name"),
        (pool("sheep: 0"), "pools.p.sheep", "from 1 to"),
        (pool("gpus: 2"), "pools.p.gpus", "a list such as"),
        (pool("gpus: [0, [1, -2]]"), "pools.p.gpus[1][1]", "index or UUID"),
        (pool("gpus: [[]]"), "pools.p.gpus[0]", "at least one GPU"),
        (pool("gpus: [0, [00, 1]]"), "pools.p.gpus", "GPU 0 is listed twice"),
        (pool("gpus: [0], sheep: 2"), "pools.p.sheep", "cannot go with `gpus`"),
        (pool("sheep_per_gpu: 2"), "pools.p.sheep_per_gpu", "needs `gpus`"),
        (pool("gpu_memory: 2GiB"), "pools.p.gpu_memory", "needs `gpus`"),
        (pool("models_dir: m"), "pools.p.models_dir", "for bare pools"),
        (two_pools("[GPU-ab]", "[GPU-AB]"), "pools.b.gpus", "twice (also in pools.a.gpus)"),
        (two_pools("all", "[0, 1]"), "pools.b.gpus", "listed twice"),
        (two_pools("[0]", "all"), "pools.b.gpus", "listed twice"),
        (two_pools("all", "all"), "pools.b.gpus", "listed twice"),
        ("models: {Big: {}}", "models.Big", "not a model name"),
        ("models: {m@live: {}}", "models.m@live", "NAME:VERSION"),
        ("models: {'m:1+2': {}}", "models.m:1+2", "not a valid version"),
        ("models: {'m:1': {max_concurrency: 1}}", "models.m:1.max_concurrency", "put it under `m`"),
        ("models: {'*': {max_concurrency: 1}, m: {min_warm: 2}}", "models.m.min_warm", "cannot be above"),
        ("models: {m: {max_concurrency: 1, reserved: 2}}", "models.m.reserved", "cannot be above"),
        (
            "auth: {tokens: [{name: a, token: aaaaaaaaaaaaaaaaaaaaaaaa, role: submit, weight: 0}]}",
            "auth.tokens[0].weight",
            "from 0.001",
        ),
        (model("pools: [cpus]"), "models.m.pools", "no pool `cpus`; did you mean `cpu`?"),
        (model("pools: []"), "models.m.pools", "is empty"),
        (model("pools: cpu"), "models.m.pools", "expected a list"),
        (model("timeout: 0"), "models.m.timeout", "above zero"),
        (model("<<: 1"), "models.m.<<", "only mappings"),
        (model("env: {1A: x}"), "models.m.env.1A", "not a variable's name"),
        (model("env: {A: [x]}"), "models.m.env.A", "expected one value"),
        (model("env: [A=1, B]"), "models.m.env[1]", "NAME=value"),
        (model("env: [A=1, A=2]"), "models.m.env.A", "set twice"),
        (model("env: {CUDA_VISIBLE_DEVICES: 0}"), "models.m.env.CUDA_VISIBLE_DEVICES", "`gpus`"),
        (model("mounts: ['/a:b']"), "models.m.mounts[0]", "HOST_PATH:/CONTAINER_PATH"),
        (model("mounts: ['/a:/x', '/b:/x/']"), "models.m.mounts", "mounted twice"),
        ("node: a\nlimits:\n\tqueued_jobs: 1", "line 3", "not tabs"),
        ("node: a\nlisten: [::1]:80", "line 2", "put quotes"),
        ("node:\xa0a\nlease: 5s", "line 2", "non-breaking"),
        ("models:\n  *: {}", "line 2", '"*"'),
        ("storage: {url: ${URL}}", "line 1", "put quotes"),
        ("node: a\n---\nnode: b", "line 2", "another document"),
        (b"node: \xe8", "position 6", "UTF-8"),
    ],
)
def test_a_mistake_is_reported_once_with_its_place_and_cause(mistakes, text, where, cause):
    [line] = mistakes(text)
    assert line.startswith(f"{where}: ")
    assert cause in line


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("auth: {users: []}", "auth.users"),
        ("webhooks: {deny: []}", "webhooks.deny"),
        ("registry: {url: 'http://a', fallback: {url: 'http://b', user: c}}", "registry.fallback.user"),
    ],
)
def test_no_key_is_accepted_and_ignored(mistakes, text, where):
    [line] = mistakes(text)
    assert line.startswith(f"{where}: unknown key")


def test_all_mistakes_are_reported_at_once(mistakes):
    lines = mistakes("""
        node: a
        node: b
        listen: 0.0.0.0:80
        pools:
          a: {type: bare, gpus: [0], memory: lots}
          b: {type: bare, gpus: [0], prked: 1}
        models:
          m: {pools: [c], attempts: -1}
    """)
    assert {line.partition(": ")[0] for line in lines} == {
        *("node", "listen", "pools.a.memory", "pools.b.prked", "pools.b.gpus"),
        *("models.m.pools", "models.m.attempts"),
    }


def test_overrides_are_checked_too(mistakes):
    assert [line.partition(": ")[0] for line in mistakes("", host="", port=-1)] == ["--host", "--port"]
    with pytest.raises(ConfigError, match=r"--host: 0\.0\.0\.0 is not a loopback address.*`auth: none`"):
        load_settings(None, host="0.0.0.0")


@pytest.mark.parametrize(("text", "cause"), [("- a", "`key: value`"), ("models: &a {m: *a}", "own anchor")])
def test_a_file_of_the_wrong_shape_is_refused(mistakes, text, cause):
    [line] = mistakes(text)
    assert cause in line


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"gone\.yaml: cannot be read: No such file"):
        load_settings(tmp_path / "gone.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "registry:\n  password: 'HUNTER2",
        "registry:\n  password: HUNTER2: x",
        "registry:\n  password: *HUNTER2",
        "registry:\n  password: !HUNTER2",
        "registry:\n  password: !HUNTER2!x",
        "registry:\n  password: [HUNTER2]",
        "registry:\n  password: pa$HUNTER2",
        "registry:\n  pasword: HUNTER2",
        "registry:\n  password:HUNTER2",
        "registry: {password:HUNTER2}",
        "registry: {url: 'https://me:HUNTER2@r'}",
        "storage: {url: 'https://me:HUNTER2/x@s3'}",
        "shutdown_grace: $SECRET",
        "database: postgresql://me:HUNTER2@db/shepherd",
        "database: postgresql://me:HUNTER2#@db/shepherd",
        "auth: HUNTER2",
        "auth: {tokens: [HUNTER2]}",
        tokens("name: a, role: read, token:HUNTER2"),
        tokens("name: a, role: read, token: HUNTER2 x"),
        tokens(*(f"name: {name}, role: read, token: HUNTER2" for name in "ab")),
        model("secrets: [A=HUNTER2]"),
        model("secrets: {A: $SECRET}"),
        model("env: [HUNTER2]"),
        model("env: {TOKEN=HUNTER2}"),
    ],
)
def test_a_message_never_shows_a_secret(load, monkeypatch, text):
    monkeypatch.setenv("SECRET", "HUNTER2")
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert "HUNTER2" not in "".join(traceback.format_exception(caught.value))
