import json
import socket
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import psycopg
import pytest
import yaml

from tests.client.rig import open_gate, steps
from tests.fixtures.node import storage_section
from tests.fixtures.support import free_port, until


@pytest.fixture
def check(cli):
    def check(code=0, **config):
        Path("c.yaml").write_text(yaml.safe_dump({"listen": "127.0.0.1:0", **config}))
        checks = json.loads(cli("check", "-c", "c.yaml", "--json", code=code).stdout)["checks"]
        found = {}
        for each in checks:
            found.setdefault(each["verdict"], {}).setdefault(each["part"], "")
            found[each["verdict"]][each["part"]] += each["detail"]
        return found

    return check


def test_a_running_node_is_found_and_left_alone(cli, client, node, monkeypatch):
    monkeypatch.setattr("shepherd.cli.check.machine._TO_ANSWER", 60)
    job = client.submit("talker:1", "x", params=steps(("print", "on"), ("gate", "checked")))
    until(job.logs)
    shown = cli("check", "-c", node.folder / "config.yaml").stdout
    open_gate(node, "checked")
    for words in ("A node is running", "2 models in 4 versions", "has a ledger", "Ready to serve"):
        assert words in shown
    assert (job.result(), [change["state"] for change in job.info["history"]]) == (
        b"X",
        ["queued", "running", "done"],
    )


def test_a_mistake_in_the_config_exits_2(check):
    assert "did you mean `pools`" in check(code=2, pols={})["failed"]["config"]


def test_warnings_pass_and_nothing_is_made(check, tmp_path):
    for name, text in (("flat/model.py", ""), ("torn/1/model.py", "def (")):
        Path("models", name).parent.mkdir(parents=True)
        Path("models", name).write_text(text)
    before = set(tmp_path.rglob("*"))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.MonkeyPatch.context() as patch:
        patch.setattr("shepherd.cli.check.machine._TO_ANSWER", 0.05)
        warnings = check(
            listen=f"127.0.0.1:{taken.getsockname()[1]}",
            pools={"gpu": {"type": "bare", "gpus": [97], "gpu_memory": "8GiB"}},
            models={"big": {"gpu_memory": "80GiB", "mounts": ["/no/such/folder:/data"]}},
        )["warning"]
    assert warnings.keys() == {"GPUs", "models", "listen", "models_dir", "mounts"}
    assert "has no version" in warnings["models_dir"]
    assert "torn:1 will not load" in warnings["models_dir"]
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "c.yaml"}


def test_every_part_that_is_down_is_named_in_one_run(check, monkeypatch):
    down = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("DOCKER_HOST", f"tcp://{down}")
    Path("file").touch()
    failed = check(
        code=1,
        data_root="file/data",
        pools={"a": {"type": "docker"}, "b": {"type": "bare", "models_dir": "file"}},
        models={"m": {"secrets": {"KEY": "missing"}}},
        database=f"postgresql://me:hunter2@{down}/db",
        storage={"url": f"http://{down}", "access_key": "me", "secret_key": "hunter2"},
        registry={"url": f"http://{down}", "fallback": {"url": f"http://{down}"}},
    )["failed"]
    parts = {
        "data root",
        "models_dir",
        "secrets",
        "engine",
        "database",
        "storage",
        "registry",
        "registry.fallback",
    }
    assert failed.keys() == parts
    assert "`registry.fallback.url`" in failed["registry.fallback"]
    assert "hunter2" not in str(failed)


def test_real_services_pass_and_wrong_logins_fail(check, s3, minio, database_url, registry, docker_client):
    login = {key: value for key, value in asdict(registry.settings).items() if value}
    config = {"pools": {"a": {"type": "docker"}}, "database": database_url, "storage": storage_section(s3)}
    found = check(**config, registry={**login, "fallback": login})
    assert {"engine", "database", "storage", "registry", "registry.fallback"} <= found["ok"].keys()
    assert list(minio.client.list_objects(s3.bucket, recursive=True)) == []
    with psycopg.connect(database_url) as database:
        assert database.execute("SELECT to_regclass('migrations')").fetchone() == (None,)

    config["storage"]["secret_key"], config["database"] = "wrong-key", f"{database_url}_missing"
    failed = check(code=1, **config, registry={**login, "password": "wrong", "fallback": login})["failed"]
    assert failed.keys() == {"database", "storage", "registry"}
    assert "`storage.secret_key`" in failed["storage"]


def test_references_to_a_missing_bucket_or_beyond_the_nodes_are_named(check, s3, minio):
    minio.client.make_bucket(name := f"{s3.bucket}-in")
    there, storage = f"s3://{name}/", storage_section(s3)
    assert "references" in check(storage=storage, references={"read": [there], "write": [there]})["ok"]

    own = {"read": [f"{there}ann/"], "write": [there]}
    warning = check(
        storage=storage,
        references={"read": [there, "s3://typo/"], "write": ["s3://unmade/"]},
        auth={"tokens": [{"name": "ann", "token": "a" * 32, "role": "submit", "references": own}]},
    )["warning"]["references"]
    for words in ("`s3://typo/` cannot be listed", "`s3://unmade/` cannot be listed", "`ann` cannot write"):
        assert words in warning
    assert "cannot read" not in warning


def test_reserving_every_sheep_is_a_warning(check):
    models = {"chat": {"reserved": 1}}
    assert "takes every sheep" in check(models=models)["warning"]["models"]
    assert "models" not in check(models=models, pools={"cpu": {"type": "bare", "sheep": 2}})["warning"]


def test_a_rootless_engine_of_another_user_is_named(check, docker_client, monkeypatch):
    info = {**docker_client.info(), "SecurityOptions": ["name=rootless"], "DockerRootDir": "/absent"}
    monkeypatch.setattr(type(docker_client), "info", lambda _: info)
    assert "Run the node as that user" in check(code=1, pools={"cpu": {"type": "docker"}})["failed"]["engine"]


def test_a_server_that_no_sheep_can_run_is_named(check, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    models = {"chat:1": {"mode": "http", "command": "true {host} {port}", "memory": "2GiB"}}
    for pool, cause in (
        ({"gpus": "all"}, "its pools have no sheep"),
        ({"memory": "1GiB"}, "the model needs"),
    ):
        found = check(pools={"only": {"type": "bare", **pool}}, models=models)
        assert f"This node cannot run chat:1: {cause}" in found["warning"]["servers"]


def test_a_classic_config_is_checked_too(check, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    Path("old/m/1").mkdir(parents=True)
    Path("old/m/1/config.yaml").touch()
    sheep = {"type": "bare", "port": 9001, "working_directory": "old", "devices": ["/dev/nvidia97"]}
    warnings = check(sheep={"dolly": sheep})["warning"]
    assert "/dev/nvidia97" in warnings["GPUs"]
    assert "no `shepherd-runner`" in warnings["models_dir"]


def test_a_ledger_from_a_newer_shepherd_fails(check):
    Path("shepherd-data").mkdir()
    with closing(sqlite3.connect("shepherd-data/ledger.db")) as ledger:
        ledger.execute("CREATE TABLE migrations AS SELECT 999 AS number")
    assert "Upgrade Shepherd" in check(code=1)["failed"]["database"]
