"""Sends a built image to a registry. It blocks."""

from contextlib import suppress

import docker
from docker.errors import APIError

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Unavailable
from shepherd.images.engine import reporting_outages
from shepherd.images.names import Location, credentials
from shepherd.images.progress import Log, StreamError, cause, lines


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
