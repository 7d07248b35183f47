import re

import pytest

from shepherd.config import load_settings
from shepherd.config.settings import GiB, RegistrySettings, S3Settings
from shepherd.jobs import Pin
from shepherd.sheep.layout import lay_out
from tests.config.keys import KEYS
from tests.fixtures.support import ROOT


def test_the_laptop_example_needs_no_service():
    settings = load_settings(ROOT / "config/laptop.yaml")
    assert [slot.id for slot in lay_out(settings.pools, [])] == ["cpu-0", "cpu-1"]
    assert settings.pools[0].models_dir == ROOT.resolve() / "models"
    assert (settings.s3, settings.registry) == (None, None)


def test_the_gpu_example_does_what_its_comments_say(monkeypatch):
    for name in (
        "S3_ACCESS_KEY",
        "S3_SECRET_KEY",
        "REGISTRY_PASSWORD",
        "PG_PASSWORD",
        "WEB_TOKEN",
        "OPS_TOKEN",
        "HOOK_SECRET",
    ):
        monkeypatch.setenv(name, name[-7:])
    settings = load_settings(ROOT / "config/gpu.yaml")
    assert settings.s3 == S3Settings("http://127.0.0.1:9000", "ESS_KEY", "RET_KEY", "shepherd", "us-east-1")
    assert settings.registry == RegistrySettings(
        "https://registry.example.org", "shepherd", "ASSWORD", RegistrySettings("http://127.0.0.1:5001")
    )

    slots = lay_out(settings.pools, [])
    assert [slot.gpu_memory for slot in slots if slot.pool.name == "small"] == [12 * GiB] * 4
    whisper = settings.models.settings_for("whisper", "1.10")
    assert (whisper.timeout, whisper.env) == (600, {"LANGUAGE": "cs", "BEAM_SIZE": "5"})
    assert [slot.id for slot in slots if not slot.refusal(whisper, Pin())] == ["large-0"]


@pytest.mark.parametrize(
    ("file", "pattern"), [("config/gpu.yaml", r"^[ #-]*{}:"), ("docs/config.md", r"[`.]{}[`.]")]
)
def test_every_key_is_shown(file, pattern):
    text = (ROOT / file).read_text()
    assert "sheep_per_gpu" in KEYS
    assert [key for key in KEYS if not re.search(pattern.format(key), text, re.MULTILINE)] == []
