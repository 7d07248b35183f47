"""`shepherd mirror`, between two real registries."""

import os
import random
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from shepherd.cli import main as shepherd
from tests.fixtures.docker import registry_section
from tests.images.shelf import Shelf

MiB = 2**20


@pytest.fixture
def rig(registries, tmp_path):
    main, fallback = registries
    section, config = registry_section(main, fallback), tmp_path / "shepherd.yaml"

    def mirror(*versions, code=0):
        config.write_text(yaml.safe_dump({"registry": section}))
        done = CliRunner().invoke(shepherd, ["mirror", *versions, "-c", str(config)], catch_exceptions=False)
        assert done.exit_code == code, done.output
        assert "\x1b" not in done.output and "\r" not in done.output
        return done

    return SimpleNamespace(
        main=Shelf(main), fallback=Shelf(fallback), section=section, config=config, mirror=mirror
    )


def test_an_index_is_copied_byte_for_byte_and_only_once(rig):
    rig.section["fallback"]["url"] += "/spare"
    fallback = Shelf(rig.fallback.registry, "spare/")
    shared = [random.randbytes(MiB)]
    index = rig.main.put_index("team/embed", "1.10", shared)["digest"]
    other = rig.main.put_image("other", "1", shared)["digest"]

    assert rig.mirror("team/embed:1.10", "other:1").stdout.splitlines() == [
        f"team/embed:1.10 {index} copied, 1.0 MiB sent",
        f"other:1 {other} copied, 1000 B sent",
    ]
    assert fallback.read("team/embed", "1.10") == rig.main.read("team/embed", index)
    assert fallback.read("other", "1") == rig.main.read("other", other)
    assert fallback.tags("team/embed") == ["1.10"]
    assert rig.mirror("team/embed:1.10").stdout == f"team/embed:1.10 {index} already there\n"


def test_a_tag_that_moves_leaves_its_old_image_under_another(rig):
    base = [random.randbytes(5000)]
    old = rig.main.put_image("embed", "1", base)["digest"]
    rig.mirror("embed:1")
    new = rig.main.put_image("embed", "1", base)["digest"]
    assert rig.mirror("embed:1").stdout == f"embed:1 {new} copied, 1000 B sent\n"
    assert rig.fallback.read("embed", "1") == rig.main.read("embed", new)
    assert rig.fallback.read("embed", f"shepherd-kept-{old[7:]}") == rig.main.read("embed", old)


def test_a_layer_is_never_held_in_memory(rig):
    rig.main.put_image("embed", "1", [bytes(48 * MiB)])
    tracemalloc.start()
    try:
        assert "48.0 MiB sent" in rig.mirror("embed:1").stdout
        assert tracemalloc.get_traced_memory()[1] < 12 * MiB
    finally:
        tracemalloc.stop()


def test_what_cannot_be_copied_is_named_and_the_rest_is_copied(rig):
    for version in ("flipped", "short", "lost"):
        rig.main.put_image("embed", version, [layer := random.randbytes(5000)])
        file = rig.main.blob_file(layer)
        file.unlink() if version == "lost" else file.write_bytes(bytes(5000 if version == "flipped" else 9))
    rig.main.put_image("embed", "whole")

    done = rig.mirror("embed:none", "embed:flipped", "embed:short", "embed:lost", "embed:whole", code=1)
    none, flipped, short, lost, total = done.stderr.splitlines()
    assert "has no `embed:none`" in none and rig.main.registry.host in none
    assert "digest did not match" in flipped
    assert "is cut short" in short and rig.main.registry.host in short
    assert "answered 404 for the layer" in lost and rig.main.registry.host in lost
    assert total == "Error: 4 images could not be mirrored."
    assert rig.fallback.tags("embed") == ["whole"]


def test_mistakes_and_outages_say_what_to_mend(rig):
    assert "say which version" in rig.mirror("embed", code=2).stderr
    rig.section["fallback"]["password"] = "not-the-password"
    refused = rig.mirror("embed:1", code=1).stderr
    assert "`registry.fallback.password`" in refused and "not-the-password" not in refused
    rig.fallback.registry.stop()
    assert "`registry.fallback.url`" in rig.mirror("embed:1", code=1).stderr
    rig.main.registry.stop()
    assert "`registry.url`" in rig.mirror("embed:1", code=1).stderr
    del rig.section["fallback"]
    assert "has no `registry.fallback`" in rig.mirror("embed:1", code=2).stderr


def test_a_terminal_gets_a_progress_bar(rig):
    rig.main.put_image("embed", "1")
    rig.config.write_text(yaml.safe_dump({"registry": rig.section}))
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:  # noqa: PTH123
        arguments = [sys.executable, "-m", "shepherd", "mirror", "embed:1", "-c", rig.config]
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
        done = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=stderr, env=environment, timeout=90)
        assert done.stdout.endswith(b" copied, 1002 B sent\n")
        assert b"Mirroring embed:1" in shown.read(2**16)
