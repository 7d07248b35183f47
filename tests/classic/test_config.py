from pathlib import Path

import pytest

from shepherd.config import load_settings
from shepherd.config.classic import SheepSchema
from shepherd.config.settings import ClassicSheep, GiB
from shepherd.errors import ConfigError
from shepherd.sheep.layout import Gpu, lay_out
from tests.fixtures.support import ROOT

ONE = "sheep: {a: {type: docker}}\n"


@pytest.fixture
def load(tmp_path):
    def read(text, **options):
        (tmp_path / "config.yml").write_text(text)
        return load_settings(tmp_path / "config.yml", **options)

    return read


def test_only_the_classic_start_listens_everywhere(load):
    started = load(ONE, classic_start=True)
    assert (started.host, started.port, started.classic_is_open) == ("0.0.0.0", 5000, True)
    served = load(ONE)
    assert (served.host, served.classic, served.classic_is_open) == ("127.0.0.1", True, False)
    assert load(f"{ONE}listen: 127.0.0.1:80", classic_start=True).host == "127.0.0.1"
    with pytest.raises(ConfigError, match="not a loopback address"):
        load(ONE, host="0.0.0.0")


def test_relative_paths_start_at_the_current_folder(load):
    settings = load("data_root: data\nsheep: {a: {type: bare, working_directory: m, stdout_file: log/out}}")
    (pool,) = settings.pools
    here = Path.cwd()
    assert (settings.data_root, pool.models_dir) == (here / "data", here / "m")
    assert pool.classic == ClassicSheep(stdout_file=here / "log/out")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("127.0.0.1:7000", "http://127.0.0.1:7000"),
        ("0.0.0.0:7000", "http://0.0.0.0:7000"),
        ("$PLACE:7000", "http://localhost:7000"),
        ("s3.example.org", "https://s3.example.org"),
        ("http://s3.example.org/", "http://s3.example.org"),
    ],
)
def test_a_url_may_lack_its_scheme(load, monkeypatch, written, meant):
    monkeypatch.setenv("PLACE", "localhost")
    settings = load(f"{ONE}storage:\n  url: {written}\nregistry:\n  url: {written}\n  username:\n")
    assert (settings.s3.url, settings.registry.url) == (meant, meant)


def test_pythons_log_levels_are_understood(load):
    assert load(f"{ONE}logging: {{level: CRITICAL}}").log_level == "error"


@pytest.mark.parametrize(("written", "kept"), [("", False), ("true", False), ("False", True)])
def test_containers_are_kept_only_on_request(load, written, kept):
    (pool,) = load(f"sheep:\n  a:\n    type: docker\n    autoremove_containers: {written}").pools
    assert pool.classic.keep_containers is kept


def test_devices_name_gpus_by_device_number_and_may_be_shared(load, caplog):
    settings = load(
        """
        sheep:
          a: {type: docker, devices: [/dev/nvidia1, /dev/nvidiactl, /dev/nvidia-uvm, /dev/sda2]}
          b: {type: docker, devices: [/dev/nvidia0, /dev/nvidia1]}
          c: {type: docker, devices: [/dev/nvidia7]}
          d: {type: docker}
        """
    )
    gpus = [Gpu(0, "GPU-aa", "L4", 24 * GiB, device=1), Gpu(1, "GPU-bb", "L4", 24 * GiB, device=0)]
    assert [(slot.id, slot.gpus, slot.gpu_memory) for slot in lay_out(settings.pools, gpus)] == [
        ("a", ("GPU-aa",), 12 * GiB),
        ("b", ("GPU-bb", "GPU-aa"), 36 * GiB),
        ("c", ("7",), None),
        ("d", (), 0),
    ]
    assert "sheep.c.devices: the driver does not show /dev/nvidia7" in caplog.text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("sheep:", "sheep: expected each sheep's id"),
        ("sheep: {a: docker}", "sheep.a: expected the sheep's keys"),
        ("sheep: {a/b: {type: docker}}", "sheep: an id takes"),
        ("sheep: {a: {port: 1}}", "sheep.a.type: is required"),
        ("sheep: {a: {type: bare}}", "sheep.a.working_directory: is required"),
        ("sheep: {a: {type: docker, prot: 1}}", "sheep.a.prot: unknown key; did you mean `port`"),
        ("sheep: {a: {type: docker, port: 0}}", "sheep.a.port: `0` is not valid"),
        ("sheep: {a: {type: docker, port: 1}, b: {type: docker, port: 1}}", "sheep.b.port: is the same as"),
        (f"{ONE}pools: {{p: {{type: bare}}}}", "sheep: cannot go with `pools`"),
        (f"{ONE}models: {{m: {{pools: [b]}}}}", "models.m.pools: there is no pool `b`"),
        (f"{ONE}storage: {{url: $NOT_SET_ANYWHERE}}", "storage.url: the environment variable"),
    ],
)
def test_a_mistake_is_named(load, text, said):
    with pytest.raises(ConfigError, match=said):
        load(text)


def test_the_example_and_the_guide_show_every_key(monkeypatch):
    for name in ("S3_ACCESS_KEY", "S3_SECRET_KEY", "REGISTRY_PASSWORD"):
        monkeypatch.setenv(name, "x")
    example, guide = ROOT / "config/classic.yaml", (ROOT / "docs/migration.md").read_text()
    assert [pool.name for pool in load_settings(example).pools] == ["gpu_1", "gpu_2", "local"]
    for key in SheepSchema._schema.fields:
        assert f"{key}:" in example.read_text()
        assert f"`{key}`" in guide
