"""What hosted registries do and Debian's does not, played by a small server."""

import asyncio
import base64
import hashlib
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Unavailable
from shepherd.images import open_images

INDEX = b'{"mediaType": "application/vnd.oci.image.index.v1+json"}'


@pytest.fixture
async def hosted():
    state = SimpleNamespace(token="first", grants=0, trouble=None)

    async def handle(request):
        if state.trouble:
            return await state.trouble()
        authorization = request.headers.get("Authorization")
        if request.path == "/token":
            if authorization != "Basic " + base64.b64encode("ewe:heslíčko".encode()).decode():
                return web.Response(status=401)
            state.grants += 1
            return web.json_response({"access_token": f"{state.token}/{request.query.get('scope', '')}"})
        known = request.path == "/v2/" or request.path.startswith("/v2/embed/")
        scope = "" if request.path == "/v2/" else "repository:embed:pull,push"
        if not known or authorization != f"Bearer {state.token}/{scope}":
            challenge = f'Bearer realm="{state.url}/token",service="hosted",scope="{scope}"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        if request.path == "/v2/embed/tags/list":
            if "last" in request.query:
                return web.json_response({"tags": ["3"]})
            link = '</v2/embed/tags/list?last=2&n=2>; rel="next"'
            return web.json_response({"tags": ["1", "2"]}, headers={"Link": link})
        if request.path == "/v2/embed/manifests/1" and "oci.image.index" in request.headers["Accept"]:
            return web.Response(body=INDEX)
        return web.Response(status=200 if request.path == "/v2/" else 404)

    async with RawTestServer(handle) as server:
        state.url = f"http://127.0.0.1:{server.port}"
        yield state


@pytest.fixture
async def images(engine, hosted):
    async with open_images(engine, RegistrySettings(hosted.url, "ewe", "heslíčko")) as images:
        yield images


async def test_every_page_of_tags_is_read(images):
    assert await images.versions("embed") == ["1", "2", "3"]


async def test_token_is_kept_until_it_expires(images, hosted):
    await images.versions("embed")
    await images.versions("embed")
    assert hosted.grants == 1
    hosted.token = "second"
    assert await images.versions("embed")
    assert hosted.grants == 2


async def test_names_resolve_without_a_catalog_or_a_digest_header(images):
    assert await images.models() == []
    assert await images.digest("embed", "1") == f"sha256:{hashlib.sha256(INDEX).hexdigest()}"


async def test_denied_repository_is_an_unknown_model(images):
    assert await images.versions("other") == []
    assert await images.digest("other", "1") is None


async def test_token_service_that_refuses_the_login_is_an_outage(engine, hosted):
    async with open_images(engine, RegistrySettings(hosted.url, "ewe", "wrong")) as images:
        with pytest.raises(Unavailable, match="refused the login of `ewe`"):
            await images.versions("embed")


@pytest.mark.parametrize("status", [200, 404, 429, 503])
async def test_server_that_is_no_working_registry_is_an_outage(images, hosted, status):
    async def page():
        return web.Response(status=status, text="<html>")

    hosted.trouble = page
    with pytest.raises(Unavailable, match=hosted.url):
        await images.versions("embed")


async def test_silent_registry_is_given_up(engine, hosted, monkeypatch):
    monkeypatch.setattr("shepherd.images.LOOKUP_TIMEOUT", 0.1)
    hosted.trouble = asyncio.Event().wait
    async with open_images(engine, RegistrySettings(hosted.url)) as images:
        with pytest.raises(Unavailable, match="no answer"):
            await images.digest("embed", "1")
