import socket
from pathlib import Path

import pytest

from shepherd.config import load_settings
from shepherd.config.settings import (
    GiB,
    KiB,
    Mount,
    PoolSettings,
    PoolType,
    Role,
    S3Settings,
    Settings,
    Token,
)


def defaults(folder):
    pool = PoolSettings("cpu", PoolType.BARE, models_dir=folder / "models")
    secrets = frozenset({"SHEPHERD_TOKEN"})
    return Settings(socket.gethostname(), folder / "shepherd-data", (pool,), secret_variables=secrets)


def test_no_file_means_one_bare_sheep_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_settings(None) == defaults(tmp_path)


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "---\n", "models:\nstorage:\nregistry: null\nlimits: {}"]
)
def test_an_empty_file_or_section_means_the_defaults_beside_the_file(load, tmp_path, text):
    assert load(text) == defaults(tmp_path)


def test_relative_paths_start_at_the_file(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    settings = load("""
        data_root: ../data
        pools: {cpu: {type: bare, models_dir: ~/models}}
        models: {a: {mounts: ["weights:/w/:ro", "/out:/out"]}}
    """)
    assert settings.data_root == tmp_path.parent / "data"
    assert settings.pools[0].models_dir == Path("/home/ada/models")
    assert settings.models.settings_for("a", "1").mounts == (
        Mount(tmp_path / "weights", "/w", read_only=True),
        Mount(Path("/out"), "/out"),
    )


@pytest.mark.parametrize(
    ("text", "overrides", "address"),
    [
        ("listen: localhost:0", {}, ("localhost", 0)),
        ("listen: '[::1]:80'", {}, ("::1", 80)),
        ("listen: 127.0.0.1:80", {"port": 0}, ("127.0.0.1", 0)),
        ("listen: 0.0.0.0:80", {"host": "[::1]"}, ("::1", 80)),
        ("auth: none", {"host": "0.0.0.0"}, ("0.0.0.0", 5000)),
        ("{auth: none, listen: '[::]:80'}", {}, ("::", 80)),
    ],
)
def test_the_address_comes_from_the_overrides_then_the_file(load, text, overrides, address):
    settings = load(text, **overrides)
    assert (settings.host, settings.port) == address


def test_small_jobs_stay_in_the_ledger_by_default_only_with_the_folder_store(load):
    s3 = load("storage: {url: 'https://s3.example.org/'}")
    folder = load("storage: {inline_below: 1KiB}")
    assert (s3.s3, s3.inline_below) == (S3Settings("https://s3.example.org"), 0)
    assert (folder.s3, folder.inline_below) == (None, KiB)


@pytest.mark.parametrize(
    ("written", "groups"),
    [
        ("[0, 01]", (("0",), ("1",))),
        ("[[0, 1], GPU-ab12]", (("0", "1"), ("GPU-ab12",))),
        ("all", "all"),
        ("[]", ()),
    ],
)
def test_gpus_are_read_as_groups(load, written, groups):
    assert load(f"pools: {{g: {{type: docker, gpus: {written}}}}}").pools == (
        PoolSettings("g", PoolType.DOCKER, groups),
    )


def test_versions_and_env_values_stay_text(load):
    models = load("""
        models:
          no:
            env: {A: 1.10, B: 010, C: no, D: 12:30, E: 2024-13-01, F: null, G: , ON: 1}
          no:1.10: {attempts: 7, env: [A=x=y]}
    """).models
    env = {
        "A": "1.10",
        "B": "010",
        "C": "no",
        "D": "12:30",
        "E": "2024-13-01",
        "F": "null",
        "G": "",
        "ON": "1",
    }
    assert models.settings_for("no", "1.1").env == env
    assert models.settings_for("no", "1.1").attempts == 3
    assert models.settings_for("no", "1.10").env == env | {"A": "x=y"}
    assert models.settings_for("no", "1.10").attempts == 7


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later(load):
    model = load("""
        models:
          a: &a {timeout: 1m, attempts: 5}
          b: &b {timeout: 2m, memory: 1GiB}
          c: {attempts: 1, <<: [*a, *b]}
    """).models.settings_for("c", "1")
    assert (model.timeout, model.attempts, model.memory) == (60, 1, GiB)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$WORD/${WORD}s", "a$B/a$Bs"),
        ("$$WORD $$$WORD", "$WORD $a$B"),
        ("$word ${word} $Word $1 5$", "$word ${word} $Word $1 5$"),
    ],
)
def test_upper_case_variables_are_expanded_once(load, monkeypatch, written, value):
    monkeypatch.setenv("WORD", "a$B")
    assert load(f"models: {{a: {{env: {{X: '{written}'}}}}}}").models.settings_for("a", "1").env == {
        "X": value
    }


def test_only_the_variables_in_credentials_are_secret(load, monkeypatch):
    for name in ("KEY", "FIRST", "SECOND", "LOGIN", "PASSWORD"):
        monkeypatch.setenv(name, name.lower())
    settings = load("""
        storage: {url: "http://s3", access_key: $KEY, secret_key: "${FIRST}-$SECOND$$NOT"}
        registry: {url: "http://images", username: $LOGIN, password: $PASSWORD}
    """)
    assert settings.s3.secret_key == "first-second$NOT"
    assert settings.secret_variables == {"KEY", "FIRST", "SECOND", "PASSWORD", "SHEPHERD_TOKEN"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_saved_on_windows_reads_the_same(load, tmp_path, encoding, newline):
    settings = load(f"node: barn{newline}data_root: ovčín{newline}".encode(encoding))
    assert (settings.node, settings.data_root) == ("barn", tmp_path / "ovčín")


def test_a_registry_may_have_a_namespace(load):
    assert load("registry: {url: 'https://r.example.org/team/'}").registry.url == "https://r.example.org/team"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:p%40ss:w0rd@db.example.org:5433/shepherd?sslmode=require",
        "postgres://[::1]:5432,db2/shepherd",
        "postgresql:///shepherd?host=/run/postgresql&port=5433",
    ],
)
def test_a_front_end_has_a_database_and_no_pools_of_its_own(load, url):
    settings = load(f"""
        database: "{url}"
        storage: {{url: "http://s3"}}
        pools: {{}}
        models: {{m: {{pools: [elsewhere]}}}}
    """)
    assert (settings.database, settings.pools) == (url, ())


def test_tokens_allow_any_address_and_are_secret_like_the_database(load, monkeypatch):
    for name in ("WEB", "PG"):
        monkeypatch.setenv(name, "hunter2")
    settings = load("""
        listen: 0.0.0.0:80
        database: postgresql://me:${PG}@db/shepherd
        storage: {url: "http://s3"}
        auth: {tokens: [{name: web, token: $WEB, role: submit}, {name: ops, token: 0123, role: Admin}]}
    """)
    assert settings.tokens == (Token("web", "hunter2", Role.SUBMIT), Token("ops", "0123", Role.ADMIN))
    assert settings.secret_variables == {"WEB", "PG", "PGPASSWORD", "SHEPHERD_TOKEN"}
    assert not settings.open_to_all
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(("written", "seconds"), [("7d", 7 * 86400), ("forever", None)])
def test_retention_may_be_for_ever(load, written, seconds):
    assert load(f"retention: {written}").retention == seconds


def test_secrets_are_merged_name_by_name_and_found_beside_the_file(load, tmp_path):
    models = load("models: {'*': {secrets: {A: a, B: /b}}, 'm:1': {secrets: {B: keys/b}}}").models
    assert models.settings_for("m", "1").secrets == {"A": tmp_path / "a", "B": tmp_path / "keys/b"}
    assert models.settings_for("m", "2").secrets == {"A": tmp_path / "a", "B": Path("/b")}


def test_a_tasks_keys_are_read_as_people_write_them(load):
    settings = load("""
        allow_privileged: yes
        models:
          train: {command: python train.py --name "a b", workdir: /hyperdock/, capabilities: [cap_sys_admin]}
          train:2: {mode: task, devices: [/dev/fuse], preprocess: "clean@fast"}
    """)
    train = settings.models.settings_for("train", "2")
    assert train.task.command == ("python", "train.py", "--name", "a b")
    assert (train.task.workdir, train.task.capabilities) == ("/hyperdock", ("SYS_ADMIN",))
    assert (train.task.devices, train.preprocess) == (("/dev/fuse:/dev/fuse:rwm",), ("clean", None, "fast"))
    assert settings.declares("train", "2") and not settings.declares("train", "1")


@pytest.mark.parametrize(
    ("secret", "key"), [("whsec_c2hlZXA=", b"sheep"), ("c2hlZXA", b"sheep"), ("a-b!", b"a-b!")]
)
def test_the_webhook_secret_is_a_key_that_runners_do_not_inherit(load, monkeypatch, secret, key):
    monkeypatch.setenv("HOOK", secret)
    settings = load("webhooks: {allow: ['https://a.example'], secret: $HOOK}")
    assert (settings.webhooks.allow, settings.webhooks.key) == (("https://a.example/",), key)
    assert "HOOK" in settings.secret_variables


def test_aws_credentials_replace_the_keys_and_are_hidden_from_runners(load, mistakes):
    settings = load("storage: {url: 'https://s3.test', credentials: aws}")
    assert settings.s3.credentials == "aws"
    assert {"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"} <= settings.secret_variables
    [mistake] = mistakes("storage: {url: 'https://s3.test', credentials: aws, access_key: a, secret_key: b}")
    assert "storage.credentials" in mistake
