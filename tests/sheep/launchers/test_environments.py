"""Per-version environments, installed offline from wheels that the tests make."""

import asyncio
import os
import shutil
import socket
import time
from contextlib import suppress

import psutil
import pytest

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.jobs import Target
from shepherd.sheep.launchers import Environments
from shepherd.sheep.launchers.environments import environment_key
from tests.fixtures.packages import make_wheel
from tests.fixtures.support import eventually


@pytest.fixture
def environments(tmp_path):
    return Environments(tmp_path / "environments")


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    for name, version in [("pyzmq", 1), ("wool", 1), ("wool", 2)]:
        make_wheel(folder, name, version)
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{folder}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))


@pytest.fixture
def silent_host(model):
    """Requirements whose download never ends."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/wool-3-py3-none-any.whl"
        (model / "requirements.txt").write_text(f"wool @ {address}")
        yield server


async def test_runner_gets_its_requirements_their_commands_and_pyzmq(bare, model):
    (model / "requirements.txt").write_text("wool==1")
    script = "import wool, pyzmq; say([wool.VERSION, os.popen('wool').read()])"
    assert await bare.ask(script) == [1, "baa\n"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_edit_to_an_included_file_is_installed(bare, model, encoding):
    (model / "more").mkdir()
    (model / "requirements.txt").write_bytes("-r more/base.txt  # příze\r\n".encode(encoding))
    (model / "more/base.txt").write_bytes("--constraint=pins.txt\r\nwool\r\n".encode(encoding))
    for version in (1, 2):
        (model / "more/pins.txt").write_bytes(f"wool=={version}\r\n".encode(encoding))
        assert await bare.ask("import wool; say(wool.VERSION)") == version


async def test_equal_requirements_are_installed_once(bare, model):
    (model / "requirements.txt").write_text("wool==1\n")
    shutil.copytree(model, model.with_name("2"))
    reports = []
    targets = [Target(bare.target.model, version) for version in "1212"]
    await asyncio.gather(*(bare.launcher.prepare(target, reports.append) for target in targets))
    assert len(reports) == 1


@pytest.mark.parametrize(
    "line",
    ["./own/felt-1-py3-none-any.whl", "felt @ ./own/felt-1-py3-none-any.whl", "--find-links own\nfelt"],
)
def test_local_wheel_is_not_mistaken_for_another(model, line):
    (model / "requirements.txt").write_text(line)
    make_wheel(model / "own", "felt", 1)
    before = environment_key(model)
    twin = shutil.copytree(model, model.with_name("2"))
    make_wheel(model / "own", "felt", 1, "REBUILT = True")
    assert len({before, environment_key(model), environment_key(twin)}) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"mohair", "mohair"), (b"-r absent.txt", "absent.txt"), (b"\xff\0\xfe", "requirements")],
)
async def test_failed_install_shows_the_log_and_can_be_mended(bare, model, tmp_path, content, cause):
    (model / "requirements.txt").write_bytes(content)
    with pytest.raises(BrokenVersion, match=r"requirements\.txt") as failure:
        await bare.launcher.prepare(bare.target, print)
    assert cause in failure.value.log
    assert not list((tmp_path / "environments").iterdir())
    (model / "requirements.txt").write_text("wool==1")
    assert await bare.ask("import wool; say(wool.VERSION)") == 1


def installers():
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Other descendants, as PostgreSQL's, may end meanwhile.
            if child.name() == "uv" and "install" in child.cmdline():
                yield child


async def test_install_sees_no_secret_and_leaves_nothing_when_cancelled(
    bare, model, silent_host, tmp_path, monkeypatch
):
    monkeypatch.setenv("S3_SECRET", "hush")
    starting = asyncio.create_task(bare.start(""))
    connection, _ = await asyncio.get_running_loop().sock_accept(silent_host)
    with connection:
        [uv] = await eventually(lambda: list(installers()))
        assert uv.cwd() == str(model)
        assert "S3_SECRET" not in uv.environ()
        starting.cancel()
        await asyncio.wait([starting])
    assert not uv.is_running()
    assert not list((tmp_path / "environments").iterdir())


async def test_install_has_a_deadline(model, silent_host, tmp_path):
    with pytest.raises(BrokenVersion, match=r"more than 0\.2 s"):
        await Environments(tmp_path / "environments", deadline=0.2).provide(model, {}, print)


async def test_install_that_finds_the_disk_full_is_an_outage(bare, model, environments, tmp_path):
    full = tmp_path / "uv"
    full.write_text("#!/bin/sh\necho 'error: No space left on device (os error 28)'\nexit 2\n")
    full.chmod(0o755)
    environments._uv = str(full)
    (model / "requirements.txt").write_text("wool==1")
    with pytest.raises(Unavailable, match="Free some space"):
        await bare.launcher.prepare(bare.target, print)


def age(environment, days):
    then = time.time() - days * 24 * 3600
    os.utime(environment, (then, then))


async def test_environment_is_removed_after_30_days_without_use(bare, model, tmp_path):
    async def prepare(requirement):
        (model / "requirements.txt").write_text(requirement)
        await bare.launcher.prepare(bare.target, print)
        return tmp_path / "environments" / environment_key(model)

    old, recent, wanted = [await prepare(line) for line in ("wool==1", "wool==2", "wool")]
    for environment, days in [(old, 31), (recent, 29), (wanted, 31)]:
        age(environment, days)
    await prepare("wool")
    assert set((tmp_path / "environments").iterdir()) == {recent, wanted}


async def test_environment_stays_while_a_runner_lives_in_it(bare, model, environments, tmp_path, monkeypatch):
    monkeypatch.setattr("shepherd.sheep.launchers.environments.MARK_EVERY", 0.01)
    (model / "requirements.txt").write_text("wool==1")
    await bare.start("import time; time.sleep(3600)")
    environment = tmp_path / "environments" / environment_key(model)
    for _ in range(2):
        age(environment, 31)
        await eventually(lambda: time.time() - environment.stat().st_mtime < 3600)
    await environments.evict_unused()
    assert environment.exists()
