"""Builds a model's own Dockerfile with BuildKit, through the `docker` program, as the SDK cannot."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from shepherd.images.context import archive
from shepherd.images.engine import Log, StreamError

_BEYOND_THE_OLD_BUILDER = re.compile(
    r"^\s*(?:RUN|COPY|ADD)\s.*(?<!<)<<-?[\"']?[A-Za-z_]"
    r"|^\s*RUN[\s\\]+--[a-z]+"
    r"|^\s*(?:COPY|ADD)\s(?:.*\s)?--(?:link|chmod|parents|exclude|checksum|keep-git-dir|unpack)\b"
    r"|^\s*(?:ARG\s+|FROM\s.*\$\{?)(?:TARGET|BUILD)(?:PLATFORM|OS|ARCH|VARIANT)\b",
    re.IGNORECASE | re.MULTILINE,
)


def needs_buildkit(dockerfile: str) -> str | None:
    """The first line that does. Other Dockerfiles need no program beside the engine."""
    found = _BEYOND_THE_OLD_BUILDER.search(dockerfile.replace("\r\n", "\n").replace("\\\n", " "))
    return found and (found[0] + found.string[found.end() :].partition("\n")[0]).strip()


def find_docker() -> str | None:
    """From version 23 on, the program can use BuildKit only with its buildx plugin."""
    for program in filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path())):
        asked = subprocess.run(
            [program, "build", "--help"], env=_variables(), capture_output=True, timeout=60
        )
        if asked.returncode == 0 and b"--progress" in asked.stdout:
            return program
    return None


def build(program: str, context: Mapping[str, Path], arguments: Mapping[str, str], log: Log) -> str:
    """Give the image's id. This blocks."""
    with archive(context) as tar, tempfile.TemporaryDirectory() as scratch:
        image = Path(scratch, "image")
        command = [program, "build", "--progress=plain", f"--iidfile={image}"]
        command += [f"--build-arg={name}={value}" for name, value in arguments.items()]
        last = ""
        with subprocess.Popen(
            [*command, "-"],
            stdin=tar,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_variables(),
            errors="replace",
        ) as docker:
            for line in filter(None, map(str.rstrip, docker.stdout or ())):
                log(last := line)
        if docker.returncode != 0:
            raise StreamError(last)
        return image.read_text().strip()


def _variables() -> dict[str, str]:
    """Another builder than the engine's own would not see its images, nor leave the result there."""
    kept = {name: value for name, value in os.environ.items() if name != "BUILDX_BUILDER"}
    return {**kept, "DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
