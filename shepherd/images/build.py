"""Turns a model's folder into an image (a base, the requirements, the runner and the model), and pushes it.

It blocks, as it serves the command line and not the node.
"""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import docker
from docker.errors import APIError

from shepherd.config.settings import RegistrySettings
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import buildkit
from shepherd.images.context import archive, model_files, tree
from shepherd.images.engine import Log, StreamError, cause, find_image, lines, reporting_outages
from shepherd.images.names import MODEL_FOLDER, RUNNER_FOLDER, Location, credentials
from shepherd.images.requirements import install_requirements
from shepherd.runner.bundle import copy_runner

DEFAULT_BASE = "python:3.12-slim"


def build_image(
    client: docker.DockerClient,
    folder: Path,
    tag: str,
    *,
    base: str | None = None,
    wheelhouse: Path | None = None,
    log: Log,
) -> str:
    """Build `folder` as `tag`, and return the image's id. A failed build leaves the tag as it was."""
    try:
        with reporting_outages(), tempfile.TemporaryDirectory() as scratch:
            files = model_files(folder)
            if "model.py" not in files:
                raise BrokenVersion(f"{folder} has no model.py, or its .dockerignore leaves it out.")
            if "Dockerfile" in files:
                parent = _build_dockerfile(client, files, {"BASE": base} if base else {}, log)
            else:
                parent = _obtain(client, base or DEFAULT_BASE, log)
            parent = install_requirements(client, parent, files, wheelhouse, log)

            copy_runner(Path(scratch + RUNNER_FOLDER))
            context: dict[str, Path | bytes] = {
                "Dockerfile": f"FROM {parent}\nCOPY root /\n".encode(),
                **tree(Path(scratch), "root"),
                f"root{MODEL_FOLDER}": folder.resolve(),
                **{f"root{MODEL_FOLDER}/{name}": path for name, path in files.items()},
            }
            return _build(client, context, log, tag=tag, writable=f"root{MODEL_FOLDER}")
    except (StreamError, APIError, OSError) as error:
        raise BrokenVersion(f"{folder} could not be built: {cause(error)}") from error


def push_image(client: docker.DockerClient, tag: str, registry: RegistrySettings, *, log: Log) -> str:
    """Push `NAME:VERSION`, and return its name there. With no username, `docker login` counts."""
    model, version = tag.split(":")
    repository = Location.parse(registry.url).repository(model)
    remote = f"{repository}:{version}"
    with reporting_outages():
        try:
            client.api.tag(tag, repository, version)
            login = credentials(registry)
            for line in lines(
                client.api.push(repository, version, stream=True, decode=True, auth_config=login)
            ):
                log(line)
        except (StreamError, APIError) as error:
            raise Unavailable(
                f"`{tag}` is built, but could not be pushed as {remote}: {cause(error)}. "
                "Check the registry's address, and the login."
            ) from error
        finally:
            # Left in place, the second name would show up as a model among the local images.
            with suppress(APIError):
                client.api.remove_image(remote)
    return remote


def _obtain(client: docker.DockerClient, base: str, log: Log) -> str:
    if image := find_image(client, base):
        return image
    try:
        for line in lines(client.api.pull(base, stream=True, decode=True)):
            log(line)
    except (StreamError, APIError) as error:
        raise Unavailable(
            f"The base image `{base}` is not here, and could not be pulled: "
            f"{cause(error)}. Name another with --base."
        ) from error
    return str(client.images.get(base).id)


def _build_dockerfile(
    client: docker.DockerClient, files: Mapping[str, Path], arguments: dict[str, str], log: Log
) -> str:
    line = buildkit.needs_buildkit(files["Dockerfile"].read_text("utf-8-sig", "replace"))
    program = buildkit.find_docker() if line else None
    try:
        if program:
            return buildkit.build(program, files, arguments, log)
        return _build(client, files, log, arguments=arguments)
    except (StreamError, APIError) as error:
        if line and not program:
            advice = f"`{line:.80}` needs BuildKit, which this machine lacks. Install `docker` with buildx"
        elif line and "parse error" in cause(error):
            advice = "If it needs a newer BuildKit, use Docker 23+, or add `# syntax=docker/dockerfile:1`"
        else:
            raise
        raise StreamError(f"{cause(error).rstrip('.')}. {advice}.") from error


def _build(
    client: docker.DockerClient,
    context: Mapping[str, Path | bytes],
    log: Log,
    *,
    tag: str | None = None,
    arguments: dict[str, str] | None = None,
    writable: str | None = None,
) -> str:
    image = None
    with archive(context, writable) as tar:
        events = client.api.build(
            fileobj=tar,
            custom_context=True,
            tag=tag,
            buildargs=arguments,
            rm=True,
            forcerm=True,
            decode=True,
            timeout=client.api.timeout,
        )
        for line in lines(events):
            log(line)
            if line.startswith("Successfully built "):
                image = find_image(client, line.split()[-1])
    if image is None:
        raise Unavailable("Docker ended the build without an image. Try again.")
    return image
