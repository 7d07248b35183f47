"""Slow lists, signatures, logins that expire and signed redirects, as hosted registries have them."""

import asyncio
import base64
import json
import os
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shepherd.catalog import Catalog
from shepherd.config.settings import PoolSettings, PoolType, RegistrySettings
from shepherd.errors import NotFound, Unavailable
from shepherd.images import Engine, open_images
from shepherd.images.build import push_image
from shepherd.images.engine import StreamError
from shepherd.images.logins import Logins
from shepherd.images.names import Location
from shepherd.images.registry_client import RegistryClient, open_session
from shepherd.images.transfer import pull
from shepherd.jobs import Reference
from shepherd.ledger import open_ledger

HEX = "ab" * 32
ATTACHED = [f"sha256-{HEX}{kind}" for kind in (".sig", ".att", ".sbom", "")]
SIGNED = "/bucket/a%2Fb?X-Amz-Credential=key%2F2026%2Fs3&X-Amz-Signature=c%3D%3d"


def basic(username, password):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


@pytest.fixture
async def hosted():
    """It has `embed`. `gate(request)` may answer in its place."""

    async def let_in(request):
        return None

    state = SimpleNamespace(gate=let_in, paths=[])

    async def handle(request):
        state.paths.append(request.path)
        if (reply := await state.gate(request)) is not None:
            return reply
        if request.path == "/v2/_catalog":
            return web.json_response({"repositories": ["embed"]})
        if request.path == "/v2/embed/tags/list":
            return web.json_response({"tags": ["1", "2", "3", *ATTACHED]})
        if request.path.startswith("/v2/embed/manifests/") and not request.path.endswith("/9"):
            return web.Response(headers={"Docker-Content-Digest": f"sha256:{HEX}"})
        return web.Response(status=200 if request.path == "/v2/" else 404)

    async with RawTestServer(handle) as server:
        state.host = f"127.0.0.1:{server.port}"
        state.url = f"http://{state.host}"
        yield state


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """`docker_config(...)` writes Docker's config. Its helper `flock` prints the file `answer`."""
    helper = tmp_path / "docker-credential-flock"
    helper.write_text(f"#!/bin/sh\ncat > {tmp_path}/asked\ncat {tmp_path}/answer\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr("shepherd.images.logins.FRESH", 0)

    def write(answer=None, **config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        if answer:
            (tmp_path / "answer").write_text(json.dumps({"Username": answer[0], "Secret": answer[1]}))

    write()
    return write


@pytest.fixture
def opened(engine, hosted, tmp_path):
    @asynccontextmanager
    async def opened():
        async with (
            open_images(engine, RegistrySettings(hosted.url)) as images,
            open_ledger(tmp_path / "ledger.db") as ledger,
        ):
            catalog = Catalog([PoolSettings("cpu", PoolType.DOCKER)], images, ledger.aliases)
            yield images, lambda name: catalog.resolve(Reference.parse(name))

    return opened


def hold_up(hosted, ending):
    release = asyncio.Event()

    async def gate(request):
        if request.path.endswith(ending):
            await release.wait()

    hosted.gate = gate
    return release


async def listed(ask):
    async with asyncio.timeout(60):
        while not (names := await ask()):
            await asyncio.sleep(0.01)
    return names


async def test_slow_catalog_holds_up_no_lookup_and_is_listed_once_it_comes(opened, hosted, monkeypatch):
    monkeypatch.setattr("shepherd.images.LOOKUP_TIMEOUT", 3)
    release = hold_up(hosted, "_catalog")
    async with opened() as (images, resolve):
        for _ in range(3):
            with pytest.raises(NotFound, match="no model `embde`"):
                await resolve("embde")
        assert await images.versions("embed") == ["1", "2", "3"]
        await images.check()
        assert hosted.paths.count("/v2/_catalog") == 1
        release.set()
        assert await listed(images.models) == ["embed"]
        release.clear()
        assert await images.models() == ["embed"]
        assert (await resolve("embed:2")).digest
        release.set()


async def test_slow_tags_hold_up_no_lookup_either(opened, hosted, monkeypatch):
    monkeypatch.setattr("shepherd.images.LOOKUP_TIMEOUT", 3)
    release = hold_up(hosted, "tags/list")
    async with opened() as (_, resolve):
        with pytest.raises(Unavailable, match="the tags of `embed`"):
            await resolve("embed")
        assert (await resolve("embed:2")).digest
        release.set()


async def digest_if_up(images):
    with suppress(Unavailable):
        return await images.digest("embed", "1")


async def test_one_name_that_always_fails_slowly_is_no_lasting_outage(opened, hosted, monkeypatch):
    async def gate(request):
        if "/broken/" not in request.path:
            return None
        await asyncio.sleep(0.01)
        return web.Response(status=500)

    hosted.gate = gate
    monkeypatch.setattr("shepherd.images.breaker.PROMPT", 0)
    async with opened() as (images, _):
        with pytest.raises(Unavailable, match="answered 500"):
            await images.digest("broken", "1")
        assert await listed(lambda: digest_if_up(images))


async def test_failing_catalog_is_no_outage(opened, hosted):
    async def gate(request):
        return web.Response(status=500) if request.path.endswith("_catalog") else None

    hosted.gate = gate
    async with opened() as (images, resolve):
        with pytest.raises(NotFound):
            await resolve("embde")
        await images.check()


async def test_signatures_and_referrers_are_no_versions(opened):
    async with opened() as (_, resolve):
        assert (await resolve("embed")).version == "3"
        with pytest.raises(NotFound, match=r"it has 1, 2, 3\."):
            await resolve(f"embed:{ATTACHED[0]}")


async def test_registry_that_gives_strangers_tokens_only_for_real_repositories(opened, hosted):
    async def gate(request):
        if request.path == "/token":
            public = request.query.get("scope") == "repository:embed:pull"
            return web.json_response({"token": "public"}) if public else web.Response(status=403)
        if request.headers.get("Authorization") != "Bearer public":
            name = request.path.split("/")[2] or "user/image"
            challenge = f'Bearer realm="{hosted.url}/token",service="ghcr",scope="repository:{name}:pull"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        return None

    hosted.gate = gate
    async with opened() as (images, resolve):
        await images.check()
        assert (await resolve("embed")).version == "3"
        for name in ("embed:9", "embde"):
            with pytest.raises(NotFound):
                await resolve(name)


def require_password(hosted, refusal=401):
    async def gate(request):
        given = request.headers.get("Authorization")
        if given != basic("AWS", hosted.password):
            return web.Response(status=refusal if given else 401)
        return None

    hosted.gate, hosted.password = gate, "morning"


@pytest.mark.parametrize("refusal", [401, 403])
async def test_credential_helper_is_asked_again_when_its_password_expires(
    opened, hosted, docker_config, tmp_path, refusal
):
    require_password(hosted, refusal)
    docker_config(("AWS", "morning"), credHelpers={hosted.host: "flock"})
    async with opened() as (images, _):
        assert await images.digest("embed", "1")
        assert (tmp_path / "asked").read_text() == hosted.host
        hosted.password = "evening"
        with pytest.raises(Unavailable, match="refused Docker's login"):
            await images.digest("embed", "2")
        docker_config(("AWS", "evening"), credHelpers={hosted.host: "flock"})
        assert await images.digest("embed", "2")


async def test_docker_login_counts_with_no_restart(opened, hosted, docker_config):
    require_password(hosted)
    async with opened() as (images, _):
        with pytest.raises(Unavailable, match=f"docker login {hosted.host}"):
            await images.check()
        docker_config(auths={hosted.host: {"auth": basic("AWS", "morning").split()[1]}})
        await images.check()


async def test_broken_helper_is_named_and_no_obstacle_to_an_open_registry(opened, hosted, docker_config):
    docker_config(credsStore="flock")
    async with opened() as (images, _):
        assert await images.digest("embed", "1")
        require_password(hosted)
        with pytest.raises(Unavailable, match="docker-credential-flock"):
            await images.digest("embed", "2")


def give_tokens(hosted, *, public):
    """As Docker Hub: a wrong login gets no token, and what a token may not see is denied."""

    async def gate(request):
        given = request.headers.get("Authorization")
        if request.path == "/token":
            token = {None: "stranger", basic("ewe", "right"): "ewe"}.get(given)
            return web.json_response({"token": token}) if token else web.Response(status=401)
        name = request.path.split("/")[2]
        allowed = ["Bearer ewe", "Bearer stranger"][: 2 if public or not name else 1]
        if given in allowed and name in ("", "embed"):
            return None
        return web.Response(status=401, headers={"WWW-Authenticate": f'Bearer realm="{hosted.url}/token"'})

    hosted.gate = gate


def log_in(docker_config, hosted, password):
    docker_config(auths={hosted.host: {"auth": basic("ewe", password).split()[1]}})


async def test_stale_docker_login_is_no_obstacle_to_public_images(opened, hosted, docker_config, caplog):
    give_tokens(hosted, public=True)
    log_in(docker_config, hosted, "stale")
    async with opened() as (images, resolve):
        assert (await resolve("embed")).version == "3"
        await images.check()
        for name in ("embed:9", "embde"):
            with pytest.raises(NotFound):
                await resolve(name)
    assert caplog.text.count("refuses Docker's login") == 1


async def test_stale_docker_login_does_not_pass_for_a_missing_model(opened, hosted, docker_config):
    give_tokens(hosted, public=False)
    log_in(docker_config, hosted, "stale")
    async with opened() as (images, _):
        with pytest.raises(Unavailable, match="refused Docker's login"):
            await images.digest("embed", "1")
        log_in(docker_config, hosted, "right")
        assert await listed(lambda: digest_if_up(images))
        assert await images.digest("embde", "1") is None


async def test_engine_pulls_without_a_login_that_is_stale(hosted, docker_config, monkeypatch):
    async def transfer(engine, route, query, login, report):
        tried.append(login and login["password"])
        if login or query["fromImage"] == "private":
            raise StreamError("wrong password" if login else "denied")

    tried, engine = [], Engine()
    monkeypatch.setattr("shepherd.images.transfer._transfer", transfer)
    log_in(docker_config, hosted, "stale")
    await pull(engine, "public", "1", Logins(hosted.host, None), print)
    with pytest.raises(StreamError, match="wrong password"):
        await pull(engine, "private", "1", Logins(hosted.host, None), print)
    with pytest.raises(StreamError):
        await pull(engine, "public", "1", Logins(hosted.host, {"password": "configured"}), print)
    assert tried == ["stale", None, "stale", None, "configured"]


async def test_identity_token_is_exchanged(opened, hosted, docker_config):
    async def gate(request):
        if request.path == "/token":
            form = await request.post()
            good = (form.get("grant_type"), form.get("refresh_token")) == ("refresh_token", "who")
            return web.json_response({"access_token": "in"}) if good else web.Response(status=401)
        if request.headers.get("Authorization") != "Bearer in":
            return web.Response(
                status=401, headers={"WWW-Authenticate": f'Bearer realm="{hosted.url}/token"'}
            )
        return None

    hosted.gate = gate
    docker_config(("<token>", "who"), credsStore="flock")
    async with opened() as (images, _):
        assert await images.digest("embed", "1")


async def test_engine_pulls_with_the_helpers_login(
    engine, registry, docker_client, docker_config, tiny_image, name
):
    image = tiny_image(f"{name}:1")
    push_image(docker_client, f"{name}:1", registry.settings, log=print)
    docker_client.api.remove_image(image, force=True)
    docker_config((registry.settings.username, registry.settings.password), credsStore="flock")
    async with open_images(engine, RegistrySettings(registry.settings.url)) as images:
        assert await images.fetch(name, await images.digest(name, "1"), print) == image


@pytest.mark.parametrize("host", ["docker.io", "index.docker.io", "registry-1.docker.io"])
async def test_docker_hub_has_its_api_and_its_login_under_other_names(docker_config, host):
    docker_config(auths={"https://index.docker.io/v1/": {"auth": basic("ewe", "hush").split()[1]}})
    client = RegistryClient(RegistrySettings(f"https://{host}/team"), "registry", None)
    assert str(client.url("embed", "tags/list")) == "https://registry-1.docker.io/v2/team/embed/tags/list"
    assert client.location.repository("embed") == f"{host}/team/embed"
    assert Location.parse(host).path("python") == "library/python"
    assert await Logins(client.location.login_host, None).renewed() == {"username": "ewe", "password": "hush"}


async def test_signed_redirect_is_followed_as_given_and_without_the_login(hosted):
    async def bucket(request):
        exact = request.raw_path == SIGNED and "Authorization" not in request.headers
        return web.Response(body=b"layer") if exact else web.Response(status=403)

    async def gate(request):
        if "Authorization" not in request.headers:
            return web.Response(status=401)
        return web.Response(status=307, headers={"Location": f"http://127.0.0.1:{store.port}{SIGNED}"})

    hosted.gate = gate
    async with RawTestServer(bucket) as store, open_session() as session:
        client = RegistryClient(RegistrySettings(hosted.url, "ewe", "hush"), "registry", session)
        assert (
            await client.request("GET", client.url("embed", f"blobs/sha256:{HEX}"), "embed")
        ).body == b"layer"
