"""The pretend driver, which `driver.c` describes."""

import ctypes
import fcntl
import shutil
from contextlib import contextmanager
from pathlib import Path

import pynvml
import pytest

from shepherd.config.settings import MiB
from tests.fixtures.docker import run
from tests.fixtures.support import missing


class Driver:
    """`driver.has(24_000, [10_000, 5_000])` gives it a card of that many MiB, and one with two slices."""

    def __init__(self, folder, library):
        self.folder = folder
        for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
            shutil.copy(library, folder / name)
        self.environment = {"PRETEND_DRIVER": str(folder), "LD_LIBRARY_PATH": str(folder)}

    def has(self, *cards):
        self.cards = [f"GPU-{str(number) * 8}-aaaa-bbbb-cccc-{'d' * 12}" for number in range(len(cards))]
        self.slices, lines, below = [], [], []
        for number, (uuid, card) in enumerate(zip(self.cards, cards, strict=True)):
            if isinstance(card, int):
                lines.append(f"{uuid} {card} card 0")
                continue
            lines.append(f"{uuid} 0 {'lost' if card == 'lost' else 'sliced'} 0")
            for size in card if card != "lost" else ():
                self.slices.append(f"MIG-{str(len(below)) * 8}-eeee-bbbb-cccc-{'f' * 12}")
                below.append(f"{self.slices[-1]} {size} slice {number}")
        self.set("devices", "\n".join(lines + below))
        return self

    def set(self, name, value=1):
        (self.folder / name).write_text(f"{value}\n")

    @contextmanager
    def used_by_another(self, card, mebibytes):
        file = self.folder / f"held-{card}-{mebibytes * MiB}-another"
        with file.open("w") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            yield
            file.unlink()

    def was_used(self, card):
        return any(not file.name.endswith("another") for file in self.folder.glob(f"held-{card}-*"))


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    file = tmp_path_factory.mktemp("driver") / "driver.so"
    source = Path(__file__).with_name("driver.c")
    run(shutil.which("gcc") or missing("gcc"), "-shared", "-fPIC", "-o", file, source)
    return file


@pytest.fixture
def driver(tmp_path, library, monkeypatch):
    """The processes that the test starts find it in place of a real one."""
    (folder := tmp_path / "driver").mkdir()
    driver = Driver(folder, library)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in driver.environment.items():
        monkeypatch.setenv(name, value)
    return driver


@pytest.fixture
def here(driver, monkeypatch):
    """As `driver.has`, and this process uses it too."""

    def has(*cards):
        driver.has(*cards)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(driver.folder / "libnvidia-ml.so.1"))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return driver

    return has
