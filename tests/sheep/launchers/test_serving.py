"""What every launcher promises of an HTTP server."""

import asyncio
import json
import os
import secrets
import sys
from contextlib import suppress

import aiohttp
import pytest

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.images import Engine
from shepherd.images.build import push_image
from shepherd.images.transfer import fetch_named
from shepherd.sheep.launchers import BareLauncher, ServerSpec
from tests.fixtures.docker import locked
from tests.fixtures.support import eventually, free_port
from tests.sheep.launchers.rig import containers

TELLER = """
import http.server, json, os, sys
class Teller(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"words": sys.argv[3:], "env": dict(os.environ)}).encode())
print("starting")
http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Teller).serve_forever()
"""


@pytest.fixture(params=["bare", "docker"])
def rig(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve(request, tmp_path):
    async def serve(rig, script=TELLER, *words, env=None, **changes):
        bare = isinstance(rig.launcher, BareLauncher)
        output = bytearray()
        command = (sys.executable if bare else "python3", "-c", script, "{host}", "{port}", *words)
        image = None if bare else request.getfixturevalue("base_image")
        spec = ServerSpec(command, image, 8123, tmp_path, output.extend, **changes)
        await rig.launcher.prepare_server(rig.target, image, print)
        rig.started.append(server := await rig.launcher.serve(rig.spec("", env), spec))
        return server, output

    return serve


async def told(server):
    async with asyncio.timeout(90), aiohttp.ClientSession() as session:
        while True:
            with suppress(aiohttp.ClientError):
                async with session.get(f"http://{server.address}/") as reply:
                    return json.loads(await reply.read())
            await asyncio.sleep(0.05)


async def test_a_server_is_told_where_to_listen_and_is_reached_on_loopback(rig, serve):
    server, output = await serve(rig, TELLER, '{"a": {port}}', "{name}", env={"AT": "{host}:{port}"})
    seen = await told(server)
    port = seen["env"]["PORT"]
    assert seen["words"] == [f'{{"a": {port}}}', "{name}"] and seen["env"]["AT"].endswith(f":{port}")
    assert server.address.startswith("127.0.0.1:")
    await eventually(lambda: output.startswith(b"starting\n"))


async def test_all_that_a_server_printed_is_passed_on_before_its_exit(rig, serve):
    server, output = await serve(rig, "print('x' * 200_000); raise SystemExit('last words')")
    assert (await server.wait()).code == 1
    assert output.count(b"x") == 200_000 and b"last words" in output


async def test_a_secret_is_a_variable_that_the_engine_does_not_show(rig, serve, node_id, request):
    value = "it's $HOME\n`{port}` č"
    server, _ = await serve(rig, secrets={"KEY": value.encode()}, env={"KEY": "loses"})
    assert (await told(server))["env"]["KEY"] == value
    if server.relayed:
        client = request.getfixturevalue("docker_client")
        [container] = containers(client, node_id)
        assert "$HOME" not in json.dumps(client.api.inspect_container(container))


async def test_a_process_starts_in_the_folder_that_it_is_given(bare, serve, tmp_path):
    server, output = await serve(bare, "import os; print(os.getcwd())")
    await server.wait()
    assert output.decode().strip() == os.path.realpath(tmp_path)


async def test_no_other_container_can_reach_a_server(docker, serve, docker_client, node_id):
    server, _ = await serve(docker)
    await told(server)
    [container] = containers(docker_client, node_id)
    [network] = container["NetworkSettings"]["Networks"].values()
    assert {port["IP"] for port in container["Ports"]} == {"127.0.0.1"}
    knock = f"import socket; socket.create_connection(({network['IPAddress']!r}, 8123), 1)"
    neighbour, output = await serve(docker, knock)
    assert (await neighbour.wait()).code == 1 and b"timed out" in output


async def test_a_missing_image_is_pulled_from_the_registry_that_its_name_holds(
    docker_client, base_image, registry
):
    engine, name = Engine(), f"named-{secrets.token_hex(4)}"
    image = f"{registry.host}/{name}:1"
    source = docker_client.containers.create(base_image, "true")
    made = source.commit(name, "1")
    source.remove()
    try:
        push_image(docker_client, f"{name}:1", registry.settings, log=print)
        with locked("images"):
            made.remove(force=True, noprune=True)
        with pytest.raises(BrokenVersion, match="docker login"):
            await fetch_named(engine, image, None, print)
        with pytest.raises(BrokenVersion, match="Mend `image`"):
            await fetch_named(engine, f"{image}0", registry.settings, print)
        with pytest.raises(Unavailable):
            await fetch_named(engine, f"127.0.0.1:{free_port()}/{name}", None, print)
        assert await fetch_named(engine, image, registry.settings, print) == made.id
        assert await fetch_named(engine, image, None, print) == made.id
    finally:
        with locked("images"):
            made.remove(force=True, noprune=True)
        await engine.close()
