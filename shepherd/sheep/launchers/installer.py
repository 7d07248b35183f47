"""Installs a folder's requirements into a new environment, with the result that pip gives in an image.

uv does the work where it can, as it takes seconds where pip takes minutes, and environments share its files.
It is told pip's settings, and to choose among indexes as pip does. What it cannot do is left to pip.
"""

import asyncio
import configparser
import errno
import os
import re
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images.requirements_file import all_lines, option, source_lines
from shepherd.sheep.launchers.launcher import KEPT_OUTPUT
from shepherd.sheep.launchers.process_group import ProcessGroup

REQUIREMENTS = "requirements.txt"

_PIP_VARIABLES = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "PIP_USER": "0"}
_ONLY_FOR_PIP = {"pre", "prefer-binary"}
"""Options in a file that change what is installed, and that uv passes over."""
_SETTINGS_ONLY_FOR_PIP = {*_ONLY_FOR_PIP, "constraint", "no-binary", "only-binary", "no-deps"}
_UV_SOURCES = (
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_OFFLINE",
    "UV_CONFIG_FILE",
)
_FULL = re.compile(rf"(\(os error|\[Errno) ({errno.ENOSPC}|{errno.EDQUOT})\b")

_Way = tuple[list[str], list[str]]
"""A command that installs, and the lines that it must be given first."""


class Installer:
    def __init__(self, uv: str, environment: Path, model: Path, variables: Mapping[str, str]) -> None:
        self.log = ""
        """The end of what its programs have printed."""
        self._environment = environment
        self._model = model
        self._variables = {**variables, **_PIP_VARIABLES}
        python = str(environment / "bin" / "python")
        self._create = [
            uv,
            "venv",
            "--no-project",
            "--allow-existing",
            "--python",
            sys.executable,
            str(environment),
        ]
        self._uv = [uv, "--color", "never", "pip", "install", "--python", python]
        self._pip = [python, "-m", "pip", "install"]

    async def run(self) -> None:
        file = self._model / REQUIREMENTS
        lines, pip = await asyncio.to_thread(lambda: (list(all_lines(file)), _pip_wheel()))
        ways, usual = await asyncio.to_thread(lambda: (self._ways(lines), self._ways([])))
        own = source_lines(lines)
        installed = (
            await self._run(self._create)
            and await self._install([(self._uv, [])], [pip])
            and await self._install(ways, [], "-r", REQUIREMENTS)
            # Apart and last, so that the model's own pin stands, with hashes too. The file's index may be
            # the only one that can be reached, or may have nothing but PyTorch.
            and (
                (own and await self._install(ways, [*own, "pyzmq"])) or await self._install(usual, ["pyzmq"])
            )
        )
        if not installed:
            raise BrokenVersion(f"{file} could not be installed. Mend it as the log suggests.", self.log)

    def _ways(self, lines: Sequence[str]) -> list[_Way]:
        """For a file with these lines, in the order in which to try them. This blocks."""
        settings, own = pip_settings(self._variables), source_lines(lines)
        told = as_lines(settings, own)
        as_pip = (told or own) and "UV_INDEX_STRATEGY" not in self._variables
        with_uv = ([*self._uv, *(["--index-strategy=unsafe-best-match"] if as_pip else [])], told)
        # Where only uv knows of a private index, pip would look for the same names in the public one.
        if _uv_has_sources(self._variables) and not settings.keys() & {"index-url", "no-index"}:
            return [with_uv]
        options = {option(line)[0] for line in lines}
        if options & _ONLY_FOR_PIP or settings.keys() & _SETTINGS_ONLY_FOR_PIP:
            return [(self._pip, []), with_uv]
        return [with_uv, (self._pip, [])]

    async def _install(self, ways: Sequence[_Way], lines: list[str], *arguments: str) -> bool:
        """Lines go in a file, since an index's address may hold a password."""
        file = self._environment / "wanted.txt"
        for command, first_lines in ways:
            await asyncio.to_thread(_write_private, file, "\n".join([*first_lines, *lines]))
            worked = await self._run(
                [*command, *(["-r", str(file)] if first_lines or lines else []), *arguments]
            )
            await asyncio.to_thread(file.unlink)
            if worked:
                return True
        return False

    async def _run(self, command: Sequence[str]) -> bool:
        program = ProcessGroup(command, self._model, self._variables, self._note)
        try:
            ended = await program.wait()
        finally:
            await program.stop(grace=0)
        if ended.code != 0 and _FULL.search(ended.output):
            raise Unavailable(
                f"The disk is too full to install {self._model / REQUIREMENTS}. Free some space."
            )
        return ended.code == 0

    def _note(self, printed: bytes) -> None:
        self.log = (self.log + printed.decode(errors="replace"))[-KEPT_OUTPUT:]


def pip_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that count for an install. Asking pip itself would add a second to each. This blocks."""
    own_file = variables.get("PIP_CONFIG_FILE", "")
    users = [f"{variables.get('HOME')}/.pip/pip.conf", f"{_config_home(variables)}/pip/pip.conf"]
    files = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        *([own_file] if os.access(own_file, os.R_OK) else users),
    ]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read([] if own_file == os.devnull else files)
    written = [
        *(item for section in ("global", "install") if section in parser for item in parser.items(section)),
        *((name.removeprefix("PIP_"), value) for name, value in variables.items() if name.startswith("PIP_")),
    ]
    settings = {name.lower().replace("_", "-"): value for name, value in written if value}
    return {
        name: value for name, value in settings.items() if value.lower() not in ("0", "false", "no", "off")
    }


def as_lines(settings: Mapping[str, str], own: Sequence[str]) -> list[str]:
    """Where pip's settings get packages from, as lines to go before a file's `own`. This blocks."""
    if any(option(line)[0] == "index-url" for line in own):  # To pip, it replaces all other indexes.
        settings = {name: value for name, value in settings.items() if not name.endswith("index-url")}
    lines = ["--no-index"] if "no-index" in settings else []
    for name in ("index-url", "extra-index-url", "find-links"):
        # pip passes over a folder that is missing, where uv would fail.
        places = (
            each for each in settings.get(name, "").split() if "://" in each or os.access(each, os.R_OK)
        )
        lines += [f"--{name} {place}" for place in places]
    return lines


def _uv_has_sources(variables: Mapping[str, str]) -> bool:
    files = (f"{folder}/uv/uv.toml" for folder in (_config_home(variables), "/etc"))
    return any(map(variables.get, _UV_SOURCES)) or any(map(os.path.isfile, files))


def _config_home(variables: Mapping[str, str]) -> str:
    return variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME')}/.config"


def _pip_wheel() -> str:
    """Python's own copy, which needs no index. Some systems keep it apart, and a few have none."""
    folders = (
        sysconfig.get_config_var("WHEEL_PKG_DIR"),
        f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled",
    )
    wheels = (wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl"))
    return next((f"pip @ {wheel.as_uri()}" for wheel in wheels), "pip")


def _write_private(file: Path, text: str) -> None:
    file.touch(0o600)
    file.write_text(text, "utf-8")
