"""A requirements file gives on a bare sheep what pip makes of it."""

import hashlib

import pytest

from shepherd.errors import BrokenVersion
from shepherd.sheep.launchers import Environments
from shepherd.sheep.launchers.environments import environment_key
from shepherd.sheep.launchers.installer import pip_settings
from tests.fixtures.packages import make_wheel

VERSIONS = "import wool, pyzmq; say([wool.VERSION, pyzmq.VERSION])"


@pytest.fixture
def environments(tmp_path):
    return Environments(tmp_path / "environments")


@pytest.fixture
def require(model):
    return (model / "requirements.txt").write_text


@pytest.fixture(autouse=True)
def default_index(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", url := index(wool=[2, "3rc1"], pyzmq=[1]))
    return url


@pytest.mark.parametrize("wanted", ["wool", "wool>=2"])
async def test_older_copy_in_an_extra_index_hides_no_newer_one(bare, require, index, wanted):
    require(f"--extra-index-url {index(wool=[1])}\n{wanted}")
    assert await bare.ask(VERSIONS) == [2, 1]


@pytest.mark.parametrize(("packages", "pyzmq"), [({"pyzmq": [7]}, 7), ({}, 1)])
async def test_files_index_replaces_the_default_and_need_not_have_pyzmq(
    bare, require, index, packages, pyzmq
):
    require(f"-i {index(wool=[1], **packages)}\nwool")
    assert await bare.ask(VERSIONS) == [1, pyzmq]


async def test_hashes_need_not_cover_pyzmq(bare, require, model):
    make_wheel(model / "own", "wool", 5)
    digest = hashlib.sha256((model / "own/wool-5-py3-none-any.whl").read_bytes()).hexdigest()
    require(f"-f own\nwool==5 \\\n    --hash=sha256:{digest}\n")
    assert await bare.ask(VERSIONS) == [5, 1]


async def test_option_that_uv_passes_over_counts_and_pips_scripts_work(bare, require):
    require("--pre\nwool")
    assert await bare.ask("import wool; say([wool.VERSION, os.popen('wool').read()])") == ["3rc1", "baa\n"]


async def test_what_uv_refuses_is_left_to_pip(bare, require):
    require("--find-links /no/such/folder\nwool")
    assert await bare.ask(VERSIONS) == [2, 1]


async def test_pip_is_not_sent_to_the_public_index_for_what_only_uv_was_told_of(
    bare, require, index, monkeypatch
):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index(pyzmq=[1]))
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_PROXY", "http://127.0.0.1:1")  # If it were, it would get nowhere.
    require("wool")
    with pytest.raises(BrokenVersion) as failure:
        await bare.launcher.prepare(bare.target, print)
    assert "wool" in failure.value.log and "ERROR:" not in failure.value.log


async def test_model_can_run_pip(bare, require):
    require("")
    script = """
import subprocess
subprocess.run([sys.executable, "-m", "pip", "install", "wool"], check=True)
say([__import__("wool").VERSION, sys.prefix in os.popen("pip --version").read()])
"""
    assert await bare.ask(script) == [2, True]


async def test_install_that_a_killed_node_left_is_made_again(bare, require, model, tmp_path):
    require("wool")
    left = tmp_path / "environments" / environment_key(model)
    (left / "bin").mkdir(parents=True)
    for name in ("bin/python", ".unfinished"):
        (left / name).touch()
    assert await bare.ask(VERSIONS) == [2, 1]
    assert list(left.parent.iterdir()) == [left]


def test_pips_files_count_and_its_variables_more(tmp_path):
    (tmp_path / ".config/pip").mkdir(parents=True)
    (tmp_path / ".config/pip/pip.conf").write_text(
        "[install]\nindex-url = http://u:%41@b.test\n[global]\nindex-url = http://a.test\npre = yes\n"
    )
    settings = pip_settings({"HOME": str(tmp_path), "PIP_PRE": "0", "PIP_FIND_LINKS": "/wheels"})
    assert [settings.get(name) for name in ("index-url", "pre", "find-links")] == [
        "http://u:%41@b.test",
        None,
        "/wheels",
    ]
