"""An HTTP server's container: what it is given, and where the node finds it."""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from docker import DockerClient
from docker.errors import APIError, NotFound

from shepherd.errors import BrokenVersion
from shepherd.sheep.launchers.container_options import CACHE, SECRETS, bind, common_options, write_secrets
from shepherd.sheep.launchers.launcher import LOOPBACK, LaunchSpec, ServerSpec, filled

NETWORK = "shepherd-servers"
"""Its containers can reach out, but no container can reach them, not even one another."""

_EVERYWHERE = "0.0.0.0"
_VARIABLES = ".variables"
_MTU = "com.docker.network.driver.mtu"


def server_options(
    spec: LaunchSpec, server: ServerSpec, image: Mapping[str, Any], network: str | None
) -> dict[str, Any]:
    """`image` is the image's `Config`, and `network` the node's. This blocks."""
    command, env = filled(spec, server, _EVERYWHERE, server.port)
    cache = spec.cache / "server"  # What root writes here must not be in the way of a bare runner.
    cache.mkdir(exist_ok=True)
    cache.chmod(0o777)
    has_home = any(entry.startswith("HF_HOME=") for entry in image.get("Env") or ()) or any(
        "huggingface" in mount.target for mount in spec.mounts
    )
    home = {} if has_home else {"HF_HOME": f"{CACHE}/huggingface"}
    options = {
        **common_options(spec, [bind(cache, CACHE)], {**home, **env, "SHEPHERD_CACHE": CACHE}),
        "command": command or None,
        "network_mode": network or NETWORK,
        "ports": {} if network else {f"{server.port}/tcp": (LOOPBACK, None)},
    }
    program = [*(image.get("Entrypoint") or ()), *(command or image.get("Cmd") or ())]
    if not program:
        raise BrokenVersion(f"The image of {spec.target} has nothing to run. Give its model a `command`.")
    if server.secrets:
        # A shell sets the variables, so that they do not show in `docker inspect`.
        lines = (
            f"export {name}={shlex.quote(os.fsdecode(value))}\n" for name, value in server.secrets.items()
        )
        files = {**server.secrets, _VARIABLES: os.fsencode("".join(lines))}
        options["mounts"] += write_secrets(files, spec.link / "secrets")
        options["entrypoint"] = ["/bin/sh", "-c", f'. {SECRETS}/{_VARIABLES} && exec "$@"', "sh"]
        options["command"] = program
    return options


def make_network(client: DockerClient) -> None:
    if any(each["Name"] == NETWORK for each in client.api.networks([NETWORK])):
        return
    options = {"com.docker.network.bridge.enable_icc": "false"}
    with suppress(NotFound, KeyError):  # The engine's own setting counts only for its default network.
        options[_MTU] = client.api.inspect_network("bridge")["Options"][_MTU]
    try:
        client.api.create_network(NETWORK, driver="bridge", options=options, check_duplicate=True)
    except APIError as error:
        if error.status_code != HTTPStatus.CONFLICT:
            raise


def find_address(container: str, port: int, network: str | None, client: DockerClient) -> str | None:
    """The host's loopback is out of reach for a node on a `network`, which its runners then join."""
    with suppress(NotFound):
        found = client.api.inspect_container(container)["NetworkSettings"]
        if network is None:
            bindings = (found["Ports"] or {}).get(f"{port}/tcp") or ()
            return next((f"{LOOPBACK}:{each['HostPort']}" for each in bindings), None)
        addresses = (each["IPAddress"] for each in found["Networks"].values())
        return next((f"{address}:{port}" for address in addresses if address), None)
    return None
